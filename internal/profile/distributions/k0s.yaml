detect:
  - [/var/lib/k0s/kubelet.conf]
  - [/var/lib/k0s/kubelet-bootstrap.conf]
  - [/var/lib/k0s/kubelet/pki/kubelet-client-current.pem]
  - [/var/lib/k0s/pki/server.crt]
  - [/var/lib/k0s/pki/ccm.conf]
bootstrap: /var/lib/k0s/kubelet-bootstrap.conf
cni: [/etc/cni/net.d]
renewedWith: a restart of k0s
reads:
  # /var/lib/k0s itself holds the pods' volumes.
  worker: [/var/lib/k0s/kubelet.conf, /var/lib/k0s/kubelet-bootstrap.conf, /var/lib/k0s/kubelet/pki/]
  controlPlane: [/var/lib/k0s/pki/]
keys:
  - /var/lib/k0s/pki/*ca.key
  - /var/lib/k0s/pki/sa.key
  - /var/lib/k0s/pki/admin.conf
components:
  - name: kubelet
    foundBy: [&kubelet /var/lib/k0s/kubelet.conf, /var/lib/k0s/kubelet/pki/kubelet-client-current.pem]
    fix: >-
      Make a join token with `k0s token create --role=worker` on a controller, and put it in this node's token file.
      Move /var/lib/k0s/kubelet.conf and /var/lib/k0s/kubelet/pki away, and restart k0s with `k0s stop && k0s start`.
    identity: {kubeconfig: *kubelet}
    certificates:
      - {purpose: client, kubeconfig: *kubelet, trustedBy: {kubeconfig: *kubelet}}
      - purpose: kubelet-serving
        file: &serving /var/lib/k0s/kubelet/pki/kubelet-server-current.pem
        key: *serving
        optional: true
        ignoreSelfSigned: true
        fix: Approve the node's pending request in `kubectl get csr`. If there is none, restart k0s with `k0s stop && k0s start`.
      # From 1.33 a worker has no such file.
      - {purpose: kubelet-client-ca, <<: &ca {file: /var/lib/k0s/pki/ca.crt}, optional: true}

  - name: kube-apiserver
    controlPlane: true
    foundBy: &apiserver [/var/lib/k0s/pki/server.crt, /var/lib/k0s/pki/server.key]
    fix: &renew Run `systemctl restart k0scontroller`, which reissues its certificates, on one controller at a time.
    certificates:
      - purpose: apiserver-serving
        file: /var/lib/k0s/pki/server.crt
        key: /var/lib/k0s/pki/server.key
        trustedBy: *ca
      - purpose: client-ca
        <<: *ca
        fix: &ca-fix k0s does not renew a CA. Restore the file from another controller, or replace the CA on all of them, and run `systemctl restart k0scontroller`.
      - purpose: front-proxy-client
        file: /var/lib/k0s/pki/front-proxy-client.crt
        key: /var/lib/k0s/pki/front-proxy-client.key
        trustedBy: &proxy-ca {file: /var/lib/k0s/pki/front-proxy-ca.crt}
      - {purpose: front-proxy-ca, <<: *proxy-ca, fix: *ca-fix}
      - purpose: apiserver-etcd-client
        file: /var/lib/k0s/pki/apiserver-etcd-client.crt
        key: /var/lib/k0s/pki/apiserver-etcd-client.key
        trustedBy: &etcd-ca {file: /var/lib/k0s/pki/etcd/ca.crt}
        optional: true

  - name: kube-apiserver-kubelet-client
    issuedTo: {groups: ["system:masters"]}
    controlPlane: true
    foundBy: *apiserver
    fix: *renew
    identity: {certificate: &to-kubelet /var/lib/k0s/pki/apiserver-kubelet-client.crt}
    certificates:
      - {purpose: apiserver-kubelet-client, file: *to-kubelet, key: /var/lib/k0s/pki/apiserver-kubelet-client.key, trustedBy: *ca}

  - name: kube-controller-manager
    controlPlane: true
    foundBy: [&manager /var/lib/k0s/pki/ccm.conf, /var/lib/k0s/pki/ccm.crt]
    fix: *renew
    identity: {kubeconfig: *manager}
    certificates:
      - {purpose: client, kubeconfig: *manager, trustedBy: *ca}

  - name: kube-scheduler
    controlPlane: true
    foundBy: [&scheduler /var/lib/k0s/pki/scheduler.conf, /var/lib/k0s/pki/scheduler.crt]
    fix: *renew
    identity: {kubeconfig: *scheduler}
    certificates:
      - {purpose: client, kubeconfig: *scheduler, trustedBy: *ca}

  - name: etcd
    controlPlane: true
    foundBy: [/var/lib/k0s/pki/etcd/server.crt, /var/lib/k0s/pki/etcd/peer.crt]
    fix: *renew
    certificates:
      - {purpose: etcd-serving, file: /var/lib/k0s/pki/etcd/server.crt, key: /var/lib/k0s/pki/etcd/server.key, trustedBy: *etcd-ca}
      - {purpose: etcd-peer, file: /var/lib/k0s/pki/etcd/peer.crt, key: /var/lib/k0s/pki/etcd/peer.key, trustedBy: *etcd-ca}
      - {purpose: etcd-client-ca, <<: *etcd-ca, fix: *ca-fix}

  - name: admin
    controlPlane: true
    foundBy: [&admin /var/lib/k0s/pki/admin.conf]
    impact: Administrators cannot log in with this file.
    fix: *renew
    certificates:
      - {purpose: client, kubeconfig: *admin, trustedBy: *ca}
