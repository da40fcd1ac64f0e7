{{- if .Values.gate.enabled }}
{{- /* Write permissions are derived from the config's [[promote]] entries, so one reviewed change grants both. */}}
{{- $patchWorkloadsRule := "{apiGroups: [apps], resources: [daemonsets, deployments, statefulsets], verbs: [patch]}" }}
{{- $patchNodesRule := "{apiGroups: [''], resources: [nodes], verbs: [patch]}" }}
{{- $namespacedRulesByAction := dict
  "rollout_restart" (list $patchWorkloadsRule)
  "rollback" (list $patchWorkloadsRule)
  "set_image" (list $patchWorkloadsRule)
  "set_resources" (list $patchWorkloadsRule)
  "edit" (list $patchWorkloadsRule "{apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [patch]}")
  "scale" (list
    "{apiGroups: [apps], resources: [deployments/scale, statefulsets/scale], verbs: [patch]}"
    "{apiGroups: [argoproj.io], resources: [rollouts/scale], verbs: [patch]}")
  "delete_pod" (list "{apiGroups: [''], resources: [pods], verbs: [delete]}")
  "config_change" (list "{apiGroups: [''], resources: [configmaps], verbs: [patch]}")
}}
{{- $nodeRulesByAction := dict
  "cordon" (list $patchNodesRule)
  "uncordon" (list $patchNodesRule)
  "drain" (list $patchNodesRule
    "{apiGroups: [''], resources: [pods], verbs: [list]}"
    "{apiGroups: [''], resources: [pods/eviction], verbs: [create]}"
    "{apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}")
}}
{{- /* Computing a diff requires these read permissions in every namespace that the runner's agents may read. */}}
{{- $readRules := list
  "{apiGroups: [''], resources: [configmaps, pods], verbs: [get, list]}"
  "{apiGroups: [apps], resources: [controllerrevisions, daemonsets, deployments, replicasets, statefulsets], verbs: [get, list]}"
  "{apiGroups: [argoproj.io], resources: [rollouts], verbs: [get]}"
  "{apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list]}"
  "{apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}"
}}
{{- /* Maps each namespace to its rules. The rules under the empty key are cluster-wide. */}}
{{- $rules := dict "" (list "{apiGroups: [''], resources: [nodes], verbs: [get]}") }}
{{- range .Values.namespaces | default (list "") }}
{{- $_ := set $rules . (concat (get $rules . | default list) $readRules) }}
{{- end }}
{{- $config := fromToml .Values.config }}
{{- with $config.Error }}{{ fail (printf "config is not valid TOML: %s" .) }}{{ end }}
{{- $cluster := .Values.cluster | default (dig "runner" "cluster" "" $config) }}
{{- $aliases := dig "incidents" "cluster_aliases" dict $config }}
{{- $cluster = dig $cluster $cluster $aliases }}
{{- range $config.promote }}
{{- $entryCluster := .cluster | default "" }}
{{- $namespace := .namespace | default "" }}
{{- if or (ne (dig $entryCluster $entryCluster $aliases) $cluster) (eq .level "shadow") }}
{{- else if hasKey $nodeRulesByAction .action }}
{{- $_ := set $rules "" (concat (get $rules "") (get $nodeRulesByAction .action)) }}
{{- else if $namespace }}
{{- $_ := set $rules $namespace (concat (get $rules $namespace | default list) (get $namespacedRulesByAction .action | default list)) }}
{{- else if eq .action "edit" }}
{{- $_ := set $rules "" (append (get $rules "") $patchNodesRule) }}
{{- end }}
{{- end }}
{{- $account := include "understudy.gateName" . }}
{{- $role := printf "%s-gate" (include "understudy.clusterScopedName" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "understudy.labels" . | nindent 4 }}
{{- range $namespace, $grantedRules := $rules }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $role "labels" (include "understudy.labels" $ | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range uniq $grantedRules }}
  - {{ . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}
