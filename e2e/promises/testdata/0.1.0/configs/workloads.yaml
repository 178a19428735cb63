components:
  - name: ingress
    workload: {containers: [{image: ingress-nginx/controller}]}
    rules:
      - {apiGroups: [coordination.k8s.io], resources: [leases], namespaceFrom: workload, verbs: [create]}
  - name: coredns               # keeps the built-in rules, for a renamed image
    workload: {containers: [{image: platform/dns}]}
