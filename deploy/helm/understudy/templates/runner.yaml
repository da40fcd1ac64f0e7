{{- if ne (empty .Values.model.name) (empty .Values.model.url) }}
{{- fail "set both model.name and model.url, or neither" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "understudy.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "understudy.labels" . | nindent 4 }}
spec:
  # The data directory allows one writer. Alertmanager retries the webhooks that fail while the pod is being replaced.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "understudy.runnerSelectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "understudy.runnerSelectorLabels" . | nindent 8 }}
      annotations:
        checksum/config: {{ .Values.config | sha256sum | quote }}
        {{- with .Values.runner.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "understudy.name" . }}
      {{- include "understudy.commonPodSpec" . | nindent 6 }}
      containers:
        - name: runner
          {{- include "understudy.commonContainerSpec" . | nindent 10 }}
          command: [runner]
          args:
            - serve
            - --listen=0.0.0.0:9466
            - --config=/etc/understudy/understudy.toml
            - --data=/var/lib/understudy/data
            - --reports=/var/lib/understudy/reports
            {{- with .Values.cluster }}
            - {{ printf "--cluster=%s" . | quote }}
            {{- end }}
            {{- with .Values.namespaces }}
            - --watch-namespaces={{ join "," . }}
            {{- end }}
            {{- if .Values.model.name }}
            - {{ printf "--model=%s" .Values.model.name | quote }}
            - {{ printf "--llm-url=%s" .Values.model.url | quote }}
            {{- end }}
          env:
            - name: UNDERSTUDY_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "understudy.tokenSecretName" . }}, key: token}
            {{- with .Values.model.apiKeySecret }}
            - name: UNDERSTUDY_LLM_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ . | quote }}, key: api-key}
            {{- end }}
            {{- with .Values.runner.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 9466}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.runner.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/understudy, readOnly: true}
            - {name: storage, subPath: data, mountPath: /var/lib/understudy/data}
            - {name: storage, subPath: reports, mountPath: /var/lib/understudy/reports, readOnly: true}
            {{- with .Values.runner.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        {{- include "understudy.sharedVolumes" . | nindent 8 }}
        {{- with .Values.runner.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "understudy.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "understudy.labels" . | nindent 4 }}
    app.kubernetes.io/component: runner
spec:
  selector: {{- include "understudy.runnerSelectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: 9466, targetPort: http}
