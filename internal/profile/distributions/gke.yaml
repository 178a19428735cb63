detect:
  - [/etc/srv/kubernetes/pki/ca-certificates.crt]
  - [/home/kubernetes/kubelet-config.yaml]
bootstrap: /var/lib/kubelet/bootstrap-kubeconfig
cni: [/etc/cni/net.d]
reads:
  worker: [/etc/srv/kubernetes/pki/, /home/kubernetes/kubelet-config.yaml, /var/lib/kubelet/kubeconfig, /var/lib/kubelet/bootstrap-kubeconfig, /var/lib/kubelet/pki/]
cluster:
  version: -gke.
  nodeLabels: [cloud.google.com/gke-nodepool]
  provider: GKE
  ownRenewal: true
components:
  - name: kubelet
    foundBy: [&kubelet /var/lib/kubelet/kubeconfig, /var/lib/kubelet/pki/kubelet-client-current.pem]
    fix: >-
      Drain the node and recreate its instance, which restarts the kubelet with new credentials. For the cluster's CA,
      run `gcloud container clusters update CLUSTER --start-credential-rotation`.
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
      - {purpose: kubelet-client-ca, file: /etc/srv/kubernetes/pki/ca-certificates.crt, optional: true}
