# With --use-service-account-credentials, the controller-manager creates an
# account for each controller that it starts. The rules are mostly writes,
# because informers run as the manager itself. A controller that is not listed
# here is still checked against its stock role, and any loss is a warning.
components:
  - name: deployment-controller
    impact: Deployments do not roll out or scale.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/deployment-controller}
    rules:
      - {apiGroups: [apps], resources: [replicasets], verbs: [create, update]}
      - {apiGroups: [apps], resources: [deployments/status], verbs: [update]}

  - name: replicaset-controller
    impact: Pods of Deployments are not created, replaced or removed.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/replicaset-controller}
    rules:
      - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
      - {apiGroups: [apps], resources: [replicasets/status], verbs: [update]}

  - name: daemon-set-controller
    impact: DaemonSets do not roll out, and new nodes get no network or other agents.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/daemon-set-controller}
    rules:
      - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
      - {apiGroups: [apps], resources: [controllerrevisions], verbs: [create]}
      - {apiGroups: [apps], resources: [daemonsets/status], verbs: [update]}

  - name: statefulset-controller
    impact: Pods of StatefulSets are not created, replaced or removed.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/statefulset-controller}
    rules:
      - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
      - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create]}
      - {apiGroups: [apps], resources: [controllerrevisions], verbs: [create]}
      - {apiGroups: [apps], resources: [statefulsets/status], verbs: [update]}

  - name: job-controller
    impact: Jobs do not start or finish.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/job-controller}
    rules:
      - {apiGroups: [""], resources: [pods], verbs: [create]}
      # Finished pods are counted by removing a finalizer from each.
      - {apiGroups: [""], resources: [pods], verbs: [patch], since: "1.26"}
      - {apiGroups: [batch], resources: [jobs/status], verbs: [update]}

  - name: cronjob-controller
    impact: CronJobs do not run.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/cronjob-controller}
    rules:
      - {apiGroups: [batch], resources: [jobs], verbs: [create]}
      - {apiGroups: [batch], resources: [cronjobs/status], verbs: [update]}

  - name: node-controller
    impact: Failed nodes are not marked or tainted, and their pods are not replaced.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/node-controller}
    rules:
      - {apiGroups: [""], resources: [nodes], verbs: [patch]}
      - {apiGroups: [""], resources: [nodes/status], verbs: [update]}
      - {apiGroups: [""], resources: [pods], verbs: [delete]}

  - name: endpointslice-controller
    impact: Services keep sending traffic to pods that are gone, and none to new ones.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/endpointslice-controller}
    rules:
      - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, update, delete]}

  - name: endpoint-controller
    impact: Endpoints go stale, so ingress controllers and proxies that read them send traffic to pods that are gone.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/endpoint-controller}
    rules:
      - {apiGroups: [""], resources: [endpoints], verbs: [create, update]}

  - name: namespace-controller
    impact: Deleted namespaces stay Terminating.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/namespace-controller}
    rules:
      - {apiGroups: [""], resources: [namespaces/finalize], verbs: [update]}
      - {apiGroups: [""], resources: [pods], verbs: [list, deletecollection]}

  - name: service-account-controller
    impact: New namespaces get no default service account, so pods cannot be created in them.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/service-account-controller}
    rules:
      - {apiGroups: [""], resources: [serviceaccounts], verbs: [create]}

  - name: generic-garbage-collector
    impact: Deleting a workload leaves its pods running.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/generic-garbage-collector}
    rules:
      - {apiGroups: [""], resources: [pods], verbs: [delete]}
      - {apiGroups: [apps], resources: [replicasets], verbs: [get, delete]}

  - name: persistent-volume-binder
    impact: Claims are not bound to volumes, so their pods stay Pending.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/persistent-volume-binder}
    rules:
      - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims, persistentvolumeclaims/status], verbs: [update]}

  - name: attachdetach-controller
    impact: Volumes are not attached to nodes or released, so their pods cannot start.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/attachdetach-controller}
    rules:
      - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [create, delete]}
      - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}

  - name: root-ca-cert-publisher
    impact: New namespaces get no kube-root-ca.crt, so their pods cannot start, and a new CA reaches no pod.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/root-ca-cert-publisher}
    rules:
      - {apiGroups: [""], resources: [configmaps], verbs: [create, update]}

  - name: clusterrole-aggregation-controller
    impact: The admin, edit and view roles do not follow changes to the roles that they are made of.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/clusterrole-aggregation-controller}
    rules:
      - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [escalate]}

  - name: certificate-controller
    impact: Kubelet certificates are not approved or signed, so nodes cannot join, and each node drops out when its certificate expires.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/certificate-controller}
    rules:
      - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval, certificatesigningrequests/status], verbs: [update]}
      - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
      - apiGroups: [certificates.k8s.io]
        resources: [signers]
        resourceNames: [kubernetes.io/kube-apiserver-client-kubelet]
        verbs: [approve, sign]

  - name: horizontal-pod-autoscaler
    impact: Workloads are not autoscaled.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/horizontal-pod-autoscaler}
    rules:
      - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers/status], verbs: [update], ifLost: true}
      - {apiGroups: ["*"], resources: ["*/scale"], verbs: [get, update], ifLost: true}
      - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list], ifLost: true}

  - name: disruption-controller
    impact: Disruption budgets go stale, so drains hang or evict too much.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/disruption-controller}
    rules:
      - {apiGroups: [policy], resources: [poddisruptionbudgets/status], verbs: [update], ifLost: true}

  - name: replication-controller
    impact: Pods of ReplicationControllers are not created, replaced or removed.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/replication-controller}
    rules:
      - {apiGroups: [""], resources: [pods], verbs: [create, delete], ifLost: true}

  - name: pod-garbage-collector
    impact: Pods of deleted nodes stay behind, so StatefulSets do not replace them.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/pod-garbage-collector}
    rules:
      - {apiGroups: [""], resources: [pods], verbs: [delete], ifLost: true}

  - name: resourcequota-controller
    impact: Quotas are not recalculated, so namespaces that have a quota refuse new objects.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/resourcequota-controller}
    rules:
      - {apiGroups: [""], resources: [resourcequotas/status], verbs: [update], ifLost: true}

  - name: pvc-protection-controller
    impact: Deleted claims stay Terminating, and so do their namespaces.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/pvc-protection-controller}
    rules:
      - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [update], ifLost: true}

  - name: pv-protection-controller
    impact: Deleted volumes stay Terminating.
    stock: true
    when: account-exists
    identity: {serviceAccount: kube-system/pv-protection-controller}
    rules:
      - {apiGroups: [""], resources: [persistentvolumes], verbs: [update], ifLost: true}
