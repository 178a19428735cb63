# Any other host that keeps the kubelet's kubeconfig in its state directory.
detect:
  - [/var/lib/kubelet/kubeconfig]
  - [/var/lib/kubelet/bootstrap-kubeconfig]
bootstrap: /var/lib/kubelet/bootstrap-kubeconfig
cni: [/etc/cni/net.d]
reads:
  worker: [/var/lib/kubelet/kubeconfig, /var/lib/kubelet/bootstrap-kubeconfig, /var/lib/kubelet/pki/]
components:
  - name: kubelet
    foundBy: [&kubelet /var/lib/kubelet/kubeconfig, /var/lib/kubelet/pki/kubelet-client-current.pem]
    fix: Reissue the credentials with the tool that installed the node, or replace the node. Then restart the kubelet.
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
        file: /var/lib/kubelet/pki/kubelet.crt
        key: /var/lib/kubelet/pki/kubelet.key
        unless: *serving
        optional: true
        ignoreSelfSigned: true
