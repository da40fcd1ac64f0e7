{{- /* Resources and verbs are listed without wildcards, so these rules grant no access to Secrets and no writes. */ -}}
{{- define "understudy.namespacedReadRules" -}}
- apiGroups: [""]
  resources: [configmaps, events, limitranges, persistentvolumeclaims, pods, pods/log, resourcequotas, services]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [controllerrevisions, daemonsets, deployments, replicasets, statefulsets]
  verbs: [get, list, watch]
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get, list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list, watch]}
- {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [get, list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
- {apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies], verbs: [get, list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
{{- range .Values.runner.extraReads }}
- {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [get, list, watch]}
{{- end }}
{{- end }}
{{- $account := include "understudy.name" . }}
{{- $role := include "understudy.clusterScopedName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "understudy.labels" . | nindent 4 }}
  {{- with .Values.runner.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "understudy.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  {{- if not .Values.namespaces }}
  - {apiGroups: [""], resources: [namespaces, persistentvolumes], verbs: [get, list, watch]}
  {{- include "understudy.namespacedReadRules" . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels: {{- include "understudy.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace }}}
{{- range .Values.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role }}
  namespace: {{ . | quote }}
  labels: {{- include "understudy.labels" $ | nindent 4 }}
rules: {{- include "understudy.namespacedReadRules" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role }}
  namespace: {{ . | quote }}
  labels: {{- include "understudy.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
