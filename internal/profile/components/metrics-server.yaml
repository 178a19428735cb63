components:
  - name: metrics-server
    impact: There are no resource metrics, so autoscaling stops and kubectl top fails.
    workload:
      kind: Deployment
      containers:
        - {image: metrics-server}
        - {image: metrics-server-amd64}
        - {image: metrics-server/metrics-server}
        - {image: mirrored-metrics-server}
        - {image: hardened-k8s-metrics-server}
    rules:
      - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
      - {apiGroups: [""], resources: [nodes/metrics], verbs: [get], sinceImage: "0.6", impact: &scrape "Kubelets refuse to be scraped, so autoscaling stops and kubectl top fails."}
      - {apiGroups: [""], resources: [nodes/stats], verbs: [get], beforeImage: "0.6", impact: *scrape}
      - apiGroups: [authorization.k8s.io]
        resources: [subjectaccessreviews]
        verbs: [create]
        impact: The metrics API cannot authorize its callers, so autoscaling stops and namespace deletion stalls.
      - apiGroups: [""]
        resources: [configmaps]
        namespace: kube-system
        resourceNames: [extension-apiserver-authentication]
        verbs: [get]
        impact: metrics-server exits when it next starts, since it cannot load the CAs of its clients.
      # The same stock role gives these, so the get above covers them unless they are seen to be lost.
      - apiGroups: [""]
        resources: [configmaps]
        namespace: kube-system
        resourceNames: [extension-apiserver-authentication]
        verbs: [list, watch]
        ifLost: true
        impact: metrics-server misses changes to the CAs of its clients, and has no CAs after a restart.
