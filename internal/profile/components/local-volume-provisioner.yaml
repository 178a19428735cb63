components:
  - name: local-volume-provisioner
    impact: Local disks are not offered as volumes, and released ones are not reused.
    workload:
      kind: DaemonSet
      containers: [{image: local-volume-provisioner}, {image: sig-storage/local-volume-provisioner}]
    rules:
      - &volumes {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, create, delete], sinceImage: "2.3.4"}
      - {<<: *volumes, resources: [nodes], verbs: [get]}
      - {<<: *volumes, apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
