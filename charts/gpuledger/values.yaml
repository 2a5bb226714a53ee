# Quotas are plain YAML, outside the chart.

image:
  repository: gpuledger
  # By default, the chart's own version.
  tag: ""
  digest: ""
  pullPolicy: ""
  # The names of Secrets.
  pullSecrets: []

database:
  # Holds postgresql://USER:PASSWORD@HOST:5432/DATABASE. While it is missing, quotas work and nothing is recorded.
  existingSecret: gpuledger-database
  key: url
  # A Secret to mount at /etc/gpuledger/database, for the URL's sslrootcert.
  tlsSecret: ""

admission:
  # What a new GPU pod meets while no replica answers. webhook: it is refused. fail-open: it runs.
  # policy: it waits if the cluster serves MutatingAdmissionPolicy, and is refused if not.
  mode: policy

eviction:
  # The right to evict, which a quota's `reclaim`, `preempt` and `timeouts` need.
  enabled: false
  dryRun: false
  perMinute: null

# The flags of `gpuledger run`. Each that is empty keeps the flag's default.
settings:
  clusterName: ""
  recordOnly: false
  gateNamespaces: []
  claimsFailurePolicy: ""
  reserveAfter: ""
  # pack, or "off" in quotes: YAML reads a bare off as false.
  placement: ""
  keepGatedReason: false
  tolerations: []
  gpuResources: []
  gpuDeviceClasses: []
  keepAnnotations: []
  userFrom: []
  projectFrom: []
  retention: ""
  ledgerBuffer: null
  certificateLifetime: ""
  logFormat: ""

# Where the operator and the site read GPU use.
prometheus:
  url: ""
  matchers: []
  # Such as X-Scope-OrgID. For a header that is a secret, set GPULEDGER_PROMETHEUS_HEADER in extraEnv instead.
  headers: {}
  # A Secret to mount at /etc/gpuledger/prometheus, for the two files below.
  existingSecret: ""
  tokenFile: ""
  caFile: ""

# Each `pod` here also takes resources, nodeSelector, tolerations, affinity, securityContext, annotations, labels,
# extraEnv, extraContainers, extraVolumes and extraVolumeMounts.
operator:
  replicas: 2
  serviceAccountAnnotations: {}
  pod: {}

ui:
  enabled: false
  # For a database user that can only read.
  existingSecret: gpuledger-ui-database
  banner: ""
  # The site has no login. With a proxy among pod.extraContainers, give its port, and only the proxy can be reached.
  proxyPort: null
  ingress:
    enabled: false
    host: ""
    className: ""
    tlsSecret: ""
    annotations: {}
    # In place of proxyPort: the Ingress itself asks for a login. It needs networkPolicy, to keep other pods out.
    hasLogin: false
  serviceAccountAnnotations: {}
  pod: {}

priceSync:
  enabled: false
  schedule: ""
  # By default, SkyPilot's catalogs for AWS, Google and Azure.
  catalogs: []
  pod: {}

weeklyReport:
  enabled: false
  schedule: ""
  existingSecret: gpuledger-smtp
  pod: {}

# Records AWS Batch jobs. The image must have the extra `aws`, as a released one has.
batch:
  enabled: false
  region: ""
  jobQueues: []
  interval: ""
  clusterName: ""
  serviceAccountAnnotations: {}
  pod: {}

# With an account of its own, which may see the series that name people and runs.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s

# A PrometheusRule.
alerts:
  enabled: false
  labels: {}

# A ConfigMap for each dashboard, labelled for Grafana's sidecar.
dashboards:
  enabled: false
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

networkPolicy:
  enabled: false
  # Lists of NetworkPolicy peers.
  metricsFrom: [{namespaceSelector: {}}]
  uiFrom: []
