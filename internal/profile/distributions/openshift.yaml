# CA bundles appear only under trustedBy, and their expiry is not checked. They hold monthly signers, each
# with a name of its own, which stay until they expire.
detect:
  - [/etc/kubernetes/kubelet-ca.crt]
  - [/etc/kubernetes/kubeconfig, /var/lib/kubelet/kubeconfig]
  - [/etc/kubernetes/manifests/kube-apiserver-pod.yaml]
bootstrap: /etc/kubernetes/kubeconfig
cni: [/etc/kubernetes/cni/net.d]
renewedBy: an OpenShift operator
reads:
  worker: [/etc/kubernetes/kubeconfig, /etc/kubernetes/kubelet-ca.crt, /var/lib/kubelet/kubeconfig, /var/lib/kubelet/pki/]
  controlPlane: [/etc/kubernetes/]
keys:
  - /etc/kubernetes/static-pod-resources/kube-controller-manager-certs/secrets/csr-signer/tls.key
  - /etc/kubernetes/static-pod-resources/kube-apiserver-certs/secrets/node-kubeconfigs/*
components:
  - name: kubelet
    foundBy: [&kubelet /var/lib/kubelet/kubeconfig, /var/lib/kubelet/pki/kubelet-client-current.pem]
    fix: >-
      Approve the node's pending requests in `oc get csr` with `oc adm certificate approve`. If there are none, move
      /var/lib/kubelet/kubeconfig and /var/lib/kubelet/pki away, run `systemctl restart kubelet`, and approve those that follow.
    identity: {kubeconfig: *kubelet}
    certificates:
      - purpose: client
        kubeconfig: *kubelet
        trustedBy: &client-ca {file: /etc/kubernetes/static-pod-resources/kube-apiserver-certs/configmaps/client-ca/ca-bundle.crt}
      - purpose: kubelet-serving
        file: &serving /var/lib/kubelet/pki/kubelet-server-current.pem
        key: *serving
        optional: true
        ignoreSelfSigned: true
        fix: Approve the node's pending request in `oc get csr`. If there is none, run `systemctl restart kubelet`.

  - name: kube-apiserver
    controlPlane: true
    revision: &apiserver /etc/kubernetes/manifests/kube-apiserver-pod.yaml
    foundBy: [*apiserver, /etc/kubernetes/static-pod-resources/kube-apiserver-certs/configmaps/client-ca/ca-bundle.crt]
    fix: &renew >-
      An OpenShift operator renews this certificate, so see `oc describe clusteroperator kube-apiserver`. To restart the pod with the
      current certificate, set a new spec.forceRedeploymentReason in `oc edit kubeapiserver cluster`.
    certificates:
      # The API server picks among these by the name that a client asks for.
      - purpose: apiserver-serving-by-name
        names: [kubernetes.default.svc]
        file: /etc/kubernetes/static-pod-resources/kube-apiserver-certs/secrets/service-network-serving-certkey/tls.crt
        key: /etc/kubernetes/static-pod-resources/kube-apiserver-certs/secrets/service-network-serving-certkey/tls.key
      - purpose: apiserver-serving-by-name
        file: /etc/kubernetes/static-pod-resources/kube-apiserver-certs/secrets/internal-loadbalancer-serving-certkey/tls.crt
        key: /etc/kubernetes/static-pod-resources/kube-apiserver-certs/secrets/internal-loadbalancer-serving-certkey/tls.key
        optional: true
      - purpose: apiserver-serving-by-name
        file: /etc/kubernetes/static-pod-resources/kube-apiserver-certs/secrets/external-loadbalancer-serving-certkey/tls.crt
        key: /etc/kubernetes/static-pod-resources/kube-apiserver-certs/secrets/external-loadbalancer-serving-certkey/tls.key
        optional: true
      - purpose: apiserver-serving-by-name
        file: /etc/kubernetes/static-pod-resources/kube-apiserver-certs/secrets/localhost-serving-cert-certkey/tls.crt
        key: /etc/kubernetes/static-pod-resources/kube-apiserver-certs/secrets/localhost-serving-cert-certkey/tls.key
        optional: true
      - purpose: front-proxy-client
        file: /etc/kubernetes/static-pod-resources/kube-apiserver-certs/secrets/aggregator-client/tls.crt
        key: /etc/kubernetes/static-pod-resources/kube-apiserver-certs/secrets/aggregator-client/tls.key
        trustedBy: {file: /etc/kubernetes/static-pod-resources/kube-apiserver-certs/configmaps/aggregator-client-ca/ca-bundle.crt}
      - purpose: apiserver-etcd-client
        file: /etc/kubernetes/static-pod-resources/kube-apiserver-pod-current/secrets/etcd-client/tls.crt
        key: /etc/kubernetes/static-pod-resources/kube-apiserver-pod-current/secrets/etcd-client/tls.key
      - purpose: apiserver-etcd-ca
        file: /etc/kubernetes/static-pod-resources/kube-apiserver-pod-current/configmaps/etcd-serving-ca/ca-bundle.crt

  - name: kube-apiserver-kubelet-client
    controlPlane: true
    foundBy: [*apiserver, &to-kubelet /etc/kubernetes/static-pod-resources/kube-apiserver-certs/secrets/kubelet-client/tls.crt]
    fix: *renew
    identity: {certificate: *to-kubelet}
    certificates:
      - purpose: apiserver-kubelet-client
        file: *to-kubelet
        key: /etc/kubernetes/static-pod-resources/kube-apiserver-certs/secrets/kubelet-client/tls.key
        trustedBy: {file: /etc/kubernetes/kubelet-ca.crt}

  # The kubeconfigs of these two name paths that exist only inside their pods,
  # so the subjects of their certificates are reviewed instead.
  - name: kube-controller-manager
    controlPlane: true
    foundBy: [/etc/kubernetes/manifests/kube-controller-manager-pod.yaml, &manager /etc/kubernetes/static-pod-resources/kube-controller-manager-certs/secrets/kube-controller-manager-client-cert-key/tls.crt]
    fix: >-
      An OpenShift operator renews this certificate, so see `oc describe clusteroperator kube-controller-manager`. To restart the pod with the
      current certificate, set a new spec.forceRedeploymentReason in `oc edit kubecontrollermanager cluster`.
    identity: {certificate: *manager}
    certificates:
      - purpose: client
        file: *manager
        key: /etc/kubernetes/static-pod-resources/kube-controller-manager-certs/secrets/kube-controller-manager-client-cert-key/tls.key
        trustedBy: *client-ca
      - impact: Certificate requests are not signed, so nodes cannot join or renew.
        file: /etc/kubernetes/static-pod-resources/kube-controller-manager-certs/secrets/csr-signer/tls.crt
        optional: true

  - name: kube-scheduler
    controlPlane: true
    foundBy: [/etc/kubernetes/manifests/kube-scheduler-pod.yaml, &scheduler /etc/kubernetes/static-pod-resources/kube-scheduler-certs/secrets/kube-scheduler-client-cert-key/tls.crt]
    fix: >-
      An OpenShift operator renews this certificate, so see `oc describe clusteroperator kube-scheduler`. To restart the pod with the
      current certificate, set a new spec.forceRedeploymentReason in `oc edit kubescheduler cluster`.
    identity: {certificate: *scheduler}
    certificates:
      - purpose: client
        file: *scheduler
        key: /etc/kubernetes/static-pod-resources/kube-scheduler-certs/secrets/kube-scheduler-client-cert-key/tls.key
        trustedBy: *client-ca

  - name: etcd
    controlPlane: true
    foundBy: [&peers /etc/kubernetes/static-pod-resources/etcd-certs/secrets/etcd-all-certs/etcd-peer-*.crt]
    fix: >-
      An OpenShift operator renews this certificate, so see `oc describe clusteroperator etcd`. To restart the pod with the
      current certificate, set a new spec.forceRedeploymentReason in `oc edit etcd cluster`.
    certificates:
      # Versions differ in where they keep the CAs of these.
      - {purpose: etcd-peer, file: *peers}
      - {purpose: etcd-serving, file: /etc/kubernetes/static-pod-resources/etcd-certs/secrets/etcd-all-certs/etcd-serving-*.crt}
