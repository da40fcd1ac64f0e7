{{- if not .Values.token.existingSecret }}
{{- $name := include "understudy.tokenSecretName" . }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "understudy.labels" . | nindent 4 }}
  annotations:
    # Retain the Secret, so that a reinstall does not invalidate Alertmanager's copy of the token.
    helm.sh/resource-policy: keep
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $existing | quote }}
{{- end }}
