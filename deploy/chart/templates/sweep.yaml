{{- with (.Values.sweep).rules }}
{{- $file := fromYaml . }}
{{- if $file.Error }}{{ fail (printf "sweep.rules is not YAML: %s" $file.Error) }}{{ end }}
{{- $scopes := $file.rules | default list }}
{{- with $file.expiry }}{{ $scopes = append $scopes . }}{{ end }}

{{- /* Each right is "group resource verbs names". They are gathered by namespace, with "*" for the cluster. */}}
{{- $anywhere := list }}
{{- $rights := dict }}
{{- /* In observe mode the sweep reads its rules and nothing else. */}}
{{- range $scope := eq $.Values.config.mode "observe" | ternary list $scopes }}
  {{- $namespaces := hasKey $scope "namespaces" | ternary $scope.namespaces (list "*") | default list }}
  {{- if has "*" $namespaces }}{{ $namespaces = list "*" }}{{ end }}
  {{- /* The owners of a pod, to learn whether a cascade would reach a silent node or a kept object. */}}
  {{- $workloads := list "core replicationcontrollers list" "apps daemonsets,deployments,replicasets,statefulsets list" "batch cronjobs,jobs list" }}
  {{- $here := $workloads }}
  {{- range $scope.resources }}
    {{- $name := include "coroner.sweep.resource" . }}
    {{- if not (hasPrefix "core " $name) }}{{ $anywhere = append $anywhere "definitions" }}{{ end }}
    {{- if and (has $name (list "core namespaces" "* *")) (not (has "*" $namespaces)) }}
      {{- $anywhere = append $anywhere (printf "core namespaces delete %s" (join "," $namespaces)) }}
      {{- /* A Namespace can own an object in any other, so the owners of a kept pod are needed everywhere. */}}
      {{- $anywhere = concat $anywhere $workloads }}
    {{- end }}
    {{- $here = append $here (printf "%s list,watch,delete" $name) }}
    {{- if has $name (list "core pods" "* *") }}{{ $here = append $here "core pods/eviction create" }}{{ end }}
    {{- if and (regexMatch " (persistentvolumeclaims|\\*)$" $name) (contains "_context" (toString $scope.jmespath)) }}
      {{- $here = concat $here (list "core podtemplates,replicationcontrollers list,watch" "apps daemonsets,deployments,replicasets,statefulsets list,watch" "batch cronjobs list,watch") }}
    {{- end }}
  {{- end }}
  {{- with $scope.noNamesake }}
    {{- $right := printf "%s list,watch" (include "coroner.sweep.resource" .) }}
    {{- /* The chart cannot tell whether a kind is cluster-wide, but for these it knows. A Namespace's namesake can be anywhere. */}}
    {{- $isLocal := and (regexMatch "^(apps|batch|core) " $right) (not (regexMatch "^core (namespaces|nodes|persistentvolumes) " $right)) (not (regexMatch "namespaces|\\*" (toString $scope.resources))) }}
    {{- if $isLocal }}{{ $here = append $here $right }}{{ else }}{{ $anywhere = concat $anywhere (list "definitions" $right) }}{{ end }}
  {{- end }}
  {{- range $namespaces }}{{ $_ := set $rights (toString .) (concat (get $rights (toString .) | default list) $here) }}{{ end }}
{{- end }}
{{- if has "definitions" $anywhere }}
  {{- $anywhere = concat (without $anywhere "definitions") (list "apiextensions.k8s.io customresourcedefinitions list,watch" "apiregistration.k8s.io apiservices list,watch") }}
{{- end }}
{{- $_ := set $rights "*" (concat (get $rights "*" | default list) $anywhere) }}
{{- $home := $.Release.Namespace }}
{{- $_ := set $rights $home (append (get $rights $home | default list) "core configmaps list,watch coroner-sweep") }}
# The aggregators watch this, so a change needs no restart.
apiVersion: v1
kind: ConfigMap
metadata:
  name: coroner-sweep
  namespace: {{ $home }}
data:
  rules.yaml: {{ toJson . }}
{{- range $namespace, $list := $rights }}
{{- if $list }}
{{- $role := ternary "ClusterRole" "Role" (eq $namespace "*") }}
{{- $metadata := ternary (dict "name" "coroner-sweep") (dict "name" "coroner-sweep" "namespace" $namespace) (eq $namespace "*") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata: {{ toJson $metadata }}
rules:
  {{- range $list | uniq | sortAlpha }}
  {{- $part := splitList " " . }}
  {{- $rule := dict "apiGroups" (list (eq (first $part) "core" | ternary "" (first $part))) }}
  {{- range $index, $key := slice (list "resources" "verbs" "resourceNames") 0 (len (rest $part)) }}
  {{- $_ := set $rule $key (splitList "," (index (rest $part) $index)) }}
  {{- end }}
  - {{ toJson $rule }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: coroner-sweep}
subjects:
  - {kind: ServiceAccount, name: coroner-aggregator, namespace: {{ quote $home }}}
{{- end }}
{{- end }}
{{- end }}

{{- /* A resource of the rules file, as "group plural". One with no group is in any, except pods and namespaces. */}}
{{- define "coroner.sweep.resource" }}
{{- if not (regexMatch "^(\\*|[A-Za-z0-9-]+(\\.[A-Za-z0-9-]+)*)$" (toString .)) }}
{{- fail (printf "sweep.rules names %q, which is not a resource" (toString .)) }}
{{- end }}
{{- $name := splitn "." 2 (toString .) }}
{{- $name._1 | default (has $name._0 (list "pods" "namespaces") | ternary "core" "*") }} {{ $name._0 }}
{{- end }}
