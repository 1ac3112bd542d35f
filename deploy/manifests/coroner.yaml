# Rendered from deploy/chart by `make manifests`.
apiVersion: v1
kind: Namespace
metadata:
  name: coroner
  labels:
    pod-security.kubernetes.io/enforce: privileged
    coroner.dev/keep: "true"
---
# Source: coroner/templates/aggregator.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: coroner-aggregator
  namespace: coroner
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: coroner
      app.kubernetes.io/component: aggregator
---
# Source: coroner/templates/rbac.yaml
# The agent's account has no rights. Its token only proves which node the pod is on.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: coroner-agent
  namespace: coroner
automountServiceAccountToken: false
---
# Source: coroner/templates/rbac.yaml
# This one has no rights either. Whoever may ask for its token may read the status API for ten minutes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: coroner-ticket
  namespace: coroner
automountServiceAccountToken: false
---
# Source: coroner/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: coroner-aggregator
  namespace: coroner
---
# Source: coroner/templates/aggregator.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: coroner-config
  namespace: coroner
data:
  config.yaml: |
    agentlessAfter: 5m
    deleteCordonedNodeAfter: 24h
    deleteNodeAfter: 1h
    groupDelay: 5m
    heartbeat: 1s
    lease: 5s
    maxReleaseAfter: 1h
    mode: enforce
    nodeBoundReleaseAfter: 5m
    nodeSelector: {}
    topologyKey: topology.kubernetes.io/zone
---
# Source: coroner/templates/crd.yaml
# A template, because Helm never upgrades what is in crds/.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderecords.coroner.dev
  labels:
    app.kubernetes.io/name: coroner
    coroner.dev/keep: "true"
  annotations:
    # The records hold saved Nodes, and the pods that a frozen node must not run again.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: coroner.dev
  scope: Cluster
  names: {kind: NodeRecord, plural: noderecords, singular: noderecord}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Armed, type: boolean, jsonPath: .status.armed}
        - {name: Code, type: string, jsonPath: .status.reason.code}
        - {name: Incident, type: date, jsonPath: .status.incident.openedAt, description: When the node fell silent.}
        - {name: Reason, type: string, jsonPath: .status.message}
        - {name: Verdict, type: date, jsonPath: .status.incident.deadAt, priority: 1}
        - {name: Witnesses, type: string, jsonPath: .status.charter.terms.witnesses, priority: 1}
        - {name: Remedy, type: string, jsonPath: .status.remedy, priority: 1}
      schema:
        openAPIV3Schema:
          description: What Coroner has found and done about the Node of the same name.
          type: object
          properties:
            spec:
              description: An operator's requests. Each names one incident.
              type: object
              properties:
                confirmedDead: {type: integer, minimum: 1, description: Set by `coroner confirm-dead`.}
                retired: {type: integer, minimum: 1, description: Set by `coroner retire`.}
            status:
              description: Written by the leader, and by the uninstall hook.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                phase:
                  type: string
                  enum: [Alive, AgentDown, KubeletDown, Suspect, Dead, Removed, Returning]
                armed: {type: boolean, description: The node freezes its exclusive pods when it is cut off.}
                message: {type: string}
                remedy: {type: string}

---
# Source: coroner/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coroner-aggregator
rules:
  - {apiGroups: [coroner.dev], resources: [noderecords], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [nodes, namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # Bringing a machine back.
  - {apiGroups: [""], resources: [nodes], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [create, patch]}
  # Clearing a node.
  - {apiGroups: [""], resources: [nodes, pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/status, nodes/status], verbs: [patch]}
---
# Source: coroner/templates/rbac.yaml
# Bind this to whoever reads the status API or runs `coroner status`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coroner-viewer
rules:
  - {apiGroups: [coroner.dev], resources: [noderecords], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [coroner-leader], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: ["coroner"], verbs: [get]}
  # The command line's way to the leader's view.
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["coroner:http"], verbs: [get]}
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [coroner-ticket], verbs: [create]}
---
# Source: coroner/templates/rbac.yaml
# Bind this to whoever may pause Coroner and confirm deaths.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coroner-operator
rules:
  - {apiGroups: [coroner.dev], resources: [noderecords], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [coroner-leader], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: ["coroner"], verbs: [get]}
  # The command line's way to the leader's view.
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["coroner:http"], verbs: [get]}
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [coroner-ticket], verbs: [create]}
  - {apiGroups: [coroner.dev], resources: [noderecords], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: ["coroner"], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}

---
# Source: coroner/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: coroner-aggregator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coroner-aggregator}
subjects:
  - {kind: ServiceAccount, name: coroner-aggregator, namespace: "coroner"}
---
# Source: coroner/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: coroner-aggregator
  namespace: coroner
rules:
  # The right to create cannot be limited by name.
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [coroner-ca], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [coroner-trust], verbs: [get, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [coroner-leader], verbs: [get, update]}
  # Orders for an agent that the leader cannot reach.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
---
# Source: coroner/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: coroner-aggregator
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
# Source: coroner/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: coroner-aggregator
  namespace: coroner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: coroner-aggregator}
subjects:
  - {kind: ServiceAccount, name: coroner-aggregator, namespace: "coroner"}
---
# Source: coroner/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: coroner-aggregator
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: coroner-aggregator}
subjects:
  - {kind: ServiceAccount, name: coroner-aggregator, namespace: "coroner"}
---
# Source: coroner/templates/aggregator.yaml
# Agents learn this Service's address from the environment that the kubelet gives them.
apiVersion: v1
kind: Service
metadata:
  name: coroner
  namespace: coroner
  labels:
    app.kubernetes.io/name: coroner
    app.kubernetes.io/component: aggregator
spec:
  selector:
    app.kubernetes.io/name: coroner
    app.kubernetes.io/component: aggregator
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: agents, port: 8443, targetPort: agents}
---
# Source: coroner/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: coroner-agent
  namespace: coroner
  labels:
    app.kubernetes.io/name: coroner
    app.kubernetes.io/component: agent
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  selector:
    matchLabels:
      app.kubernetes.io/name: coroner
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: coroner
        app.kubernetes.io/component: agent
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9742"}
    spec:
      serviceAccountName: coroner-agent
      priorityClassName: "system-node-critical"
      imagePullSecrets: []
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations:
        - operator: Exists
      hostNetwork: true
      hostPID: true
      # The agent exits at once, or after a goodbye of at most 20 s if it has no supervisor.
      terminationGracePeriodSeconds: 30
      containers:
        # It has no liveness probe: its supervisor kills it if it stalls.
        - name: agent
          image: "coroner:dev"
          imagePullPolicy: IfNotPresent
          command: [/coroner-agent, run]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: CORONER_CGROUP_ROOT, value: /host/cgroup}
            # For the supervisor, which leaves the container.
            - {name: CORONER_HOST_CGROUP_ROOT, value: "/sys/fs/cgroup"}
            - {name: CORONER_HOST_POD_LOGS, value: "/var/log/pods"}
            - {name: CORONER_METRICS_PORT, value: "9742"}
          ports:
            - {name: witness, containerPort: 9741}
            - {name: metrics, containerPort: 9742}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {"requests":{"cpu":"50m","memory":"16Mi"}}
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
        - {name: cgroup, hostPath: {path: "/sys/fs/cgroup", type: Directory}}
        - {name: boot-id, hostPath: {path: /proc/sys/kernel/random/boot_id}}
        - {name: pod-logs, hostPath: {path: "/var/log/pods", type: Directory}}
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

---
# Source: coroner/templates/aggregator.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coroner-aggregator
  namespace: coroner
  labels:
    app.kubernetes.io/name: coroner
    app.kubernetes.io/component: aggregator
spec:
  replicas: 2
  strategy:
    # A surge pod would have no node to go to in a small cluster.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: coroner
      app.kubernetes.io/component: aggregator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: coroner
        app.kubernetes.io/component: aggregator
      annotations:
        checksum/config: "cb18d3aba8573960efdf33180a1cef0b8118c7ae34197a270adbbdf585579366"
        prometheus.io/port: "8080"
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: coroner-aggregator
      priorityClassName: "system-cluster-critical"
      imagePullSecrets: []
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"effect":"NoSchedule","key":"node-role.kubernetes.io/control-plane","operator":"Exists"},{"effect":"NoExecute","key":"node.kubernetes.io/unreachable","operator":"Exists","tolerationSeconds":60}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              # Or an upgrade could never start where only one node has room.
              matchLabelKeys: [pod-template-hash]
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: coroner
                  app.kubernetes.io/component: aggregator
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: "topology.kubernetes.io/zone"
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: coroner
                    app.kubernetes.io/component: aggregator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: aggregator
          image: "coroner:dev"
          imagePullPolicy: IfNotPresent
          command: [/coroner, serve, --config, /etc/coroner/config.yaml]
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: 8080}
            - {name: agents, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {"requests":{"cpu":"100m","memory":"64Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/coroner, readOnly: true}
      volumes:
        - {name: config, configMap: {name: coroner-config}}
