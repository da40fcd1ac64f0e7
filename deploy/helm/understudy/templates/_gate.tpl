{{- define "understudy.gateName" -}}
{{ include "understudy.name" . }}-gate
{{- end }}

{{- define "understudy.gateSelectorLabels" -}}
{{ include "understudy.releaseSelectorLabels" . }}
app.kubernetes.io/component: gate
{{- end }}

{{- define "understudy.ledgerSecretName" -}}
{{ .Values.gate.ledgerTokenSecret | default (printf "%s-ledger" (include "understudy.name" .)) }}
{{- end }}

{{- define "understudy.ledgerTokenEnv" -}}
- name: UNDERSTUDY_LEDGER_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ include "understudy.ledgerSecretName" . }}, key: token}
{{- end }}

{{/* The environment variables with which the scorer reads the ledger. The token is limited to that use. */}}
{{- define "understudy.scorerLedgerEnv" -}}
- name: UNDERSTUDY_LEDGER
  value: http://{{ include "understudy.gateName" . }}.{{ .Release.Namespace }}.svc:9467
{{ include "understudy.ledgerTokenEnv" . }}
{{- end }}
