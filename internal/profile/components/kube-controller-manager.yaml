# What the manager does as itself. Its controllers write under accounts of
# their own, in controllers.yaml, and read through its shared informers.
components:
  - name: kube-controller-manager
    impact: Controllers stop, so workloads are not created, scaled or replaced.
    stock: true
    when: self-managed
    identity: {user: "system:kube-controller-manager"}
    rules:
      - apiGroups: [coordination.k8s.io]
        resources: [leases]
        namespace: kube-system
        resourceNames: [kube-controller-manager]
        verbs: [get, update]
        impact: No controller-manager can be leader, so every controller stops.
      - apiGroups: [""]
        resources: [configmaps]
        namespace: kube-system
        resourceNames: [extension-apiserver-authentication]
        verbs: [get]
        impact: The controller-manager exits when it next starts, since it cannot load the CAs of its clients.
      - apiGroups: [""]
        resources: [serviceaccounts]
        namespace: kube-system
        verbs: [get]
        impact: The controller-manager cannot find its controllers' accounts, so they get no tokens.
      - apiGroups: [""]
        resources: [serviceaccounts/token]
        namespace: kube-system
        verbs: [create]
        impact: Controllers get no new tokens, and each stops within the hour.
      # From 1.21, pods get projected tokens instead.
      - apiGroups: [""]
        resources: [secrets]
        verbs: [create]
        before: "1.21"
        impact: New service accounts get no token, so their pods cannot be created.
      - apiGroups: [""]
        resources: [pods, nodes, namespaces, services, serviceaccounts]
        verbs: [list, watch]
        impact: &stale Controllers stop seeing changes to this resource, and do not start after a restart.
      - apiGroups: [apps]
        resources: [deployments, replicasets, daemonsets, statefulsets]
        verbs: [list, watch]
        impact: *stale
      - apiGroups: [batch]
        resources: [jobs]
        verbs: [list, watch]
        impact: *stale
      - apiGroups: [coordination.k8s.io]
        resources: [leases]
        verbs: [list, watch]
        impact: The controller-manager misses node heartbeats, so healthy nodes are marked NotReady.
      - apiGroups: [certificates.k8s.io]
        resources: [certificatesigningrequests]
        verbs: [list, watch]
        impact: Certificate requests are neither approved nor signed, so nodes cannot join or renew.
