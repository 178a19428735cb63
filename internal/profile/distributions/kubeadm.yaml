# Also kind, and kubespray, where pki is a symlink to ssl and etcd is no pod.
detect:
  - [/etc/kubernetes/kubelet.conf]
  - [/etc/kubernetes/bootstrap-kubelet.conf]
  - [/etc/kubernetes/controller-manager.conf]
  - [/etc/kubernetes/pki/apiserver.crt]
  - [/etc/kubernetes/pki/etcd/server.crt]
  - [/etc/kubernetes/manifests/kube-apiserver.yaml]
  - [/etc/kubernetes/pki/ca.crt, /var/lib/kubelet/pki/kubelet-client-current.pem]
  - [/etc/ssl/etcd/ssl/member-*.pem]
# OpenShift has a kubelet.conf too, which is no kubeconfig.
unless: [/etc/kubernetes/kubelet-ca.crt]
bootstrap: /etc/kubernetes/bootstrap-kubelet.conf
kubeletFlags: [/var/lib/kubelet/kubeadm-flags.env, /etc/kubernetes/kubelet.env]
cni: [/etc/cni/net.d]
reads:
  worker: [/etc/kubernetes/, /var/lib/kubelet/pki/]
  controlPlane: [/etc/ssl/etcd/ssl/]
components:
  - name: kubelet
    foundBy: [/etc/kubernetes/kubelet.conf, /var/lib/kubelet/pki/kubelet-client-current.pem]
    fix: >-
      On a control-plane node, run `kubeadm kubeconfig user --org system:nodes --client-name system:node:NODE`
      with this node's name. Save the output here as /etc/kubernetes/kubelet.conf, move
      /var/lib/kubelet/pki/kubelet-client-* away, and run `systemctl restart kubelet`. Then point kubelet.conf
      at the new kubelet-client-current.pem, so that it rotates.
    identity: {kubeconfig: /etc/kubernetes/kubelet.conf}
    certificates:
      - {purpose: client, kubeconfig: /etc/kubernetes/kubelet.conf, trustedBy: &ca {file: /etc/kubernetes/pki/ca.crt}}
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
        fix: Replace the certificate and its key, and run `systemctl restart kubelet`.
      - purpose: kubelet-client-ca
        file: /etc/kubernetes/pki/ca.crt
        optional: true
        fix: &ca-fix >-
          kubeadm does not renew a CA. Restore the file from another control-plane node, or rotate the CA by hand,
          and restart the kubelet and the static pods.

  - name: kube-apiserver
    controlPlane: true
    manifest: &apiserver /etc/kubernetes/manifests/kube-apiserver.yaml
    foundBy: [/etc/kubernetes/pki/apiserver.crt, /etc/kubernetes/pki/apiserver.key]
    fix: *ca-fix
    certificates:
      - purpose: apiserver-serving
        file: /etc/kubernetes/pki/apiserver.crt
        key: /etc/kubernetes/pki/apiserver.key
        trustedBy: *ca
        fix: Run `kubeadm certs renew apiserver`. Restart kube-apiserver by moving its manifest out of /etc/kubernetes/manifests for 20 seconds.
      - {purpose: client-ca, file: /etc/kubernetes/pki/ca.crt, fix: *ca-fix}
      - purpose: front-proxy-client
        file: /etc/kubernetes/pki/front-proxy-client.crt
        key: /etc/kubernetes/pki/front-proxy-client.key
        trustedBy: {file: /etc/kubernetes/pki/front-proxy-ca.crt}
        fix: Run `kubeadm certs renew front-proxy-client`. Restart kube-apiserver by moving its manifest out of /etc/kubernetes/manifests for 20 seconds.
      - {purpose: front-proxy-ca, file: /etc/kubernetes/pki/front-proxy-ca.crt, fix: *ca-fix}
      - purpose: apiserver-etcd-client
        file: /etc/kubernetes/pki/apiserver-etcd-client.crt
        key: /etc/kubernetes/pki/apiserver-etcd-client.key
        trustedBy: &etcd-ca {file: /etc/kubernetes/pki/etcd/ca.crt}
        optional: true
        fix: >-
          Run `kubeadm certs renew apiserver-etcd-client`, or have an external etcd's CA issue a new one.
          Restart kube-apiserver by moving its manifest out of /etc/kubernetes/manifests for 20 seconds.
      - {purpose: apiserver-etcd-ca, <<: *etcd-ca, optional: true, fix: *ca-fix}

  - name: kube-apiserver-kubelet-client
    issuedTo: {groups: ["kubeadm:cluster-admins", "system:masters"]}
    controlPlane: true
    foundBy: [*apiserver, /etc/kubernetes/pki/apiserver.crt, &to-kubelet /etc/kubernetes/pki/apiserver-kubelet-client.crt]
    fix: Run `kubeadm certs renew apiserver-kubelet-client`. Restart kube-apiserver by moving its manifest out of /etc/kubernetes/manifests for 20 seconds.
    identity: {certificate: *to-kubelet}
    certificates:
      - {purpose: apiserver-kubelet-client, file: *to-kubelet, key: /etc/kubernetes/pki/apiserver-kubelet-client.key, trustedBy: *ca}

  - name: kube-controller-manager
    controlPlane: true
    manifest: /etc/kubernetes/manifests/kube-controller-manager.yaml
    foundBy: [&manager /etc/kubernetes/controller-manager.conf]
    fix: >-
      Run `kubeadm certs renew controller-manager.conf`, or `kubeadm init phase kubeconfig controller-manager` if the file is gone.
      Restart kube-controller-manager by moving its manifest out of /etc/kubernetes/manifests for 20 seconds.
    identity: {kubeconfig: *manager}
    certificates:
      - {purpose: kubeconfig, kubeconfig: *manager, trustedBy: *ca}

  - name: kube-scheduler
    controlPlane: true
    manifest: /etc/kubernetes/manifests/kube-scheduler.yaml
    foundBy: [&scheduler /etc/kubernetes/scheduler.conf]
    fix: >-
      Run `kubeadm certs renew scheduler.conf`, or `kubeadm init phase kubeconfig scheduler` if the file is gone.
      Restart kube-scheduler by moving its manifest out of /etc/kubernetes/manifests for 20 seconds.
    identity: {kubeconfig: *scheduler}
    certificates:
      - {purpose: kubeconfig, kubeconfig: *scheduler, trustedBy: *ca}

  - name: etcd
    controlPlane: true
    manifest: /etc/kubernetes/manifests/etcd.yaml
    foundBy: [/etc/kubernetes/pki/etcd/server.crt, /etc/kubernetes/pki/etcd/peer.crt]
    fix: *ca-fix
    certificates:
      - purpose: etcd-serving
        file: /etc/kubernetes/pki/etcd/server.crt
        key: /etc/kubernetes/pki/etcd/server.key
        trustedBy: *etcd-ca
        fix: Run `kubeadm certs renew etcd-server`. Restart etcd by moving its manifest out of /etc/kubernetes/manifests for 20 seconds, on one node at a time.
      - purpose: etcd-peer
        file: /etc/kubernetes/pki/etcd/peer.crt
        key: /etc/kubernetes/pki/etcd/peer.key
        trustedBy: *etcd-ca
        fix: Run `kubeadm certs renew etcd-peer`. Restart etcd by moving its manifest out of /etc/kubernetes/manifests for 20 seconds, on one node at a time.
      - {purpose: etcd-client-ca, <<: *etcd-ca, fix: *ca-fix}
      - {purpose: etcd-peer-ca, <<: *etcd-ca, fix: *ca-fix}
      - file: /etc/kubernetes/pki/etcd/healthcheck-client.crt
        key: /etc/kubernetes/pki/etcd/healthcheck-client.key
        trustedBy: *etcd-ca
        usage: client
        optional: true
        impact: kubeadm cannot reach etcd, so upgrades and control-plane joins fail.
        fix: Run `kubeadm certs renew etcd-healthcheck-client`. Nothing needs a restart.

  # Of two entries with one name, the first that is found counts.
  - name: etcd
    controlPlane: true
    foundBy: [&member /etc/ssl/etcd/ssl/member-*.pem]
    fix: Run kubespray's cluster.yml with `--tags etcd` to issue new certificates, and `systemctl restart etcd` on one node at a time.
    certificates:
      - {purpose: etcd-peer, file: *member, trustedBy: {file: /etc/ssl/etcd/ssl/ca.pem}}
      - {purpose: etcd-peer-ca, file: /etc/ssl/etcd/ssl/ca.pem}

  - name: admin
    foundBy: [&admin /etc/kubernetes/admin.conf, &super /etc/kubernetes/super-admin.conf]
    impact: Administrators and kubeadm cannot log in with this file.
    certificates:
      - purpose: client
        kubeconfig: *admin
        trustedBy: *ca
        optional: true
        fix: Run `kubeadm certs renew admin.conf`, and replace its copies, such as ~/.kube/config.
      - purpose: client
        kubeconfig: *super
        trustedBy: *ca
        optional: true
        fix: Run `kubeadm certs renew super-admin.conf`.
