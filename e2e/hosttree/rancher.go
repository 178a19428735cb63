//go:build e2e

package hosttree

// rke1 names files in its kubeconfigs as its containers see them: without the prefix.
func (b *builder) rke1(prefix string) {
	const inContainer = "/etc/kubernetes/ssl/"
	ssl := prefix + inContainer
	b.life = 10 * year
	login := func(component, name string, s subject) {
		b.leaf(ssl+name+".pem", b.ca, s)
		b.kubeconfig(ssl+"kubecfg-"+name+".yaml", inContainer+"kube-ca.pem", files(inContainer+name+".pem"))
		b.logsIn(component)
	}
	b.trust(ssl+"kube-ca.pem", b.ca)
	login("kubelet", "kube-node", client("system:node", "system:nodes"))
	login("kube-proxy", "kube-proxy", client("system:kube-proxy"))
	b.selfServed(prefix + kubeletStore)
	b.calico("canal", "host-local", "canal")
	if !b.controlPlane {
		return
	}
	b.authority(ssl+"kube-ca.pem", b.ca)
	b.served(ssl + "kube-apiserver.pem")
	login(controllerManager, controllerManager, client("system:"+controllerManager))
	login(scheduler, scheduler, client("system:"+scheduler))
	b.leaf(ssl+"kube-etcd-192-0-2-10.pem", b.ca, peer("kube-etcd"))
	b.spare(ssl+"kube-service-account-token.pem", b.ca, peer("kube-service-account-token"))
	proxyCA := b.newAuthority(ssl+"kube-apiserver-requestheader-ca.pem", "kube-apiserver-requestheader-ca")
	b.leaf(ssl+"kube-apiserver-proxy-client.pem", proxyCA, client("kube-apiserver-proxy-client"))
	for _, name := range []string{"kube-apiserver-proxy-client", "kube-apiserver-requestheader-ca"} {
		b.kubeconfig(ssl+"kubecfg-"+name+".yaml", inContainer+"kube-ca.pem", files(inContainer+name+".pem"))
	}
}

func (b *builder) k3s() {
	b.rancher("k3s")
	b.network("/var/lib/rancher/k3s/agent/etc/cni/net.d/10-flannel.conflist", "flannel")
}

func (b *builder) rke2() {
	const pods, tls = "/var/lib/rancher/rke2/agent/pod-manifests", "/var/lib/rancher/rke2/server/tls/"
	b.rancher("rke2")
	b.calico("canal", "host-local", "canal")
	b.staticPod(pods, "kube-proxy", "--kubeconfig=/var/lib/rancher/rke2/agent/kubeproxy.kubeconfig")
	if b.controlPlane {
		b.staticPod(pods, "kube-apiserver",
			keyFlags("tls-cert-file", "tls-private-key-file", tls+"serving-kube-apiserver.crt"), "--client-ca-file="+tls+"client-ca.crt",
			keyFlags("kubelet-client-certificate", "kubelet-client-key", tls+"client-kube-apiserver.crt"),
			"--kubelet-certificate-authority="+tls+"server-ca.crt",
			keyFlags("proxy-client-cert-file", "proxy-client-key-file", tls+"client-auth-proxy.crt"),
			"--requestheader-client-ca-file="+tls+"request-header-ca.crt --requestheader-allowed-names=system:auth-proxy",
			keyFlags("etcd-certfile", "etcd-keyfile", tls+"etcd/client.crt"), "--etcd-cafile="+tls+"etcd/server-ca.crt")
	}
}

// rancher writes what k3s and RKE2 share. The CA of a kubeconfig signs no client.
func (b *builder) rancher(name string) {
	root := "/var/lib/rancher/" + name
	agent, tls, cred := root+"/agent/", root+"/server/tls/", root+"/server/cred/"
	b.chained = true
	login := func(component, kubeconfig, ca, cert string, s subject) {
		b.leaf(cert, b.clientCA, s)
		b.kubeconfig(kubeconfig, ca, files(cert))
		b.logsIn(component)
	}
	b.trust(agent+"client-ca.crt", b.clientCA)
	b.trust(agent+"server-ca.crt", b.ca)
	login("kubelet", agent+"kubelet.kubeconfig", agent+"server-ca.crt", agent+"client-kubelet.crt", kubelet())
	login("kube-proxy", agent+"kubeproxy.kubeconfig", agent+"server-ca.crt", agent+"client-kube-proxy.crt", client("system:kube-proxy"))
	b.leaf(agent+"serving-kubelet.crt", b.ca, server(node))
	b.leaf(agent+"client-"+name+"-controller.crt", b.clientCA, client("system:"+name+"-controller"))
	b.kubeconfig(agent+name+"controller.kubeconfig", agent+"server-ca.crt", files(agent+"client-"+name+"-controller.crt"))
	if !b.controlPlane {
		return
	}
	b.authority(tls+"client-ca.crt", b.clientCA)
	b.authority(tls+"server-ca.crt", b.ca)
	b.served(tls + "serving-kube-apiserver.crt")
	login(controllerManager, cred+"controller.kubeconfig", tls+"server-ca.crt", tls+"client-controller.crt", client("system:"+controllerManager))
	login(scheduler, cred+"scheduler.kubeconfig", tls+"server-ca.crt", tls+"client-scheduler.crt", client("system:"+scheduler))
	b.leaf(tls+"client-admin.crt", b.clientCA, client("system:admin", masters))
	b.kubeconfig(cred+"admin.kubeconfig", tls+"server-ca.crt", files(tls+"client-admin.crt"))
	b.leaf(tls+"client-kube-apiserver.crt", b.clientCA, client("system:apiserver", masters))
	b.kubeconfig(cred+"api-server.kubeconfig", tls+"server-ca.crt", files(tls+"client-kube-apiserver.crt"))
	b.leaf(tls+"client-auth-proxy.crt", b.newAuthority(tls+"request-header-ca.crt", name+"-request-header-ca"), client("system:auth-proxy"))
	etcdCA := b.newAuthority(tls+"etcd/server-ca.crt", "etcd-server-ca")
	b.leaf(tls+"etcd/client.crt", etcdCA, client("etcd-client"))
	b.leaf(tls+"etcd/server-client.crt", etcdCA, peer("etcd-server"))
	b.leaf(tls+"etcd/peer-server-client.crt", b.newAuthority(tls+"etcd/peer-ca.crt", "etcd-peer-ca"), peer("etcd-peer"))
	b.signingKey(tls + "service.key")
	b.signingKey(tls + "service.current.key")
	// The backup that "certificate rotate" makes.
	b.leftover(root+"/server/tls-1700000000/client-controller.crt", b.clientCA, client("system:"+controllerManager))
}
