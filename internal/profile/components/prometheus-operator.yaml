# Since 0.73 it runs without any controller whose resource it is refused, so only the
# one for Prometheus is required. It also does without ScrapeConfigs, StorageClasses
# and events. Flags that name namespaces turn off the rules that they narrow.
components:
  - name: prometheus-operator
    impact: Changes to scrape targets, alerting rules and Prometheus servers do not take effect.
    workload:
      kind: Deployment
      containers:
        - {image: prometheus-operator}
        - {image: prometheus-operator/prometheus-operator}
        - {image: prometheus-operator-fips}
    rules:
      - &monitors
        apiGroups: [monitoring.coreos.com]
        resources: [servicemonitors, podmonitors, probes, prometheusrules]
        verbs: [list, watch]
        sinceImage: "0.42"
        if:
          - &local {flag: apiserver, is: [""]}
          - &ownAccount {flag: as, is: [""]}
          - &everywhere {flag: namespaces, is: [""]}
      - {<<: *monitors, apiGroups: [""], resources: [namespaces]}
      - &servers
        <<: *monitors
        resources: [prometheuses]
        if: [*local, *ownAccount, *everywhere, {flag: prometheus-instance-namespaces, is: [""]}]
      - {<<: *servers, apiGroups: [apps], resources: [statefulsets], verbs: [list, watch, create, update]}
      - {<<: *servers, apiGroups: [""], resources: [secrets], verbs: [list, watch, get, create, update]}
      - {<<: *servers, apiGroups: [""], resources: [configmaps], verbs: [list, watch, create]}
      # It asks for these at its start, and does not manage Prometheus without them.
      - {<<: *servers, verbs: [get], sinceImage: "0.73"}
      - {<<: *servers, resources: [prometheuses/status], verbs: [update], sinceImage: "0.73"}
      - <<: *monitors
        resources: [alertmanagers]
        beforeImage: "0.73"
        if: [*local, *ownAccount, *everywhere, {flag: alertmanager-instance-namespaces, is: [""]}]
        impact: Changes to Alertmanagers and their configuration do not take effect.
