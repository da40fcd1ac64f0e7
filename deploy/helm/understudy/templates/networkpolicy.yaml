{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "understudy.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "understudy.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "understudy.runnerSelectorLabels" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: http}]
      from:
        - podSelector:
            matchLabels: {{- include "understudy.releaseSelectorLabels" . | nindent 14 }}
        {{- with .Values.networkPolicy.from }}{{ toYaml . | nindent 8 }}{{ end }}
  {{- with .Values.networkPolicy.egress }}
  egress: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
