# Every value of the release, each set to something other than its default.
distribution: openshift
image: {repository: registry.example/kube-auth-exporter, tag: "0.1.0", pullPolicy: Always}
imagePullSecrets: [{name: kept-pull-secret}]
commonLabels: {release: kept-common-label}
cluster:
  enabled: true
  replicas: 3
  config: {disable: [cronjob-controller]}
  extraArgs: [--interval=2m]
  hostNetwork: true
  hostNetworkPort: 20079
  apiServer: {host: kept-api.example, port: 7443}
  priorityClassName: kept-cluster-priority
  nodeSelector: {pool: kept-cluster-pool}
  tolerations: [{key: kept-toleration, operator: Exists}]
  resources:
    requests: {cpu: 20m, memory: 100Mi}
    limits: {memory: 300Mi}
node:
  workers: {enabled: true}
  controlPlane: {enabled: true}
  port: 20078
  config:
    components: [{name: kept-node-component, certificates: [{file: /etc/kept-path/tls.crt}]}]
  extraArgs: [--interval=3m]
  extraHostPaths: [/etc/kept-path]
  priorityClassName: kept-node-priority
  nodeSelector: {pool: kept-node-pool}
  resources:
    requests: {cpu: 6m, memory: 40Mi}
    limits: {memory: 140Mi}
rbac:
  impersonate:
    users: [kept-user]
    groups: [kept-group]
    serviceAccounts: [shop/kept-impersonated]
    constrained: true
  secrets: [shop/kept-secret]
  configMaps: [shop/kept-config-map]
  serviceAccounts: [shop/kept-account]
  openShiftSecrets: true
web: {secretName: kept-web-secret}
monitors:
  enabled: true
  endpoint: {interval: 45s, scrapeTimeout: 15s, scheme: https, tlsConfig: {serverName: kept-server-name}}
  relabelings: [{targetLabel: site, replacement: kept-relabeling}]
prometheusRule:
  enabled: true
  selector: job="kept-job"
  runbookBaseURL: https://kept-runbooks.example/
  disabled: [KubeAuthRecurringDenials]
  overrides:
    KubeAuthPermissionDenied: {for: 10m, severity: warning}
  alertLabels: {team: kept-alert-label}
dashboards:
  enabled: true
  labels: {grafana_dashboard: kept-dashboard-label}
networkPolicy:
  enabled: true
  from: [{namespaceSelector: {matchLabels: {team: kept-scraper}}}]
