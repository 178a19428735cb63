# Its role has no get. Pods are watched only with "pods verified".
components:
  - name: coredns
    impact: Names of Services go stale, and a restarted CoreDNS never becomes ready.
    when: cluster-dns
    workload:
      containers: [{image: coredns}, {image: coredns/coredns}, {image: hardened-coredns}]
    rules:
      - {apiGroups: [""], resources: [services, namespaces], verbs: [list, watch]}
      - apiGroups: [discovery.k8s.io]
        resources: [endpointslices]
        verbs: [list, watch]
        sinceImage: "1.8.1"
        impact: &endpoints Names of headless Services and their pods go stale, and a restarted CoreDNS never becomes ready.
      - {apiGroups: [""], resources: [endpoints], verbs: [list, watch], beforeImage: "1.8.1", impact: *endpoints}
