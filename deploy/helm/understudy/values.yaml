image:
  # Required. Build deploy/Dockerfile and push it to a registry that the cluster can pull from.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# This cluster's name, which must match the `cluster` label of its alerts. Other clusters' alerts are not investigated.
cluster: ""

# The namespaces that the runner may read. An empty list allows all namespaces. Nodes are always readable.
namespaces: []

# A model served by an OpenAI-compatible API. If unset, the agents in `config` run, or else the built-in rules agent.
model:
  name: ""
  url: ""
  # The name of an existing Secret that contains the API key under `api-key`.
  apiKeySecret: ""

# The contents of understudy.toml. Set it with `--set-file config=understudy.toml`.
config: ""

token:
  # The name of an existing Secret that contains the token under `token`. If empty, a token is generated and preserved
  # across upgrades. Set this if you use Argo CD or `helm template`, which cannot look up the existing token and would
  # generate a new one on every render.
  existingSecret: ""

# The volume for the runner's data and the scorer's reports. It is retained when the release is uninstalled.
storage:
  size: 10Gi
  # Defaults to the cluster's default StorageClass.
  className: ""
  existingClaim: ""

runner:
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  # Additional resources that agents may read, such as custom resources. The verbs are always get, list and watch.
  #   - {apiGroups: [keda.sh], resources: [scaledobjects]}
  extraReads: []
  serviceAccountAnnotations: {}
  podAnnotations: {}
  env: []
  volumes: []
  volumeMounts: []

scorer:
  schedule: "17 6 * * *"
  timeZone: Etc/UTC
  # Paths in the scorer's container to read as evidence, in addition to the runner's watch log. An init container can
  # write exports to /evidence, an emptyDir volume that it shares with the scorer.
  evidence: []
  initContainers: []
  # A service account for init containers that need a cloud identity. The scorer never calls the Kubernetes API.
  serviceAccountName: ""
  # The URL of a Pushgateway. If set, the scorer pushes its metrics to it, and the runner stops serving them.
  pushgateway: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 2Gi}
  env: []
  volumes: []
  volumeMounts: []

# The gate is the only component that can write. Its service account is granted the verbs and namespaces that the
# [[promote]] entries in `config` require.
gate:
  enabled: false
  # The name of an existing Secret whose `token` key lets the scorer read the ledger. If empty, a token is generated,
  # as for `token.existingSecret`.
  ledgerTokenSecret: ""
  storageSize: 2Gi
  # If `networkPolicy.enabled` is true, the peers that may connect to the gate in addition to the scorer: your ingress
  # or proxy, and the calling applications.
  from: []
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  # Environment variables, such as UNDERSTUDY_WEBHOOK_URL and the tokens that `config` refers to.
  env: []
  volumes: []
  volumeMounts: []

# These settings apply to every pod. OpenShift assigns its own ids, so there, set runAsUser, runAsGroup and fsGroup
# to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
nodeSelector: {}
tolerations: []

networkPolicy:
  enabled: false
  # The peers that may connect to the runner in addition to this release's pods: Alertmanager and Prometheus.
  from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # Egress rules for the runner. An empty list allows all egress. Otherwise, allow DNS, the API server and the model.
  egress: []

# `serviceMonitor` and `prometheusRule` require prometheus-operator. kube-prometheus-stack selects them by the label
# `release: <its release name>`.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
