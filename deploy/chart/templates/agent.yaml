apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: coroner-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "coroner.selector" "agent" | nindent 4 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  selector:
    matchLabels:
      {{- include "coroner.selector" "agent" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "coroner.selector" "agent" | nindent 8 }}
      {{- with .Values.agent.metricsPort }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: {{ quote . }}}
      {{- end }}
    spec:
      serviceAccountName: coroner-agent
      priorityClassName: {{ .Values.agent.priorityClassName | quote }}
      {{- include "coroner.pullSecrets" . | nindent 6 }}
      nodeSelector: {{ merge (dict) .Values.config.nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
      tolerations:
        - operator: Exists
      hostNetwork: true
      hostPID: true
      # The agent exits at once, or after a goodbye of at most 20 s if it has no supervisor.
      terminationGracePeriodSeconds: 30
      containers:
        # It has no liveness probe: its supervisor kills it if it stalls.
        - name: agent
          {{- include "coroner.image" . | nindent 10 }}
          command: [/coroner-agent, run]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: CORONER_CGROUP_ROOT, value: /host/cgroup}
            # For the supervisor, which leaves the container.
            - {name: CORONER_HOST_CGROUP_ROOT, value: {{ .Values.agent.cgroupRoot | quote }}}
            - {name: CORONER_HOST_POD_LOGS, value: {{ .Values.agent.podLogsDir | quote }}}
            {{- with .Values.agent.metricsPort }}
            - {name: CORONER_METRICS_PORT, value: {{ quote . }}}
            {{- end }}
            {{- if (.Values.agent.watchdog).device }}
            - {name: CORONER_WATCHDOG, value: {{ quote .Values.agent.watchdog.device }}}
            - {name: CORONER_WATCHDOG_TIMEOUT, value: {{ .Values.agent.watchdog.timeout | default "30s" | quote }}}
            {{- end }}
          ports:
            - {name: witness, containerPort: 9741}
            {{- with .Values.agent.metricsPort }}
            - {name: metrics, containerPort: {{ . }}}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            # It freezes and kills other pods' processes, which AppArmor and SELinux allow nothing less to do.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: cgroup, mountPath: /host/cgroup}
            - {name: boot-id, mountPath: /host/boot_id, readOnly: true}
            - {name: pod-logs, mountPath: /host/pod-logs, readOnly: true}
            - {name: state, mountPath: /run/coroner}
            - {name: token, mountPath: /var/run/secrets/coroner, readOnly: true}
            - {name: trust, mountPath: /etc/coroner/trust, readOnly: true}
            - {name: pod, mountPath: /etc/coroner/pod, readOnly: true}
      volumes:
        - {name: cgroup, hostPath: {path: {{ .Values.agent.cgroupRoot | quote }}, type: Directory}}
        - {name: boot-id, hostPath: {path: /proc/sys/kernel/random/boot_id}}
        - {name: pod-logs, hostPath: {path: {{ .Values.agent.podLogsDir | quote }}, type: Directory}}
        - {name: state, hostPath: {path: /run/coroner, type: DirectoryOrCreate}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: coroner.dev, expirationSeconds: 3600}
        # The first aggregator makes it; the pod waits until then.
        - {name: trust, configMap: {name: coroner-trust}}
        - name: pod
          downwardAPI:
            items:
              - {path: orders, fieldRef: {fieldPath: "metadata.annotations['coroner.dev/orders']"}}
