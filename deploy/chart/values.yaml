# docs/worker.md explains how to install this chart.
replicaCount: 2

image:
  # Required. Build the image from Slipway's Dockerfile, and push it to your registry.
  repository: ''
  # Default: the chart's appVersion.
  tag: ''
  pullPolicy: IfNotPresent
imagePullSecrets: []

temporal:
  # Required, as HOST:PORT.
  address: ''
  namespace: default
  taskQueue: slipway
  # The Temporal UI, for the links in notifications.
  uiUrl: ''
  # An existing Secret with an API key.
  apiKey: { existingSecret: '', key: api-key }
  tls:
    # An existing Secret with a client certificate, under tls.crt and tls.key.
    existingSecret: ''
    # An existing Secret with the server's CA, under ca.crt.
    caSecret: ''
    serverName: ''

# Whoever may start a workflow may use every credential that you give below.
kubeconfigs:
  # An existing Secret. Each of its keys becomes a file in /etc/slipway.
  existingSecret: ''
  # The workers may read every Secret in these namespaces.
  namespaces: []
  # The workers may also list Cluster API's clusters there.
  clusterApi: false

# An existing Secret with the private key from "slipway keygen".
sealKey: { existingSecret: '', key: keys }

# An existing Secret with the URL of a webhook for notifications.
notifyUrl: { existingSecret: '', key: url }

# Permissions on the cluster that the workers run in, for --in-cluster. By default they have none.
ownCluster:
  # Such as [bringUp, maintainNodes]. The workers get exactly what these need.
  workflows: []
  # The namespaces that the inputs of those workflows name.
  namespaces: [kube-system]

serviceAccount:
  create: true
  name: ''
  annotations: {}

resources:
  requests: { cpu: 100m, memory: 256Mi }
  limits: { memory: 1Gi }

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  seccompProfile: { type: RuntimeDefault }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

podDisruptionBudget: { enabled: true, maxUnavailable: 1 }

# These two need the Prometheus Operator.
serviceMonitor: { enabled: false, interval: 30s, labels: {} }
prometheusRule: { enabled: false, labels: {} }

nodeSelector: {}
tolerations: []
affinity: {}
# Default: the workers prefer different nodes.
topologySpreadConstraints: []
priorityClassName: ''
podLabels: {}
podAnnotations: {}
extraEnv: []
volumes: []
volumeMounts: []
