# On EKS the kubelet logs in through a plugin, so only certificates can be checked.
detect:
  - [/etc/kubernetes/kubelet/kubeconfig]
cni: [/etc/cni/net.d]
reads:
  worker: [/etc/kubernetes/kubelet/, /etc/kubernetes/pki/ca.crt, /var/lib/kubelet/pki/]
components:
  - name: kubelet
    foundBy: [&kubelet /etc/kubernetes/kubelet/kubeconfig, /var/lib/kubelet/pki/kubelet-client-current.pem, /var/lib/kubelet/pki/kubelet-server-current.pem]
    fix: Drain the node and replace its instance. Bottlerocket writes these files from its settings at each boot.
    identity: {kubeconfig: *kubelet}
    certificates:
      - {purpose: client, kubeconfig: *kubelet}
      - purpose: kubelet-serving
        file: &serving /var/lib/kubelet/pki/kubelet-server-current.pem
        key: *serving
        optional: true
        ignoreSelfSigned: true
        fix: Approve the node's pending request in `kubectl get csr`. If there is none, reboot the node.
      - {purpose: kubelet-client-ca, file: /etc/kubernetes/pki/ca.crt, optional: true}
