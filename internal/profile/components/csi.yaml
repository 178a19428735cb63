# What depends on the driver's capabilities is left out: topology, CSINodes, the
# attacher's finalizers, restores, group snapshots and VolumeAttributesClasses.
# OpenShift's images are not matched, as their tags are OpenShift's versions.
components:
  - name: csi-attacher
    impact: Volumes are neither attached nor detached, so pods that need one cannot start.
    workload:
      containers:
        - {image: csi-attacher}
        - {image: sig-storage/csi-attacher}
        - {image: longhornio/csi-attacher}
        - {image: kubernetes-csi/external-attacher}
        - {image: hardened-csi-attacher}
    rules:
      - &sidecar
        # In a hosted control plane a sidecar has a kubeconfig of its own, and need
        # not be the pod's first container, whose kubeconfig discovery looks at.
        if: [&no-kubeconfig {flag: kubeconfig, is: [""]}, &no-kubeconfig-env {env: KUBECONFIG, is: [""]}]
        apiGroups: [storage.k8s.io]
        resources: [volumeattachments]
        verbs: [list, watch]
      - {<<: *sidecar, apiGroups: [""], resources: [persistentvolumes]}
      - {<<: *sidecar, resources: [volumeattachments/status], verbs: [patch], sinceImage: "3.0"}
      # A lease is named after the driver, and a role may grant get and update for that name alone.
      - &lease
        apiGroups: [coordination.k8s.io]
        resources: [leases]
        namespaceFrom: workload
        verbs: [create]
        sinceImage: "2.0"
        if: [*no-kubeconfig, *no-kubeconfig-env, &elects {flag: leader-election, is: ["true"]}, {flag: leader-election-namespace, is: [""]}]
        severity: warning
        impact: The sidecar cannot make its lease, and does no work unless it has one that it may renew.
      - &lease-elsewhere
        <<: *lease
        namespaceFrom: leader-election
        if: [*no-kubeconfig, *no-kubeconfig-env, *elects, {flag: leader-election-namespace, isNot: [""]}]

  - name: csi-provisioner
    impact: New claims get no volume, so their pods stay pending.
    workload:
      containers:
        - {image: csi-provisioner}
        - {image: sig-storage/csi-provisioner}
        - {image: longhornio/csi-provisioner}
        - {image: kubernetes-csi/external-provisioner}
        - {image: hardened-csi-provisioner}
    rules:
      - {<<: *sidecar, resources: [storageclasses]}
      - {<<: *sidecar, apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes]}
      - {<<: *sidecar, apiGroups: [""], resources: [persistentvolumes], verbs: [create]}
      - &release
        <<: *sidecar
        apiGroups: [""]
        resources: [persistentvolumes]
        verbs: [delete]
        impact: The volumes of deleted claims are never removed.
      # The finalizer of HonorPVReclaimPolicy, which is on from 5.0 and locked from 5.3.
      - &finalizer {<<: *release, verbs: [patch], sinceImage: "5.3"}
      - <<: *finalizer
        sinceImage: "5.0"
        if:
          - *no-kubeconfig
          - *no-kubeconfig-env
          - {flag: feature-gates, lacks: HonorPVReclaimPolicy=false}
          - {flag: feature-gates, lacks: AllBeta=false}
      - apiGroups: [storage.k8s.io]
        resources: [csistoragecapacities]
        namespaceFrom: workload
        verbs: [list, watch, create]
        sinceImage: "2.1"
        if: [*no-kubeconfig, *no-kubeconfig-env, {flag: enable-capacity, is: ["true"]}]
        impact: The driver's capacity is not published, so pods with new claims stay pending.
      - *lease
      - *lease-elsewhere

  - name: csi-resizer
    impact: Volumes do not grow when their claims ask for more.
    workload:
      containers:
        - {image: csi-resizer}
        - {image: sig-storage/csi-resizer}
        - {image: longhornio/csi-resizer}
        - {image: kubernetes-csi/external-resizer}
        - {image: hardened-csi-resizer}
    rules:
      - {<<: *sidecar, apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes]}
      - {<<: *sidecar, apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims/status], verbs: [patch], sinceImage: "1.0"}
      - apiGroups: [""]
        resources: [pods]
        verbs: [list, watch]
        sinceImage: "1.0"
        if: [*no-kubeconfig, *no-kubeconfig-env, {flag: handle-volume-inuse-error, is: ["", "true"]}]
      - {<<: *lease, sinceImage: "1.0"}
      - {<<: *lease-elsewhere, sinceImage: "1.0"}

  - name: csi-snapshotter
    impact: Volume snapshots never become ready, so backups that use them fail.
    workload:
      containers:
        - {image: csi-snapshotter}
        - {image: sig-storage/csi-snapshotter}
        - {image: longhornio/csi-snapshotter}
        - {image: hardened-csi-snapshotter, name: csi-snapshotter}
    rules:
      - &snapshots
        <<: *sidecar
        apiGroups: [snapshot.storage.k8s.io]
        resources: [volumesnapshotcontents, volumesnapshotclasses]
        sinceImage: "2.0"
      - {<<: *snapshots, resources: [volumesnapshotcontents], verbs: [get]}
      - {<<: *snapshots, resources: [volumesnapshotcontents], verbs: [patch], sinceImage: "5.0"}
      - {<<: *snapshots, resources: [volumesnapshotcontents/status], verbs: [update], beforeImage: "8.0"}
      - {<<: *snapshots, resources: [volumesnapshotcontents/status], verbs: [patch], sinceImage: "8.0"}
      - <<: *snapshots
        resources: [volumesnapshotcontents/status]
        verbs: [update]
        sinceImage: "8.0"
        impact: Deleted volume snapshots never go away.
      - *lease
      - *lease-elsewhere
