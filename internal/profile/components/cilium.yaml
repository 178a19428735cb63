# Leases for the agent, Secrets and nodes/status depend on the chart's options.
components:
  - name: cilium
    impact: Services and network policy go stale, and a restarted agent never becomes ready.
    workload:
      kind: DaemonSet
      # The pre-flight check runs from the same image.
      containers: [{image: cilium, name: cilium-agent}, {image: cilium/cilium, name: cilium-agent}]
    rules:
      - {apiGroups: [""], resources: [pods, namespaces, services, nodes], verbs: [list, watch]}
      - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
      - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
      - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
      - {apiGroups: [cilium.io], resources: [ciliumnodes, ciliumidentities, ciliumendpoints, ciliumnetworkpolicies], verbs: [list, watch]}
      - apiGroups: [cilium.io]
        resources: [ciliumnodes]
        verbs: [get, create, update]
        impact: An agent cannot register its node, which then gets no pod network.
      - apiGroups: [cilium.io]
        resources: [ciliumendpoints]
        verbs: [create]
        impact: Other nodes do not learn of new pods, so network policy drops their traffic.

  - name: cilium-operator
    impact: New nodes get no pod addresses, and unused identities pile up.
    workload:
      kind: Deployment
      containers:
        - {image: cilium/operator}
        - {image: cilium/operator-generic}
        - {image: cilium/operator-aws}
        - {image: cilium/operator-azure}
        - {image: cilium/operator-alibabacloud}
        - {image: operator, name: cilium-operator}
        - {image: operator-generic, name: cilium-operator}
    rules:
      - apiGroups: [coordination.k8s.io]
        resources: [leases]
        namespaceFrom: workload
        resourceNames: [cilium-operator-resource-lock]
        verbs: [get, update]
        impact: No operator can be leader, so new nodes get no pod addresses.
      - apiGroups: [apiextensions.k8s.io]
        resources: [customresourcedefinitions]
        verbs: [get]
        impact: The operator cannot check Cilium's resource definitions, and exits at its start.
      - {apiGroups: [cilium.io], resources: [ciliumnodes], verbs: [list, watch, update]}
      - apiGroups: [cilium.io]
        resources: [ciliumidentities]
        verbs: [list, delete]
        severity: warning
        impact: Unused identities pile up until new pods can get none.
