//go:build e2e

package hosttree

func (b *builder) talos() {
	b.text("/etc/os-release", "NAME=\"Talos\"\nID=talos\n")
	b.trust("/etc/kubernetes/pki/ca.crt", b.ca)
	b.rotatingKubelet("/etc/kubernetes/kubeconfig-kubelet", "", kubeletStore, b.ca)
	b.spentBootstrap("/etc/kubernetes/bootstrap-kubeconfig")
	b.selfServed(kubeletStore)
	b.network("/etc/cni/net.d/10-flannel.conflist", "flannel")
	if !b.controlPlane {
		return
	}
	const secrets, etcd = "/system/secrets/kubernetes/", "/system/secrets/etcd/"
	const apiServer = secrets + "kube-apiserver/"
	b.trust(apiServer+"ca.crt", b.ca)
	b.served(apiServer + "apiserver.crt")
	b.leaf(apiServer+"apiserver-kubelet-client.crt", b.ca, client("apiserver-kubelet-client", masters))
	aggregatorCA := newCA(b.t, "", b.unique(10*year))
	b.trust(apiServer+"aggregator-ca.crt", aggregatorCA)
	b.leaf(apiServer+"front-proxy-client.crt", aggregatorCA, client("front-proxy-client"))
	b.signingKey(apiServer+"service-account.key", apiServer+"service-account.pub")
	etcdCA := b.newAuthority(etcd+"ca.crt", "etcd")
	b.trust(apiServer+"etcd-client-ca.crt", etcdCA)
	b.leaf(apiServer+"etcd-client.crt", etcdCA, client("kube-apiserver"))
	b.leaf(etcd+"server.crt", etcdCA, peer(node))
	b.leaf(etcd+"peer.crt", etcdCA, peer(node))
	b.authority(secrets+controllerManager+"/ca.crt", b.ca)
	for _, component := range []string{controllerManager, scheduler} {
		b.embedded(secrets+component+"/kubeconfig", client("system:"+component, "system:"+component))
		b.logsIn(component)
	}
}
