detect:
  - [/etc/kubernetes/kubeconfig-kubelet]
  - [/etc/kubernetes/bootstrap-kubeconfig]
  - [/system/secrets/kubernetes/kube-apiserver/apiserver.crt]
bootstrap: /etc/kubernetes/bootstrap-kubeconfig
cni: [/etc/cni/net.d]
balancer: "7445" # KubePrism
renewedBy: Talos
reads:
  worker: [/etc/kubernetes/, /var/lib/kubelet/pki/]
  controlPlane: [/system/secrets/kubernetes/, /system/secrets/etcd/]
keys:
  - /system/secrets/kubernetes/kube-controller-manager/*.key
components:
  - name: kubelet
    foundBy: [&kubelet /etc/kubernetes/kubeconfig-kubelet, /var/lib/kubelet/pki/kubelet-client-current.pem]
    fix: Check the clock, and the cluster's CA and token in the machine configuration. Then run `talosctl service kubelet restart` for this node.
    identity: {kubeconfig: *kubelet}
    certificates:
      - {purpose: client, kubeconfig: *kubelet, trustedBy: &ca {file: /system/secrets/kubernetes/kube-apiserver/ca.crt}}
      - purpose: kubelet-serving
        file: &serving /var/lib/kubelet/pki/kubelet-server-current.pem
        key: *serving
        optional: true
        ignoreSelfSigned: true
        fix: Approve the node's pending request in `kubectl get csr`. If there is none, run `talosctl service kubelet restart`.
      - purpose: kubelet-serving
        file: /var/lib/kubelet/pki/kubelet.crt
        key: /var/lib/kubelet/pki/kubelet.key
        unless: *serving
        optional: true
        ignoreSelfSigned: true
      - {purpose: kubelet-client-ca, file: /etc/kubernetes/pki/ca.crt, optional: true}

  - name: kube-apiserver
    controlPlane: true
    foundBy: &apiserver [/system/secrets/kubernetes/kube-apiserver/apiserver.crt, /system/secrets/kubernetes/kube-apiserver/apiserver.key]
    fix: &renew Talos renews these certificates automatically, so check the clock and `talosctl logs controller-runtime`. `talosctl reboot` reissues them and restarts the control plane on this node.
    certificates:
      - purpose: apiserver-serving
        file: /system/secrets/kubernetes/kube-apiserver/apiserver.crt
        key: /system/secrets/kubernetes/kube-apiserver/apiserver.key
        trustedBy: *ca
        servedAt: 127.0.0.1:6443
      - purpose: client-ca
        <<: *ca
        fix: &ca-fix Replace the CA in the machine configuration, with `talosctl rotate-ca` for the Kubernetes CA. Talos then restarts what uses it.
      - purpose: front-proxy-client
        file: /system/secrets/kubernetes/kube-apiserver/front-proxy-client.crt
        key: /system/secrets/kubernetes/kube-apiserver/front-proxy-client.key
        trustedBy: &proxy-ca {file: /system/secrets/kubernetes/kube-apiserver/aggregator-ca.crt}
      - {purpose: front-proxy-ca, <<: *proxy-ca, fix: *ca-fix}
      - purpose: apiserver-etcd-client
        file: /system/secrets/kubernetes/kube-apiserver/etcd-client.crt
        key: /system/secrets/kubernetes/kube-apiserver/etcd-client.key
        trustedBy: &etcd-ca {file: /system/secrets/etcd/ca.crt}
        optional: true

  - name: kube-apiserver-kubelet-client
    issuedTo: {groups: ["system:masters"]}
    controlPlane: true
    foundBy: *apiserver
    fix: *renew
    identity: {certificate: &to-kubelet /system/secrets/kubernetes/kube-apiserver/apiserver-kubelet-client.crt}
    certificates:
      - {purpose: apiserver-kubelet-client, file: *to-kubelet, key: /system/secrets/kubernetes/kube-apiserver/apiserver-kubelet-client.key, trustedBy: *ca}

  - name: kube-controller-manager
    controlPlane: true
    foundBy: [&manager /system/secrets/kubernetes/kube-controller-manager/kubeconfig]
    fix: *renew
    identity: {kubeconfig: *manager}
    certificates:
      - {purpose: client, kubeconfig: *manager, trustedBy: *ca}

  - name: kube-scheduler
    controlPlane: true
    foundBy: [&scheduler /system/secrets/kubernetes/kube-scheduler/kubeconfig]
    fix: *renew
    identity: {kubeconfig: *scheduler}
    certificates:
      - {purpose: client, kubeconfig: *scheduler, trustedBy: *ca}

  - name: etcd
    controlPlane: true
    foundBy: [/system/secrets/etcd/server.crt, /system/secrets/etcd/peer.crt]
    fix: *renew
    certificates:
      - {purpose: etcd-serving, file: /system/secrets/etcd/server.crt, key: /system/secrets/etcd/server.key, trustedBy: *etcd-ca}
      - {purpose: etcd-peer, file: /system/secrets/etcd/peer.crt, key: /system/secrets/etcd/peer.key, trustedBy: *etcd-ca}
      - {purpose: etcd-client-ca, <<: *etcd-ca, fix: *ca-fix}
