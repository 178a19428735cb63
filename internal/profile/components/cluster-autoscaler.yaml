# What a cloud provider adds, such as Cluster API's machines, is left out. RKE2's
# hardened-cluster-autoscaler is another program, which scales CoreDNS.
components:
  - name: cluster-autoscaler
    impact: No nodes are added for pending pods, and idle nodes are not removed.
    workload:
      containers:
        - {image: cluster-autoscaler}
        - {image: autoscaling/cluster-autoscaler}
        - {image: cluster-autoscaler-amd64}
        - {image: cluster-autoscaler-arm64}
    rules:
      - &lease
        apiGroups: [coordination.k8s.io]
        resources: [leases]
        namespaceFrom: watched
        resourceNames: [cluster-autoscaler]
        verbs: [get, update]
        sinceImage: "1.21"
        if:
          - {flag: namespace, isNot: [""]}
          - &elects {flag: leader-elect, is: ["", "true"]}
          - &by-lease {flag: leader-elect-resource-lock, is: ["", leases]}
          - &usual-name {flag: leader-elect-resource-name, is: ["", cluster-autoscaler]}
          - &usual-lease-name {flag: lease-resource-name, is: ["", cluster-autoscaler]}
        impact: No autoscaler can be leader, so nodes are neither added nor removed.
      - <<: *lease
        namespaceFrom: null
        namespace: kube-system
        if: [{flag: namespace, is: [""]}, *elects, *by-lease, *usual-name, *usual-lease-name]
      - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
      - {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [list], sinceImage: "1.20"}
      - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}

      # From 1.33 it waits for every cache, its scheduler's included. Earlier ones only log a denial.
      - &cache
        apiGroups: [batch]
        resources: [jobs]
        verbs: [list]
        sinceImage: "1.33"
        impact: The autoscaler hangs at its start, so nodes are neither added nor removed.
      - {<<: *cache, apiGroups: [""], resources: [replicationcontrollers]}
      - &scheduler
        <<: *cache
        apiGroups: [""]
        resources: [namespaces, services, persistentvolumes, persistentvolumeclaims]
        if: [{flag: scheduler-config-file, is: [""]}]
      - {<<: *scheduler, apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]}
      - &devices {<<: *cache, apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices, deviceclasses], sinceImage: "1.35"}
      - {<<: *devices, sinceImage: "1.33", if: [{flag: enable-dynamic-resource-allocation, is: ["true"]}]}

      - &scale-down
        apiGroups: [""]
        resources: [nodes]
        verbs: [update]
        if: [{flag: scale-down-enabled, is: ["", "true"]}]
        severity: warning
        impact: Nodes cannot be drained, so idle nodes are not removed.
      - {<<: *scale-down, resources: [pods/eviction], verbs: [create]}
