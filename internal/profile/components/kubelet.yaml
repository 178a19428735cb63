# Only what the Node authorizer allows a node that runs no pods. Keep to 14
# requests: every node sends them all.
components:
  - name: kubelet
    impact: Nodes stop running pods or reporting on them.
    stock: true
    identity: {user: "system:node:$(NODE_NAME)", groups: ["system:nodes"]}
    rules:
      - apiGroups: [""]
        resources: [nodes]
        verbs: [create]
        impact: New nodes cannot join, and restarted kubelets may fail to register.
      - apiGroups: [""]
        resources: [nodes]
        resourceNames: ["$(NODE_NAME)"]
        verbs: [get, watch]
        impact: The kubelet cannot read its own Node, so it admits pods and reports status from stale data or not at all.
      - apiGroups: [""]
        resources: [nodes/status]
        resourceNames: ["$(NODE_NAME)"]
        verbs: [patch]
        impact: Nodes cannot report their condition, so a NotReady node stays NotReady.
      - apiGroups: [coordination.k8s.io]
        resources: [leases]
        namespace: kube-node-lease
        resourceNames: ["$(NODE_NAME)"]
        verbs: [get, update]
        impact: Heartbeats stop, so nodes turn NotReady and their pods may be evicted.
      - apiGroups: [""]
        resources: [pods]
        fieldSelector: spec.nodeName=$(NODE_NAME)
        verbs: [list, watch]
        impact: Nodes do not learn of pods to start or stop.
      - apiGroups: [""]
        resources: [pods/status]
        verbs: [patch]
        impact: Pods never show as running or ready, so rollouts stall and Services get no new endpoints.
      - apiGroups: [""]
        resources: [pods]
        verbs: [delete]
        impact: Deleted pods stay Terminating.
      - apiGroups: [""]
        resources: [services]
        verbs: [list]
        impact: A restarted kubelet starts no containers, since it cannot build their environment.
      - apiGroups: [authorization.k8s.io]
        resources: [subjectaccessreviews]
        verbs: [create]
        impact: The kubelet cannot authorize its callers, so logs, exec and metrics fail.
      - apiGroups: [certificates.k8s.io]
        resources: [certificatesigningrequests]
        verbs: [create]
        when: nodes-renew
        severity: warning
        impact: Kubelets cannot ask for new certificates, and each node drops out when its certificate expires.
      - apiGroups: [certificates.k8s.io]
        resources: [certificatesigningrequests/selfnodeclient]
        verbs: [create]
        when: nodes-renew
        severity: warning
        impact: Renewals are not approved automatically, and each node drops out when its certificate expires.
