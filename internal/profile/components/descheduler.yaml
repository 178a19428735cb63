# What only a policy turns on, such as metrics, is left out.
components:
  - name: descheduler
    impact: No pods are evicted, so the cluster is not rebalanced.
    workload:
      containers: [{image: descheduler}, {image: descheduler/descheduler}]
    rules:
      # It waits for each of these caches, whatever its policy.
      - &cache
        apiGroups: [""]
        resources: [nodes, pods, namespaces]
        verbs: [list, watch]
        sinceImage: "0.24"
        if: [{flag: client-connection-kubeconfig, is: [""]}]
      - {<<: *cache, apiGroups: [scheduling.k8s.io], resources: [priorityclasses]}
      - {<<: *cache, apiGroups: [policy], resources: [poddisruptionbudgets], sinceImage: "0.32"}
      - {<<: *cache, resources: [persistentvolumeclaims], sinceImage: "0.35"}
