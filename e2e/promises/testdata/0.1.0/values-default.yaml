# Decides what the agents mount: kubeadm (also kind and kubespray), rke1,
# rke1-opt (RKE1 under /opt/rke), rke2, k3s, openshift, talos, k0s, eks, gke,
# aks or generic.
distribution: kubeadm

image:
  # No image is published: build one with `make image`, and name your registry.
  repository: kube-auth-exporter
  tag: "" # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# On every object. kube-prometheus-stack ignores monitors and rules that lack
# `release: <the stack's release name>`.
commonLabels: {}

# The cluster scope: a Deployment.
cluster:
  enabled: true
  replicas: 2
  # The content of --config.file. A change rolls the pods.
  config: {}
  extraArgs: []
  # Keeps it running when pod networking is broken. Needs a privileged namespace.
  hostNetwork: false
  # Its port on the host network, where 10078 is the agents'.
  hostNetworkPort: 10079
  # Reaches the API server without the kubernetes Service, and so without kube-proxy.
  apiServer:
    host: ""
    port: 6443
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  # docs/performance.md says what these and the agents' cover.
  resources:
    requests: {cpu: 10m, memory: 80Mi}
    limits: {memory: 256Mi}

# The node scope: DaemonSets.
node:
  workers:
    enabled: true
  # These nodes' mounts hold the cluster's CA key. The agent never opens it,
  # but whoever controls the pod can.
  controlPlane:
    enabled: false
  port: 10078
  config: {}
  extraArgs: []
  # Directories that `config` names, mounted read-only.
  extraHostPaths: []
  priorityClassName: system-node-critical
  nodeSelector: {}
  resources:
    requests: {cpu: 5m, memory: 32Mi}
    limits: {memory: 128Mi}

# Opt-ins, each by name. docs/security.md says what power each hands over.
rbac:
  impersonate:
    users: []
    groups: []
    serviceAccounts: [] # namespace/name
    # Grants serviceAccounts for reviews alone. Needs Kubernetes 1.36, on which
    # it has not been run.
    constrained: false
  # Objects that cluster.config names, each as namespace/name.
  secrets: []
  configMaps: []
  serviceAccounts: []
  # OpenShift's signers and client certificates, with their private keys.
  openShiftSecrets: false

web:
  # A Secret with web-config.yaml, in exporter-toolkit's format, for TLS and
  # basic auth. Its other keys lie beside that file.
  secretName: ""

# A ServiceMonitor for the cluster scope, and a PodMonitor for the agents.
monitors:
  enabled: false
  # Merged into each endpoint: scheme, tlsConfig, basicAuth, metricRelabelings.
  endpoint:
    interval: 30s
    scrapeTimeout: 10s
  relabelings: []

prometheusRule:
  enabled: false
  # Replaces job=~".*kube-auth-exporter.*".
  selector: ""
  # Where you host this repository's files, put before docs/runbooks/.
  runbookBaseURL: ""
  disabled: []
  # By alert name: {for: 10m, severity: warning}.
  overrides: {}
  alertLabels: {}

# ConfigMaps for Grafana's sidecar.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Limits who may scrape the Deployment. It cannot cover the host network.
networkPolicy:
  enabled: false
  from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
