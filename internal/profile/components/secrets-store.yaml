# Syncing and rotating Secrets are left out: their roles are optional.
components:
  - name: secrets-store-csi-driver
    impact: Pods that mount secrets from an external store cannot start.
    workload:
      kind: DaemonSet
      containers: [{image: csi-secrets-store/driver}, {image: secrets-store/driver}]
    rules:
      - &cache
        apiGroups: [secrets-store.csi.x-k8s.io]
        resources: [secretproviderclasses, secretproviderclasspodstatuses]
        verbs: [list, watch]
        sinceImage: "1.0"
      - {<<: *cache, resources: [secretproviderclasspodstatuses], verbs: [create]}
      - <<: *cache
        apiGroups: [storage.k8s.io]
        resources: [csidrivers]
        resourceNames: [secrets-store.csi.k8s.io]
        sinceImage: "1.1"
        beforeImage: "1.6"
        if: [{flag: drivername, is: ["", secrets-store.csi.k8s.io]}]
