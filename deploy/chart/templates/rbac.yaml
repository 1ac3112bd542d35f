# The agent's account has no rights. Its token only proves which node the pod is on.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: coroner-agent
  namespace: {{ .Release.Namespace }}
automountServiceAccountToken: false
---
# This one has no rights either. Whoever may ask for its token may read the status API for ten minutes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: coroner-ticket
  namespace: {{ .Release.Namespace }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: coroner-aggregator
  namespace: {{ .Release.Namespace }}
---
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
  {{- $modes := list .Values.config.mode }}
  {{- range .Values.config.modes }}{{ $modes = append $modes .mode }}{{ end }}
  {{- if without $modes "observe" }}
  # Clearing a node.
  - {apiGroups: [""], resources: [nodes, pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/status, nodes/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: coroner-aggregator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coroner-aggregator}
subjects:
  - {kind: ServiceAccount, name: coroner-aggregator, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: coroner-aggregator
  namespace: {{ .Release.Namespace }}
rules:
  # The right to create cannot be limited by name.
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [coroner-ca], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [coroner-trust], verbs: [get, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [coroner-leader], verbs: [get, update]}
  # Orders for an agent that the leader cannot reach.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- $secrets := list }}
  {{- $configMaps := list }}
  {{- range (.Values.config.power).nodes }}
  {{- $secrets = concat $secrets (list (.redfish).secret ((.redfish).ca).secret (.fenceAgent).secret) }}
  {{- $configMaps = append $configMaps ((.redfish).ca).configMap }}
  {{- end }}
  {{- range $resource, $names := dict "secrets" $secrets "configmaps" $configMaps }}
  {{- /* A rule with no names would cover them all. */}}
  {{- with compact $names | uniq }}
  # Named in config.power.
  - {apiGroups: [""], resources: [{{ $resource }}], resourceNames: {{ toJson . }}, verbs: [get]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: coroner-aggregator
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
{{- range list .Release.Namespace "kube-node-lease" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: coroner-aggregator
  namespace: {{ . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: coroner-aggregator}
subjects:
  - {kind: ServiceAccount, name: coroner-aggregator, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- range list "viewer" "operator" }}
---
# Bind this to whoever {{ if eq . "viewer" }}reads the status API or runs `coroner status`{{ else }}may pause Coroner and confirm deaths{{ end }}.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coroner-{{ . }}
rules:
  - {apiGroups: [coroner.dev], resources: [noderecords], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [coroner-leader], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [{{ $.Release.Namespace | quote }}], verbs: [get]}
  # The command line's way to the leader's view.
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["coroner:http"], verbs: [get]}
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [coroner-ticket], verbs: [create]}
  {{- if eq . "operator" }}
  - {apiGroups: [coroner.dev], resources: [noderecords], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [{{ $.Release.Namespace | quote }}], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  {{- end }}
{{- end }}
