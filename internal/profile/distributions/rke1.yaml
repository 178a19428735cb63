detect:
  - [/etc/kubernetes/ssl/kubecfg-kube-node.yaml]
  - [/etc/kubernetes/ssl/kube-node.pem]
alsoUnder: /opt/rke
cni: [/etc/cni/net.d]
renewedWith: rke cert rotate
reads:
  # On a control-plane node, their directory also holds the keys.
  worker:
    - /etc/kubernetes/ssl/kube-ca.pem
    - /etc/kubernetes/ssl/kubecfg-kube-node.yaml
    - /etc/kubernetes/ssl/kube-node.pem
    - /etc/kubernetes/ssl/kube-node-key.pem
    - /etc/kubernetes/ssl/kubecfg-kube-proxy.yaml
    - /etc/kubernetes/ssl/kube-proxy.pem
    - /etc/kubernetes/ssl/kube-proxy-key.pem
  controlPlane: [/etc/kubernetes/ssl/]
keys:
  - /etc/kubernetes/ssl/*-ca-key.pem
  - /etc/kubernetes/ssl/kube-service-account-token-key.pem
cluster:
  nodeAnnotations: [rke.cattle.io/internal-ip]
  ownRenewal: true
  kubeletUser: system:node
  # Calico's plugin may log in as the node.
  hostDecides: [calico-cni-account]
components:
  - name: kubelet
    foundBy: [&kubelet /etc/kubernetes/ssl/kubecfg-kube-node.yaml, /etc/kubernetes/ssl/kube-node.pem]
    fix: Run `rke cert rotate --service kubelet` where cluster.yml is, or `rke up` to restore a file. If rke did not restart the container, run `docker restart kubelet` here.
    identity: {kubeconfig: *kubelet}
    certificates:
      # RKE has one CA for servers and clients, and gives it to every node.
      - {kubeconfig: *kubelet, usage: client, trustedBy: &ca {file: /etc/kubernetes/ssl/kube-ca.pem}}
      - {purpose: kubelet-serving-signed, file: /etc/kubernetes/ssl/kube-kubelet-*.pem, trustedBy: *ca, optional: true, ignoreSelfSigned: true}

  - name: kube-proxy
    foundBy: [&proxy /etc/kubernetes/ssl/kubecfg-kube-proxy.yaml, /etc/kubernetes/ssl/kube-proxy.pem]
    fix: Run `rke cert rotate --service kube-proxy` where cluster.yml is, or `rke up` to restore a file. If rke did not restart the container, run `docker restart kube-proxy` here.
    identity: {kubeconfig: *proxy}
    certificates:
      - {kubeconfig: *proxy, usage: client, trustedBy: *ca}

  - name: kube-apiserver
    controlPlane: true
    foundBy: [&apiserver /etc/kubernetes/ssl/kube-apiserver.pem, /etc/kubernetes/ssl/kube-apiserver-key.pem]
    fix: &rotate Run `rke cert rotate --service kube-apiserver` where cluster.yml is, or `rke up` to restore a file. If rke did not restart the container, run `docker restart kube-apiserver` here.
    certificates:
      # It is also the client certificate towards kubelets.
      - {purpose: apiserver-serving, file: *apiserver, key: /etc/kubernetes/ssl/kube-apiserver-key.pem, trustedBy: *ca, usage: peer}
      - purpose: front-proxy-client
        file: /etc/kubernetes/ssl/kube-apiserver-proxy-client.pem
        key: /etc/kubernetes/ssl/kube-apiserver-proxy-client-key.pem
        trustedBy: &proxy-ca {file: /etc/kubernetes/ssl/kube-apiserver-requestheader-ca.pem}
        commonNames: [kube-apiserver-proxy-client]
        fix: Run `rke cert rotate` where cluster.yml is, which restarts every component.
      - purpose: front-proxy-ca
        <<: *proxy-ca
        fix: Run `rke cert rotate --rotate-ca` where cluster.yml is, which restarts every component.

  - name: kube-apiserver-kubelet-client
    controlPlane: true
    foundBy: [*apiserver]
    fix: *rotate
    identity: {certificate: *apiserver}

  - name: kube-controller-manager
    controlPlane: true
    foundBy: [&manager /etc/kubernetes/ssl/kubecfg-kube-controller-manager.yaml, /etc/kubernetes/ssl/kube-controller-manager.pem]
    fix: >-
      Run `rke cert rotate --service kube-controller-manager` where cluster.yml is, or `rke up` to restore a file.
      If rke did not restart the container, run `docker restart kube-controller-manager` here.
    identity: {kubeconfig: *manager}
    certificates:
      - {kubeconfig: *manager, usage: client, trustedBy: *ca}

  - name: kube-scheduler
    controlPlane: true
    foundBy: [&scheduler /etc/kubernetes/ssl/kubecfg-kube-scheduler.yaml, /etc/kubernetes/ssl/kube-scheduler.pem]
    fix: Run `rke cert rotate --service kube-scheduler` where cluster.yml is, or `rke up` to restore a file. If rke did not restart the container, run `docker restart kube-scheduler` here.
    identity: {kubeconfig: *scheduler}
    certificates:
      - {kubeconfig: *scheduler, usage: client, trustedBy: *ca}

  - name: etcd
    controlPlane: true
    foundBy: [&member /etc/kubernetes/ssl/kube-etcd-*.pem]
    fix: Run `rke cert rotate --service etcd` where cluster.yml is. If rke did not restart the container, run `docker restart etcd` on one node at a time.
    certificates:
      - {purpose: etcd-peer, file: *member, trustedBy: *ca}
