apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "understudy.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "understudy.labels" . | nindent 4 }}
data:
  understudy.toml: {{ .Values.config | toJson }}
