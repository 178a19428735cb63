detect:
  - [/var/lib/rancher/rke2/agent/kubelet.kubeconfig]
  - [/var/lib/rancher/rke2/agent/client-kubelet.crt]
  - [/var/lib/rancher/rke2/server/tls/serving-kube-apiserver.crt]
  - [/var/lib/rancher/rke2/server/cred/controller.kubeconfig]
cni: [/etc/cni/net.d]
controlPlaneDir: /var/lib/rancher/rke2/server/tls
renewedWith: a restart of RKE2, shortly before expiry
reads:
  # These are listed one by one, since their directory also holds the containers' files.
  worker:
    - /var/lib/rancher/rke2/agent/client-ca.crt
    - /var/lib/rancher/rke2/agent/server-ca.crt
    - /var/lib/rancher/rke2/agent/kubelet.kubeconfig
    - /var/lib/rancher/rke2/agent/client-kubelet.crt
    - /var/lib/rancher/rke2/agent/client-kubelet.key
    - /var/lib/rancher/rke2/agent/serving-kubelet.crt
    - /var/lib/rancher/rke2/agent/serving-kubelet.key
    - /var/lib/rancher/rke2/agent/kubeproxy.kubeconfig
    - /var/lib/rancher/rke2/agent/client-kube-proxy.crt
    - /var/lib/rancher/rke2/agent/client-kube-proxy.key
    - /var/lib/rancher/rke2/agent/client-rke2-controller.crt
    - /var/lib/rancher/rke2/agent/client-rke2-controller.key
  controlPlane: [/var/lib/rancher/rke2/server/cred/, /var/lib/rancher/rke2/server/tls/, /var/lib/rancher/rke2/agent/pod-manifests/]
keys:
  - /var/lib/rancher/rke2/server/tls/*-ca.key
  - /var/lib/rancher/rke2/server/tls/service.key
  - /var/lib/rancher/rke2/server/tls/client-admin.key
components:
  - name: kubelet
    foundBy: [&kubelet /var/lib/rancher/rke2/agent/kubelet.kubeconfig, /var/lib/rancher/rke2/agent/client-kubelet.crt]
    fix: &restart-any >-
      Run `systemctl restart rke2-agent`, or `systemctl restart rke2-server` on a server, which fetches
      new certificates for this node. Renew the servers' certificates first.
    identity: {kubeconfig: *kubelet}
    certificates:
      # Every node gets both CAs from the servers. The CA in a kubeconfig is the server
      # CA, which verifies no client.
      - {kubeconfig: *kubelet, usage: client, trustedBy: &agent-ca {file: /var/lib/rancher/rke2/agent/client-ca.crt}}
      - purpose: kubelet-serving-signed
        file: /var/lib/rancher/rke2/agent/serving-kubelet.crt
        key: /var/lib/rancher/rke2/agent/serving-kubelet.key
        trustedBy: {file: /var/lib/rancher/rke2/agent/server-ca.crt}
      - file: /var/lib/rancher/rke2/agent/client-rke2-controller.crt
        key: /var/lib/rancher/rke2/agent/client-rke2-controller.key
        usage: client
        optional: true
        impact: The rke2 agent cannot log in, so its list of servers goes stale.

  - name: kube-proxy
    foundBy: [&proxy /var/lib/rancher/rke2/agent/kubeproxy.kubeconfig, /var/lib/rancher/rke2/agent/pod-manifests/kube-proxy.yaml]
    fix: *restart-any
    identity: {kubeconfig: *proxy}
    certificates:
      - {kubeconfig: *proxy, usage: client, trustedBy: *agent-ca}

  - name: kube-apiserver
    controlPlane: true
    manifest: /var/lib/rancher/rke2/agent/pod-manifests/kube-apiserver.yaml
    foundBy: &apiserver [/var/lib/rancher/rke2/server/tls/serving-kube-apiserver.crt, /var/lib/rancher/rke2/server/cred/api-server.kubeconfig]
    fix: &restart >-
      Run `systemctl restart rke2-server`, which renews certificates that are missing or about to expire. To renew all, stop the service, run
      `rke2 certificate rotate`, and start the service.
    certificates:
      - purpose: apiserver-serving
        file: /var/lib/rancher/rke2/server/tls/serving-kube-apiserver.crt
        key: /var/lib/rancher/rke2/server/tls/serving-kube-apiserver.key
        trustedBy: {file: /var/lib/rancher/rke2/server/tls/server-ca.crt}
      - purpose: server-ca
        file: /var/lib/rancher/rke2/server/tls/server-ca.crt
        fix: &rotate-ca Restore the file, or replace the CA with `rke2 certificate rotate-ca`. Then restart rke2-server on every server, and rke2-agent on every agent.
      - {purpose: client-ca, file: /var/lib/rancher/rke2/server/tls/client-ca.crt, fix: *rotate-ca}
      - purpose: front-proxy-client
        file: /var/lib/rancher/rke2/server/tls/client-auth-proxy.crt
        key: /var/lib/rancher/rke2/server/tls/client-auth-proxy.key
        trustedBy: {file: /var/lib/rancher/rke2/server/tls/request-header-ca.crt}
        commonNames: ["system:auth-proxy"]
      - {purpose: front-proxy-ca, file: /var/lib/rancher/rke2/server/tls/request-header-ca.crt, fix: *rotate-ca}
      - purpose: apiserver-etcd-client
        file: /var/lib/rancher/rke2/server/tls/etcd/client.crt
        key: /var/lib/rancher/rke2/server/tls/etcd/client.key
        trustedBy: &etcd-ca {file: /var/lib/rancher/rke2/server/tls/etcd/server-ca.crt}
        optional: true

  - name: kube-apiserver-kubelet-client
    issuedTo: {groups: ["system:masters"]}
    controlPlane: true
    foundBy: *apiserver
    fix: *restart
    identity: {certificate: &to-kubelet /var/lib/rancher/rke2/server/tls/client-kube-apiserver.crt}
    certificates:
      - purpose: apiserver-kubelet-client
        file: *to-kubelet
        key: /var/lib/rancher/rke2/server/tls/client-kube-apiserver.key
        trustedBy: &client-ca {file: /var/lib/rancher/rke2/server/tls/client-ca.crt}

  - name: kube-controller-manager
    controlPlane: true
    manifest: /var/lib/rancher/rke2/agent/pod-manifests/kube-controller-manager.yaml
    foundBy: [&manager /var/lib/rancher/rke2/server/cred/controller.kubeconfig, /var/lib/rancher/rke2/server/tls/client-controller.crt]
    fix: *restart
    identity: {kubeconfig: *manager}
    certificates:
      - {purpose: kubeconfig, kubeconfig: *manager, trustedBy: *client-ca}

  - name: kube-scheduler
    controlPlane: true
    manifest: /var/lib/rancher/rke2/agent/pod-manifests/kube-scheduler.yaml
    foundBy: [&scheduler /var/lib/rancher/rke2/server/cred/scheduler.kubeconfig, /var/lib/rancher/rke2/server/tls/client-scheduler.crt]
    fix: *restart
    identity: {kubeconfig: *scheduler}
    certificates:
      - {purpose: kubeconfig, kubeconfig: *scheduler, trustedBy: *client-ca}

  - name: etcd
    controlPlane: true
    foundBy: [/var/lib/rancher/rke2/server/tls/etcd/server-client.crt, /var/lib/rancher/rke2/server/tls/etcd/peer-server-client.crt]
    fix: *restart
    certificates:
      - purpose: etcd-serving
        file: /var/lib/rancher/rke2/server/tls/etcd/server-client.crt
        key: /var/lib/rancher/rke2/server/tls/etcd/server-client.key
        trustedBy: *etcd-ca
        # A server with disable-etcd is given every etcd certificate but this one.
        optional: true
      - purpose: etcd-peer
        file: /var/lib/rancher/rke2/server/tls/etcd/peer-server-client.crt
        key: /var/lib/rancher/rke2/server/tls/etcd/peer-server-client.key
        trustedBy: &peer-ca {file: /var/lib/rancher/rke2/server/tls/etcd/peer-ca.crt}
      - {purpose: etcd-client-ca, <<: *etcd-ca, fix: *rotate-ca}
      - {purpose: etcd-peer-ca, <<: *peer-ca, fix: *rotate-ca}

  - name: admin
    controlPlane: true
    foundBy: [&admin /var/lib/rancher/rke2/server/cred/admin.kubeconfig]
    impact: Administrators cannot log in with /etc/rancher/rke2/rke2.yaml or its copies.
    fix: *restart
    certificates:
      - {purpose: client, kubeconfig: *admin, trustedBy: *client-ca}
