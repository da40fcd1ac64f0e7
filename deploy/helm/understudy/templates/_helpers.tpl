{{/* The base resource name. It is truncated so that the CronJob's name, with its suffix, has at most 52 characters. */}}
{{- define "understudy.name" -}}
{{- $containsChartName := contains "understudy" .Release.Name -}}
{{- ternary .Release.Name (printf "%s-understudy" .Release.Name) $containsChartName | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{/* The name of resources outside the release's namespace. It includes the namespace so that releases do not collide. */}}
{{- define "understudy.clusterScopedName" -}}
{{ include "understudy.name" . }}-{{ .Release.Namespace }}
{{- end }}

{{- define "understudy.tokenSecretName" -}}
{{ .Values.token.existingSecret | default (printf "%s-token" (include "understudy.name" .)) }}
{{- end }}

{{- define "understudy.runnerUrl" -}}
http://{{ include "understudy.name" . }}.{{ .Release.Namespace }}.svc:9466
{{- end }}

{{- define "understudy.releaseSelectorLabels" -}}
app.kubernetes.io/name: understudy
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "understudy.runnerSelectorLabels" -}}
{{ include "understudy.releaseSelectorLabels" . }}
app.kubernetes.io/component: runner
{{- end }}

{{- define "understudy.labels" -}}
{{ include "understudy.releaseSelectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The pod spec fields that all pods share. */}}
{{- define "understudy.commonPodSpec" -}}
{{- /* Service links would inject UNDERSTUDY_* environment variables, which can collide with the binaries' settings. */ -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  fsGroupChangePolicy: OnRootMismatch
  {{- with .Values.podSecurityContext }}{{ toYaml . | nindent 2 }}{{ end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The container fields that the runner, the scorer and the gate share. */}}
{{- define "understudy.commonContainerSpec" -}}
{{- $repository := required "set image.repository to the repository of the image built from deploy/Dockerfile" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The volumes that the runner and the scorer share. */}}
{{- define "understudy.sharedVolumes" -}}
- name: storage
  persistentVolumeClaim:
    claimName: {{ .Values.storage.existingClaim | default (include "understudy.name" .) }}
- name: config
  configMap:
    name: {{ include "understudy.name" . }}
{{- end }}
