apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "understudy.name" . }}-scorer
  namespace: {{ .Release.Namespace }}
  labels: {{- include "understudy.labels" . | nindent 4 }}
spec:
  schedule: {{ .Values.scorer.schedule | quote }}
  timeZone: {{ .Values.scorer.timeZone | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # Without a deadline, a job that cannot be scheduled would block the next day's job.
      activeDeadlineSeconds: 7200
      template:
        metadata:
          labels:
            {{- include "understudy.releaseSelectorLabels" . | nindent 12 }}
            app.kubernetes.io/component: scorer
        spec:
          restartPolicy: Never
          {{- with .Values.scorer.serviceAccountName }}
          serviceAccountName: {{ . | quote }}
          {{- else }}
          automountServiceAccountToken: false
          {{- end }}
          {{- include "understudy.commonPodSpec" . | nindent 10 }}
          # Run on the runner's node, because pods can share a ReadWriteOnce volume only within one node.
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {{- include "understudy.runnerSelectorLabels" . | nindent 22 }}
          {{- with .Values.scorer.initContainers }}
          initContainers: {{- toYaml . | nindent 12 }}
          {{- end }}
          containers:
            - name: scorer
              {{- include "understudy.commonContainerSpec" . | nindent 14 }}
              command: [scorer]
              args:
                - score
                - --config=/etc/understudy/understudy.toml
                - --shadow=/var/lib/understudy/data
                - --out=/var/lib/understudy/reports
                {{- range .Values.scorer.evidence }}
                - {{ printf "--evidence=%s" . | quote }}
                {{- end }}
                {{- with .Values.scorer.pushgateway }}
                - {{ printf "--pushgateway=%s" . | quote }}
                {{- end }}
              {{- if or .Values.gate.enabled .Values.scorer.env }}
              env:
                {{- if .Values.gate.enabled }}{{ include "understudy.scorerLedgerEnv" . | nindent 16 }}{{ end }}
                {{- with .Values.scorer.env }}{{ toYaml . | nindent 16 }}{{ end }}
              {{- end }}
              resources: {{- toYaml .Values.scorer.resources | nindent 16 }}
              volumeMounts:
                - {name: config, mountPath: /etc/understudy, readOnly: true}
                - {name: storage, subPath: data, mountPath: /var/lib/understudy/data, readOnly: true}
                - {name: storage, subPath: reports, mountPath: /var/lib/understudy/reports}
                - {name: evidence, mountPath: /evidence, readOnly: true}
                {{- with .Values.scorer.volumeMounts }}{{ toYaml . | nindent 16 }}{{ end }}
          volumes:
            {{- include "understudy.sharedVolumes" . | nindent 12 }}
            - {name: evidence, emptyDir: {}}
            {{- with .Values.scorer.volumes }}{{ toYaml . | nindent 12 }}{{ end }}
