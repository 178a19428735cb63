# What each kind of certificate is for, on any distribution, and which flags of a static pod say where it is
# and what verifies it. A certificate has no trustedBy on a host that does not run the verifying component.
- name: kubeconfig
  usage: client
  flags: {source: --kubeconfig, trustedBy: &client-ca kube-apiserver --client-ca-file}
- name: client
  usage: client
  flags: {trustedBy: *client-ca}
- name: kubelet-serving
  usage: server
  impact: &logs Clients that verify this kubelet refuse it, so logs, exec and metrics fail for its pods.
  flags: {trustedBy: kube-apiserver --kubelet-certificate-authority}
# This is for distributions that give every node the CA that signs the certificate.
- name: kubelet-serving-signed
  usage: server
  impact: *logs
- name: kubelet-client-ca
  impact: The kubelet refuses the API server, so logs and exec fail for its pods.
- name: apiserver-serving
  usage: server
  names: [kubernetes.default.svc]
  impact: &unverified Clients cannot verify this API server, and refuse to talk to it.
  flags:
    source: --tls-cert-file
    key: --tls-private-key-file
    trustedBy: kube-controller-manager --root-ca-file
    names: [--advertise-address, --service-cluster-ip-range]
    port: --secure-port
- name: apiserver-serving-by-name
  usage: server
  impact: *unverified
- name: server-ca
  impact: Clients cannot verify the API server, and refuse to talk to it.
- name: client-ca
  impact: Client certificates are refused, so kubelets and the control plane cannot log in.
  flags: {source: --client-ca-file}
# Kubelets verify it, with a file that need not be the API server's client CA.
- name: apiserver-kubelet-client
  usage: client
  impact: Kubelets refuse this API server, so logs, exec and port-forward fail.
  flags:
    source: kube-apiserver --kubelet-client-certificate
    key: kube-apiserver --kubelet-client-key
- name: front-proxy-client
  usage: client
  impact: &aggregated Aggregated APIs such as metrics refuse the API server, so autoscaling and namespace deletion stall.
  flags:
    source: --proxy-client-cert-file
    key: --proxy-client-key-file
    trustedBy: --requestheader-client-ca-file
    commonNames: --requestheader-allowed-names
- name: front-proxy-ca
  impact: *aggregated
  flags: {source: --requestheader-client-ca-file}
- name: apiserver-etcd-client
  usage: client
  impact: etcd refuses this API server, which then serves nothing.
  flags: {source: --etcd-certfile, key: --etcd-keyfile, trustedBy: etcd --trusted-ca-file}
- name: apiserver-etcd-ca
  impact: &no-etcd The API server cannot verify etcd, and then serves nothing.
  flags: {source: --etcd-cafile}
- name: etcd-serving
  usage: server
  impact: *no-etcd
  flags: {source: --cert-file, key: --key-file, trustedBy: kube-apiserver --etcd-cafile, names: [--advertise-client-urls]}
- name: etcd-client-ca
  impact: etcd refuses the API server, which then serves nothing.
  flags: {source: --trusted-ca-file}
- name: etcd-peer
  usage: peer
  impact: &quorum etcd members refuse each other, and the cluster may lose its quorum.
  flags: {source: --peer-cert-file, key: --peer-key-file, trustedBy: --peer-trusted-ca-file, names: [--initial-advertise-peer-urls]}
- name: etcd-peer-ca
  impact: *quorum
  flags: {source: --peer-trusted-ca-file}
