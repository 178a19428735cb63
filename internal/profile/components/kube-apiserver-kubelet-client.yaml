# The identity with which the API server calls kubelets. Its user and groups vary
# with distribution and version, so they are read from the certificate, which
# each distribution keeps in a place of its own.
components:
  - name: kube-apiserver-kubelet-client
    impact: Kubelets refuse this API server, so logs, exec and port-forward fail.
    when: node-scope
    identity: {certificate: /etc/kubernetes/pki/apiserver-kubelet-client.crt}
    rules:
      - {apiGroups: [""], resources: [nodes/proxy], verbs: [get, create]}
      - apiGroups: [""]
        resources: [nodes/log, nodes/metrics, nodes/stats]
        verbs: [get]
        severity: warning
        impact: Node logs and metrics cannot be read through the API server.
