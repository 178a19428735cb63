# What depends on the driver's capabilities is left out: topology, CSINodes, the
# attacher's finalizers and restores.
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
        impact: The sidecar cannot create its Lease. It does no work unless the Lease exists and it may renew it.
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
        if: [*no-kubeconfig, *no-kubeconfig-env, &capacity {flag: enable-capacity, is: ["true"]}]
        impact: The driver's capacity is not published, so pods with new claims stay pending.
      - &segments
        <<: *sidecar
        resources: [csinodes]
        sinceImage: "2.1"
        if: [*no-kubeconfig, *no-kubeconfig-env, *capacity, {flag: node-deployment, is: ["", "false"]}]
      - {<<: *segments, apiGroups: [""], resources: [nodes]}
      - apiGroups: [""]
        resources: [pods]
        namespaceFrom: workload
        verbs: [get]
        sinceImage: "2.2"
        if: [*no-kubeconfig, *no-kubeconfig-env, *capacity, {flag: capacity-ownerref-level, is: ["", "1", "2"]}]
      - <<: *sidecar
        apiGroups: [gateway.networking.k8s.io]
        resources: [referencegrants]
        sinceImage: "3.4"
        if: [*no-kubeconfig, *no-kubeconfig-env, {flag: feature-gates, has: CrossNamespaceVolumeDataSource=true}]
      - *lease
      - *lease-elsewhere

  - name: csi-resizer
    impact: Volumes do not grow when their claims ask for more.
    workload:
      containers: &resizer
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
      # 2.0 turns the gate on wherever the v1 API is served, whatever the driver can do.
      - &classes
        <<: *sidecar
        resources: [volumeattributesclasses]
        since: "1.34"
        sinceImage: "2.0"
        beforeImage: "2.1"
        if: [*no-kubeconfig, *no-kubeconfig-env, {flag: feature-gates, lacks: VolumeAttributesClass=false}]
        severity: warning
        impact: &unmodified A change of a claim's VolumeAttributesClass is never applied. Volumes still grow.
      - <<: *classes
        since: "1.29"
        sinceImage: "1.10"
        if: [*no-kubeconfig, *no-kubeconfig-env, {flag: feature-gates, has: VolumeAttributesClass=true}]
      - {<<: *lease, sinceImage: "1.0"}
      - {<<: *lease-elsewhere, sinceImage: "1.0"}

  # From 2.1 the resizer asks only for a driver that can modify volumes, as these can.
  - name: csi-resizer-modify
    impact: *unmodified
    workload:
      containers: *resizer
      beside: [{image: aws-ebs-csi-driver}, {image: azuredisk-csi}, {image: gcp-compute-persistent-disk-csi-driver}]
    rules:
      - {<<: *classes, sinceImage: "2.1", beforeImage: null}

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
      # With group snapshots on, it waits for their caches before it takes any snapshot.
      - &groups
        <<: *sidecar
        apiGroups: [groupsnapshot.storage.k8s.io]
        resources: [volumegroupsnapshotcontents, volumegroupsnapshotclasses]
        sinceImage: "8.2"
        beforeImage: "8.7"
        if: [*no-kubeconfig, *no-kubeconfig-env, {flag: feature-gates, has: CSIVolumeGroupSnapshot=true}]
      - &groups-by-flag
        <<: *groups
        sinceImage: "7.0"
        beforeImage: "8.2"
        if: [*no-kubeconfig, *no-kubeconfig-env, {flag: enable-volume-group-snapshots, is: ["true"]}]
      # Later versions start without these caches, so only group snapshots fail.
      - &groups-optional
        <<: *groups
        sinceImage: "8.7"
        beforeImage: null
        severity: warning
        impact: Volume group snapshots never become ready.
      - *lease
      - *lease-elsewhere

  - name: snapshot-controller
    impact: Volume snapshots are neither taken nor deleted, so backups that use them fail.
    workload:
      containers:
        - {image: snapshot-controller}
        - {image: sig-storage/snapshot-controller}
        - {image: hardened-snapshot-controller}
      # An older program of the same name, which OpenEBS used, runs beside this.
      notBeside: [{image: snapshot-provisioner}]
    rules:
      - &controller {<<: *snapshots, resources: [volumesnapshots, volumesnapshotcontents, volumesnapshotclasses], sinceImage: "4.0"}
      - {<<: *controller, apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch, update]}
      - {<<: *controller, resources: [volumesnapshotcontents], verbs: [create, delete]}
      - {<<: *controller, resources: [volumesnapshots, volumesnapshots/status], verbs: [update]}
      - {<<: *controller, resources: [volumesnapshots, volumesnapshotcontents], verbs: [patch], sinceImage: "5.0"}
      - {<<: *controller, apiGroups: [""], resources: [persistentvolumes], sinceImage: "8.2"}
      - <<: *controller
        apiGroups: [""]
        resources: [nodes]
        sinceImage: "5.0"
        if: [*no-kubeconfig, *no-kubeconfig-env, {flag: enable-distributed-snapshotting, is: ["true"]}]
      - {<<: *groups, resources: &all-groups [volumegroupsnapshots, volumegroupsnapshotcontents, volumegroupsnapshotclasses]}
      - {<<: *groups-by-flag, resources: *all-groups}
      - {<<: *groups-optional, resources: *all-groups}
      - *lease
      - *lease-elsewhere

  - name: csi-health-monitor
    impact: Claims get no events about unhealthy volumes.
    workload:
      containers:
        - {image: csi-external-health-monitor-controller}
        - {image: sig-storage/csi-external-health-monitor-controller}
    rules:
      - &health {<<: *sidecar, apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], severity: warning}
      - <<: *health
        resources: [pods, nodes]
        if: [*no-kubeconfig, *no-kubeconfig-env, {flag: enable-node-watcher, is: ["true"]}]
