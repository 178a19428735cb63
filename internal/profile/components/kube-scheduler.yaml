components:
  - name: kube-scheduler
    impact: New pods stay Pending.
    stock: true
    when: self-managed
    identity: {user: "system:kube-scheduler"}
    rules:
      - apiGroups: [coordination.k8s.io]
        resources: [leases]
        namespace: kube-system
        resourceNames: [kube-scheduler]
        verbs: [get, update]
        impact: No scheduler can be leader, so new pods stay Pending.
      - apiGroups: [""]
        resources: [pods/binding]
        verbs: [create]
        impact: Pods cannot be assigned to nodes, and stay Pending.
      - apiGroups: [""]
        resources: [pods, nodes, persistentvolumes, persistentvolumeclaims]
        verbs: [list, watch]
        impact: &stale The scheduler stops seeing changes to this resource, and schedules nothing after a restart.
      # It schedules nothing until every one of its informers has listed, and
      # new versions add informers that a role frozen before an upgrade lacks.
      - apiGroups: [""]
        resources: [services, replicationcontrollers]
        verbs: [list]
        impact: &stuck After its next restart the scheduler waits until it may list this resource, and schedules nothing.
      - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list], impact: *stuck}
      - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list], impact: *stuck}
      - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [list], impact: *stuck}
      - {apiGroups: [""], resources: [namespaces], verbs: [list], since: "1.22", impact: *stuck}
      - {apiGroups: [storage.k8s.io], resources: [csidrivers, csistoragecapacities], verbs: [list], since: "1.24", impact: *stuck}
      - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list], since: "1.32", impact: *stuck}
      # A feature gate can take these away, which the stock policy knows.
      - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaims, resourceslices], verbs: [list], ifLost: true, impact: *stuck}
      - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list], since: "1.37", ifLost: true, impact: *stuck}
      - apiGroups: [""]
        resources: [persistentvolumeclaims]
        verbs: [update]
        impact: Pods whose volumes are provisioned on first use stay Pending.
      - apiGroups: [""]
        resources: [pods/status]
        verbs: [patch]
        impact: Pods that fit nowhere are not marked unschedulable, so autoscalers add no nodes for them.
      - apiGroups: [""]
        resources: [pods]
        verbs: [delete]
        impact: Urgent pods cannot preempt others, and stay Pending on a full cluster.
