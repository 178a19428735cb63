# A review says what the authorizer would allow, even where anonymous requests
# are turned off. Nothing here is granted by a stock cluster: health, version,
# discovery and kube-public/cluster-info often are, and are left out.
components:
  - name: anonymous
    impact: Wherever anonymous requests are accepted, anyone who can reach the API server can do this.
    identity: {user: "system:anonymous"}
    rules:
      - apiGroups: [""]
        resources: [secrets]
        verbs: [get, list]
        expect: denied
        impact: &secrets Wherever anonymous requests are accepted, anyone can read credentials.
      # A grant in kube-system alone is as bad, and a review for all namespaces misses it.
      - apiGroups: [""]
        resources: [secrets]
        namespace: kube-system
        verbs: [get, list]
        expect: denied
        impact: *secrets
      - apiGroups: [""]
        resources: [pods, pods/exec]
        verbs: [create]
        expect: denied
        impact: &code Wherever anonymous requests are accepted, anyone can run code in the cluster.
      - apiGroups: [""]
        resources: [pods, pods/exec]
        namespace: kube-system
        verbs: [create]
        expect: denied
        impact: *code
      - apiGroups: [""]
        resources: [nodes/proxy]
        verbs: [get, create]
        expect: denied
        impact: Wherever anonymous requests are accepted, anyone can run commands in any pod through its kubelet.
      - apiGroups: [""]
        resources: [pods, configmaps]
        verbs: [list]
        expect: denied
        impact: Wherever anonymous requests are accepted, anyone can read the settings of every workload.
      - apiGroups: [rbac.authorization.k8s.io]
        resources: [clusterrolebindings]
        verbs: [create]
        expect: denied
        impact: &takeover Wherever anonymous requests are accepted, anyone can gain the permissions of others.
      - apiGroups: [rbac.authorization.k8s.io]
        resources: [clusterroles]
        verbs: [bind, escalate]
        expect: denied
        impact: *takeover
      - apiGroups: [""]
        resources: [users, groups]
        verbs: [impersonate]
        expect: denied
        impact: *takeover
      - apiGroups: [""]
        resources: [serviceaccounts/token]
        namespace: kube-system
        verbs: [create]
        expect: denied
        impact: *takeover
