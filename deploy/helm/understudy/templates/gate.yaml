{{- if .Values.gate.enabled }}
{{- $name := include "understudy.gateName" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "understudy.labels" . | nindent 4 }}
spec:
  # At-most-once execution of writes requires that a single process owns the ledger.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "understudy.gateSelectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "understudy.gateSelectorLabels" . | nindent 8 }}
      annotations:
        checksum/config: {{ .Values.config | sha256sum | quote }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "understudy.commonPodSpec" . | nindent 6 }}
      containers:
        - name: gate
          {{- include "understudy.commonContainerSpec" . | nindent 10 }}
          command: [gate]
          args:
            - serve
            - --listen=0.0.0.0:9467
            - --config=/etc/understudy/understudy.toml
            - --data=/var/lib/understudy/gate
            {{- with .Values.cluster }}
            - {{ printf "--cluster=%s" . | quote }}
            {{- end }}
          env:
            - {name: UNDERSTUDY_RUNNER_URL, value: {{ include "understudy.runnerUrl" . | quote }}}
            - name: UNDERSTUDY_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "understudy.tokenSecretName" . }}, key: token}
            {{- include "understudy.ledgerTokenEnv" . | nindent 12 }}
            {{- with .Values.gate.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 9467}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          # There is no liveness probe. A gate that lost its ledger must not restart with an empty one, because that
          # would reset the kill switch.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.gate.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/understudy, readOnly: true}
            - {name: ledger, mountPath: /var/lib/understudy/gate}
            {{- with .Values.gate.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: config, configMap: {name: {{ include "understudy.name" . }}}}
        - {name: ledger, persistentVolumeClaim: {claimName: {{ $name }}}}
        {{- with .Values.gate.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "understudy.labels" . | nindent 4 }}
    app.kubernetes.io/component: gate
spec:
  selector: {{- include "understudy.gateSelectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: 9467, targetPort: http}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "understudy.labels" . | nindent 4 }}
  annotations:
    # Retain the volume, because it stores the demotions, the kill switch and the record of every write.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ .Values.gate.storageSize }}}}
  {{- with .Values.storage.className }}
  storageClassName: {{ . | quote }}
  {{- end }}
{{- if not .Values.gate.ledgerTokenSecret }}
{{- $secret := include "understudy.ledgerSecretName" . }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "understudy.labels" . | nindent 4 }}
data:
  token: {{ lookup "v1" "Secret" .Release.Namespace $secret | dig "data" "token" (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "understudy.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "understudy.gateSelectorLabels" . | nindent 6 }}
  ingress:
    - ports: [{port: http}]
      from:
        - podSelector:
            matchLabels:
              {{- include "understudy.releaseSelectorLabels" . | nindent 14 }}
              app.kubernetes.io/component: scorer
        {{- with .Values.gate.from }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
{{- end }}
