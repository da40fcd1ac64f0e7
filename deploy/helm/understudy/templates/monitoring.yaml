{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "understudy.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "understudy.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "understudy.runnerSelectorLabels" . | nindent 6 }}
  endpoints:
    - port: http
      # Preserve the `namespace` label of the scorer's metrics, which is the incident's namespace and not the runner's.
      honorLabels: true
      authorization:
        credentials: {name: {{ include "understudy.tokenSecretName" . }}, key: token}
      # The scorer's counters persist across pods, so remove the labels that would start new series for a new pod.
      relabelings:
        - {action: labeldrop, regex: pod}
        - {action: replace, targetLabel: instance, replacement: {{ include "understudy.clusterScopedName" . }}}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "understudy.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "understudy.labels" . | nindent 4 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "understudy.name" . }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "understudy.labels" . | nindent 4 }}
    {{- with .Values.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  understudy.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
