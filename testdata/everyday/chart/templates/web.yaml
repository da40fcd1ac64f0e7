apiVersion: v1
kind: ConfigMap
metadata: {name: web-env}
data: {TIMEOUT: {{ .Values.timeout }}, DSN: planted-in-a-config-map}
---
apiVersion: v1
kind: Secret
metadata: {name: web-key}
stringData: {key: planted-in-a-secret}
---
apiVersion: apps/v1
kind: {{ .Values.kind }}
metadata:
  name: web
  labels: {version: {{ quote .Values.tag }}}
spec:
  {{- if ne .Values.kind "DaemonSet" }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  {{- with .Values.strategy }}
  strategy: {type: {{ . }}}
  {{- end }}
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web, version: {{ quote .Values.tag }}}
      {{- if .Values.checksum }}
      annotations: {checksum/config: {{ sha256sum .Values.timeout }}}
      {{- end }}
    spec:
      nodeSelector: {kubernetes.io/hostname: {{ .Values.node }}}
      containers:
        - name: app
          image: acme/web:{{ .Values.tag }}
          ports: [{containerPort: 80}]
          readinessProbe: {httpGet: {port: 80, path: /}}
          env:
            - {name: LOG_LEVEL, value: {{ .Values.logLevel }}}
            - {name: PASSWORD, value: planted-in-a-variable}
          envFrom: [{configMapRef: {name: web-env}}, {secretRef: {name: web-key}}]
          resources: {limits: {cpu: 0.001, memory: {{ .Values.memory }}}, requests: {memory: 1Mi}}
{{- if .Values.maxReplicas }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: {{ .Values.maxReplicas }}
{{- end }}
{{- if .Values.hook }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: web-migrate
  annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  completions: 0
  template: {spec: {restartPolicy: Never, containers: [{name: migrate, image: acme/migrate:1}]}}
{{- end }}
