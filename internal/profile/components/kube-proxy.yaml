# The node scope reviews the same rules with the host's own kubeconfig, where it
# knows no version: give them no bounds, and keep to 6 requests.
components:
  - name: kube-proxy
    impact: Service addresses go stale, so traffic is sent to pods that are gone and never to new ones.
    stock: true
    workload:
      kind: DaemonSet
      containers: [{image: kube-proxy}, {image: kube-proxy-amd64}, {image: kube-proxy-arm64}, {image: hyperkube, name: kube-proxy}]
    rules:
      - apiGroups: [""]
        resources: [services]
        verbs: [list, watch]
        impact: New and changed Services do not work, and a restarted kube-proxy sets up none.
      - apiGroups: [discovery.k8s.io]
        resources: [endpointslices]
        verbs: [list, watch]
      - apiGroups: [""]
        resources: [nodes]
        resourceNames: ["$(NODE_NAME)"]
        verbs: [get]
        impact: A restarted kube-proxy cannot learn its node's address, so it exits or serves node ports wrongly.
