# Decides what the agents mount: kubeadm (also kind and kubespray), rke1,
# rke1-opt (RKE1 under /opt/rke), rke2, k3s, openshift, talos, k0s, microk8s,
# eks, bottlerocket, gke, aks or generic.
distribution: kubeadm
# What the status page and JSON reports call this cluster. Alerts use it where Prometheus has no cluster label.
clusterName: ""
# Where your Ingress serves the Deployment, such as https://auth.example.com.
# Alerts then link to their runbooks and to the status page.
externalURL: ""
nameOverride: ""
fullnameOverride: ""

image:
  # No image is published: build one with `make image`, and name your registry.
  registry: ""
  repository: kube-auth-exporter
  tag: "" # The chart's appVersion.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# On every object. kube-prometheus-stack ignores monitors and rules that lack
# `release: <the stack's release name>`.
commonLabels: {}
commonAnnotations: {}
# Further objects, each as YAML or as a string, which are rendered as templates.
extraObjects: []

# That of the Deployment. The agents' has -node after the name, and no rights.
serviceAccount:
  create: true
  name: ""
  annotations: {}

resourceQuota:
  # Lets the system priority classes be used outside kube-system. By default only on GKE, which demands it.
  enabled: null

# The cluster scope: a Deployment.
cluster:
  enabled: true
  replicas: 2
  # The content of --config.file. The pods reload it by themselves.
  config: {}
  extraArgs: []
  # The history is kept in the ConfigMap NAME-history. A volume holds a second copy,
  # which may be larger, as in {persistentVolumeClaim: {claimName: kube-auth-exporter}}.
  # Two replicas need a ReadWriteMany claim.
  stateVolume: {}
  # Keeps it running when pod networking is broken. Needs a privileged namespace.
  hostNetwork: false
  # Its port on the host network, where 10078 is the agents'. On OpenShift, 9079.
  hostNetworkPort: 10079
  # Reaches the API server without the kubernetes Service, and so without kube-proxy.
  apiServer:
    host: ""
    port: 6443
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # By default the replicas prefer different nodes.
  topologySpreadConstraints: []
  podAnnotations: {}
  podLabels: {}
  # These are merged over the chart's own. securityContext is another name for the first.
  podSecurityContext: {}
  containerSecurityContext: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  # docs/performance.md says what these and the agents' cover.
  resources:
    requests: {cpu: 10m, memory: 80Mi}
    limits: {memory: 256Mi}

# The node scope: DaemonSets.
node:
  workers:
    enabled: true
  # Reads the control plane's certificates as a user who can read no key. Only kubeadm's file modes allow it.
  certificates:
    enabled: true
  # Takes the place of that, as root, and checks these nodes' logins too. Their mounts hold
  # the cluster's CA key. The agent never opens it, but whoever controls the pod can.
  controlPlane:
    enabled: false
    # The API server's --audit-log-path, to follow. Its directory is mounted read-only.
    auditLog: ""
  # On OpenShift, which opens only 9000 to 9999 between nodes, this default becomes 9078.
  port: 10078
  config: {}
  extraArgs: []
  # Directories that `config` names, mounted read-only.
  extraHostPaths: []
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations: [{operator: Exists}]
  # Its required node terms narrow the chart's own.
  affinity: {}
  topologySpreadConstraints: []
  # Where SELinux enforces, other than on OpenShift: podSecurityContext: {seLinuxOptions: {type: spc_t}}
  podAnnotations: {}
  podLabels: {}
  # These are merged over the chart's own. securityContext is another name for the first.
  podSecurityContext: {}
  containerSecurityContext: {}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  resources:
    requests: {cpu: 5m, memory: 32Mi}
    limits: {memory: 128Mi}

# Opt-ins, each by name. docs/security.md says what power each hands over.
rbac:
  create: true
  impersonate:
    users: []
    groups: []
    serviceAccounts: [] # namespace/name
    # Grants serviceAccounts for reviews alone. Needs Kubernetes 1.36.
    constrained: false
  # Objects that cluster.config names, each as namespace/name.
  secrets: []
  configMaps: []
  serviceAccounts: []
  # Namespaces in which it may read every Secret, to check the credentials in them.
  secretNamespaces: []
  # OpenShift's signers and client certificates, with their private keys.
  openShiftSecrets: false
  # Lets it find refusals in watched workloads' logs: true for every namespace, or a list of them.
  podLogs: false

web:
  # A Secret with web-config.yaml, in exporter-toolkit's format, for TLS and
  # basic auth. Its other keys lie beside that file.
  secretName: ""

# A ServiceMonitor for the cluster scope, and a PodMonitor for the agents.
monitors:
  enabled: false
  labels: {}
  # Merged into each endpoint: scheme, tlsConfig, basicAuth, metricRelabelings.
  endpoint:
    interval: 30s
    scrapeTimeout: 10s
  relabelings: []

prometheusRule:
  enabled: false
  labels: {}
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
  namespace: ""
  annotations: {}
  labels:
    grafana_dashboard: "1"

# Limits who may scrape the Deployment. It cannot cover the host network.
networkPolicy:
  enabled: false
  from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
