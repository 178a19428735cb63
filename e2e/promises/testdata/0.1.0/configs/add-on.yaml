components:
  - name: external-dns
    impact: DNS records go stale.
    workload: {containers: [{image: external-dns}]}   # Found by its image, under its own account.
    rules: [{apiGroups: [""], resources: [services], verbs: [list, watch]}]
