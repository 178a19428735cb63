detect:
  - [/etc/kubernetes/certs/ca.crt]
  - [/etc/kubernetes/certs/kubeletserver.crt]
bootstrap: /var/lib/kubelet/bootstrap-kubeconfig
cni: [/etc/cni/net.d]
reads:
  worker: [/etc/kubernetes/certs/, /var/lib/kubelet/kubeconfig, /var/lib/kubelet/bootstrap-kubeconfig, /var/lib/kubelet/pki/]
cluster:
  nodeLabels: [kubernetes.azure.com/agentpool]
  provider: AKS
components:
  - name: kubelet
    foundBy: [&kubelet /var/lib/kubelet/kubeconfig, /var/lib/kubelet/pki/kubelet-client-current.pem]
    fix: >-
      Drain the node and reimage it, which restarts the kubelet with new credentials. For the cluster's CA,
      run `az aks rotate-certs`, which recreates every node.
    identity: {kubeconfig: *kubelet}
    certificates:
      - {purpose: client, kubeconfig: *kubelet}
      - purpose: kubelet-serving
        file: &serving /var/lib/kubelet/pki/kubelet-server-current.pem
        key: *serving
        optional: true
        ignoreSelfSigned: true
        fix: Approve the node's pending request in `kubectl get csr`. If there is none, run `systemctl restart kubelet`.
      - purpose: kubelet-serving
        file: /etc/kubernetes/certs/kubeletserver.crt
        key: /etc/kubernetes/certs/kubeletserver.key
        unless: *serving
        optional: true
        ignoreSelfSigned: true
      - {purpose: kubelet-client-ca, file: /etc/kubernetes/certs/ca.crt, optional: true}
