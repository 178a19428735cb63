components:
  - name: kube-scheduler        # keeps the built-in rules, for another user
    identity: {user: custom-scheduler}
  - name: kubelet               # keeps the built-in identity, and adds a rule
    rules:
      - {apiGroups: [storage.k8s.io], resources: [csinodes], resourceNames: ["$(NODE_NAME)"], verbs: [get]}
