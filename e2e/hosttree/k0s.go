//go:build e2e

package hosttree

// k0s runs no kubelet on a controller.
func (b *builder) k0s() {
	const root = "/var/lib/k0s/"
	const pki = root + "pki/"
	if !b.controlPlane {
		b.rotatingKubelet(root+"kubelet.conf", "", root+"kubelet/pki", b.ca)
		b.rotated(root+"kubelet/pki", "server", b.ca)
		b.spentBootstrap(root + "kubelet-bootstrap.conf")
		b.network("/etc/cni/net.d/10-kuberouter.conflist", "bridge")
		return
	}
	b.authority(pki+"ca.crt", b.ca)
	b.served(pki + "server.crt")
	b.leaf(pki+"apiserver-kubelet-client.crt", b.ca, client("apiserver-kubelet-client", masters))
	b.leaf(pki+"front-proxy-client.crt", b.newAuthority(pki+"front-proxy-ca.crt", "kubernetes-front-proxy-ca"), client("front-proxy-client"))
	etcdCA := b.newAuthority(pki+"etcd/ca.crt", "etcd-ca")
	b.leaf(pki+"etcd/server.crt", etcdCA, peer("etcd-server"))
	b.leaf(pki+"etcd/peer.crt", etcdCA, peer(node))
	b.leaf(pki+"apiserver-etcd-client.crt", etcdCA, client("apiserver-etcd-client"))
	b.signingKey(pki+"sa.key", pki+"sa.pub")
	// Each certificate is both in a file and in the kubeconfig that is used.
	for name, s := range map[string]subject{
		"admin":     client("admin", masters),
		"ccm":       client("system:"+controllerManager, "system:"+controllerManager),
		"scheduler": client("system:"+scheduler, "system:"+scheduler),
	} {
		b.use(pki+name+".conf", b.ca, s, func(p *keyPair) {
			b.pair(pki+name+".crt", p, b.ca)
			b.kubeconfig(pki+name+".conf", "", b.inline(p))
		})
	}
	b.logsIn(controllerManager)
	b.logsIn(scheduler)
}
