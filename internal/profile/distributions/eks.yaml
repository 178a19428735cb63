# The kubelet logs in through a plugin, so only certificates can be checked.
detect:
  - [/etc/kubernetes/pki/ca.crt, /var/lib/kubelet/kubeconfig]
  - [/etc/kubernetes/kubelet/config.json]
cni: [/etc/cni/net.d]
reads:
  worker: [/etc/kubernetes/, /var/lib/kubelet/kubeconfig, /var/lib/kubelet/pki/]
cluster:
  version: -eks-
  nodeLabels: [eks.amazonaws.com/nodegroup, eks.amazonaws.com/compute-type]
  provider: EKS
  ownRenewal: true
components:
  - name: kubelet
    foundBy: [&kubelet /var/lib/kubelet/kubeconfig, /var/lib/kubelet/pki/kubelet-client-current.pem, /var/lib/kubelet/pki/kubelet-server-current.pem]
    fix: Drain the node and replace its instance. To repair it in place, restore the file and run `systemctl restart kubelet`.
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
      - {purpose: kubelet-client-ca, file: /etc/kubernetes/pki/ca.crt, optional: true}
