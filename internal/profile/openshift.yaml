# What OpenShift's operators keep in the API for the control plane, as of 4.20.
# Where no impact is given, the loss of the object keeps its operator from rolling out a revision.
- name: kube-apiserver
  resource: kubeapiservers
  objects:
    - object: secret/openshift-kube-apiserver-operator/kube-control-plane-signer
      holds: keyPair
      impact: &unrenewed The certificates that it signs cannot be renewed.
    - object: secret/openshift-kube-apiserver-operator/kube-apiserver-to-kubelet-signer
      holds: keyPair
      impact: *unrenewed
    - object: secret/openshift-kube-apiserver-operator/aggregator-client-signer
      holds: keyPair
      impact: *unrenewed
    - object: secret/openshift-kube-apiserver-operator/loadbalancer-serving-signer
      holds: keyPair
      impact: *unrenewed
    - object: secret/openshift-kube-apiserver-operator/service-network-serving-signer
      holds: keyPair
      impact: *unrenewed
    - object: secret/openshift-kube-apiserver-operator/localhost-serving-signer
      holds: keyPair
      impact: *unrenewed
    - object: secret/openshift-kube-apiserver/external-loadbalancer-serving-certkey
      holds: keyPair
      trustedBy: configmap/openshift-kube-apiserver/kube-apiserver-server-ca
      usage: server
      impact: &unverified Clients cannot verify the API server, and refuse to talk to it.
    - object: secret/openshift-kube-apiserver/internal-loadbalancer-serving-certkey
      holds: keyPair
      trustedBy: configmap/openshift-kube-apiserver/kube-apiserver-server-ca
      usage: server
      impact: *unverified
    - object: secret/openshift-kube-apiserver/service-network-serving-certkey
      holds: keyPair
      trustedBy: configmap/openshift-kube-apiserver/kube-apiserver-server-ca
      usage: server
      impact: *unverified
    - object: secret/openshift-kube-apiserver/localhost-serving-cert-certkey
      holds: keyPair
      trustedBy: configmap/openshift-kube-apiserver/kube-apiserver-server-ca
      usage: server
      impact: *unverified
    - object: secret/openshift-kube-apiserver/kubelet-client
      holds: keyPair
      usage: client
      impact: &kubelets The API server cannot reach kubelets, so logs and exec fail.
    - object: secret/openshift-kube-apiserver/aggregator-client
      holds: keyPair
      trustedBy: configmap/openshift-kube-apiserver/aggregator-client-ca
      usage: client
      impact: &aggregated Aggregated APIs, OpenShift's own among them, refuse the API server.
    - object: secret/openshift-kube-apiserver/etcd-client
      holds: keyPair
      revisioned: true
      usage: client
      impact: &etcd The API server cannot reach etcd.
    - object: secret/openshift-kube-apiserver/bound-service-account-signing-key
      holds: tokenKey
      impact: &tokens Service account tokens cannot be signed or verified.
    - object: configmap/openshift-kube-apiserver/client-ca
      holds: bundle
      impact: &clients Client certificates are refused, so kubelets and the control plane cannot log in.
    - object: configmap/openshift-kube-apiserver-operator/kube-control-plane-signer-ca
      holds: bundle
      impact: *clients
    - object: configmap/openshift-kube-apiserver/kube-apiserver-server-ca
      holds: bundle
      impact: *unverified
    - object: configmap/openshift-config-managed/kube-apiserver-client-ca
      holds: bundle
      copyOf: configmap/openshift-kube-apiserver/client-ca
      impact: *clients
    - object: configmap/openshift-config-managed/kube-apiserver-aggregator-client-ca
      holds: bundle
      impact: *aggregated
    - object: configmap/openshift-kube-apiserver/aggregator-client-ca
      holds: bundle
      copyOf: configmap/openshift-config-managed/kube-apiserver-aggregator-client-ca
      impact: *aggregated
    - object: configmap/openshift-kube-apiserver/etcd-serving-ca
      holds: bundle
      revisioned: true
      impact: *etcd
    - object: configmap/openshift-kube-apiserver/kubelet-serving-ca
      holds: bundle
      revisioned: true
      copyOf: configmap/openshift-config-managed/csr-controller-ca
      impact: *kubelets
    - object: configmap/openshift-kube-apiserver/sa-token-signing-certs
      revisioned: true
      impact: *tokens
    - object: configmap/openshift-kube-apiserver/bound-sa-token-signing-certs
      revisioned: true
      impact: *tokens

- name: kube-controller-manager
  resource: kubecontrollermanagers
  objects:
    - object: secret/openshift-kube-controller-manager-operator/csr-signer-signer
      holds: keyPair
      impact: *unrenewed
    - object: secret/openshift-kube-controller-manager-operator/csr-signer
      holds: keyPair
      impact: &unsigned Certificate requests are not signed, so nodes cannot join or renew.
    # This copy lags by minutes, so that the client CAs know a new signer before it signs.
    - object: secret/openshift-kube-controller-manager/csr-signer
      holds: keyPair
      copyOf: secret/openshift-kube-controller-manager-operator/csr-signer
      trustedBy: configmap/openshift-kube-apiserver/client-ca
      via: configmap/openshift-config-managed/csr-controller-ca
      impact: *unsigned
    # This copy of the signer's certificate can be read without access to Secrets.
    - object: configmap/openshift-kube-controller-manager-operator/csr-signer-ca
      holds: bundle
      trustedBy: configmap/openshift-kube-apiserver/client-ca
      via: configmap/openshift-config-managed/csr-controller-ca
      impact: &nodes The API server stops trusting the kubelets' signer, so kubelets get 401.
    - object: configmap/openshift-kube-controller-manager-operator/csr-controller-signer-ca
      holds: bundle
      impact: *nodes
    - object: configmap/openshift-kube-controller-manager-operator/csr-controller-ca
      holds: bundle
      impact: *nodes
    - object: configmap/openshift-config-managed/csr-controller-ca
      holds: bundle
      copyOf: configmap/openshift-kube-controller-manager-operator/csr-controller-ca
      impact: *nodes
    - object: secret/openshift-config-managed/kube-controller-manager-client-cert-key
      holds: keyPair
      usage: client
      impact: &manager The controller-manager cannot log in, so every controller stops.
    - object: secret/openshift-kube-controller-manager/kube-controller-manager-client-cert-key
      holds: keyPair
      copyOf: secret/openshift-config-managed/kube-controller-manager-client-cert-key
      trustedBy: configmap/openshift-kube-apiserver/client-ca
      via: configmap/openshift-kube-apiserver-operator/kube-control-plane-signer-ca
      usage: client
      impact: *manager
    - object: secret/openshift-kube-controller-manager/service-account-private-key
      holds: tokenKey
      revisioned: true
      impact: *tokens
    - object: configmap/openshift-kube-controller-manager/client-ca
      holds: bundle
      copyOf: configmap/openshift-config-managed/kube-apiserver-client-ca
    - object: configmap/openshift-kube-controller-manager/serviceaccount-ca
      holds: bundle
      revisioned: true
      impact: &pods Pods cannot verify the API server.
    - object: configmap/openshift-kube-controller-manager/controller-manager-kubeconfig
      revisioned: true
      impact: *manager

- name: kube-scheduler
  resource: kubeschedulers
  objects:
    - object: secret/openshift-config-managed/kube-scheduler-client-cert-key
      holds: keyPair
      usage: client
      impact: &scheduler The scheduler cannot log in, so new pods stay pending.
    - object: secret/openshift-kube-scheduler/kube-scheduler-client-cert-key
      holds: keyPair
      copyOf: secret/openshift-config-managed/kube-scheduler-client-cert-key
      trustedBy: configmap/openshift-kube-apiserver/client-ca
      via: configmap/openshift-kube-apiserver-operator/kube-control-plane-signer-ca
      usage: client
      impact: *scheduler

- name: etcd
  resource: etcds
