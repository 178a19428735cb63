//go:build e2e

package hosttree

const (
	kubeletStore = "/var/lib/kubelet/pki"
	manifests    = "/etc/kubernetes/manifests"

	controllerManager = "kube-controller-manager"
	scheduler         = "kube-scheduler"
)

// kubeadm has no network plugin of its own. It gets Calico, the one with most to check.
func (b *builder) kubeadm() {
	const pki = "/etc/kubernetes/pki"
	b.kubeadmNode(pki)
	if !b.controlPlane {
		return
	}
	ca := b.newAuthority(pki+"/etcd/ca.crt", "etcd-ca")
	b.leaf(pki+"/etcd/server.crt", ca, peer(node))
	b.leaf(pki+"/etcd/peer.crt", ca, peer(node))
	b.leaf(pki+"/etcd/healthcheck-client.crt", ca, client("kube-etcd-healthcheck-client"))
	b.leaf(pki+"/apiserver-etcd-client.crt", ca, client("kube-apiserver-etcd-client"))
	b.staticPod(manifests, "etcd",
		keyFlags("cert-file", "key-file", pki+"/etcd/server.crt"), "--trusted-ca-file="+pki+"/etcd/ca.crt",
		keyFlags("peer-cert-file", "peer-key-file", pki+"/etcd/peer.crt"), "--peer-trusted-ca-file="+pki+"/etcd/ca.crt")
	b.kubeadmControlPlane(pki, pki+"/etcd/ca.crt", pki+"/apiserver-etcd-client.crt")
}

// kubespray runs etcd as a service, outside kubeadm.
func (b *builder) kubespray() {
	const pki, etcd = "/etc/kubernetes/ssl", "/etc/ssl/etcd/ssl"
	b.kubeadmNode(pki)
	b.link("/etc/kubernetes/pki", pki)
	if !b.controlPlane {
		b.staticPod(manifests, "nginx-proxy")
		return
	}
	b.kubeadmControlPlane(pki, etcd+"/ca.pem", etcd+"/node-"+node+".pem")
	b.life = 100 * year
	ca := b.authority(etcd+"/ca.pem", newCA(b.t, "etcd-ca", b.life))
	b.leaf(etcd+"/member-"+node+".pem", ca, peer("etcd-member-"+node))
	b.leaf(etcd+"/node-"+node+".pem", ca, peer("etcd-node-"+node))
	b.spare(etcd+"/admin-"+node+".pem", ca, peer("etcd-admin-"+node))
}

func (b *builder) kubeadmNode(pki string) {
	b.trust(pki+"/ca.crt", b.ca)
	b.rotatingKubelet("/etc/kubernetes/kubelet.conf", "", kubeletStore, b.ca)
	b.spentBootstrap("/etc/kubernetes/bootstrap-kubelet.conf")
	b.selfServed(kubeletStore)
	b.text("/var/lib/kubelet/config.yaml", "kind: KubeletConfiguration\nrotateCertificates: true\nauthentication: {x509: {clientCAFile: "+pki+"/ca.crt}}\n")
	b.calico("calico", "calico-ipam", "calico-cni-plugin")
}

func (b *builder) kubeadmControlPlane(pki, etcdCA, etcdClient string) {
	b.authority(pki+"/ca.crt", b.ca)
	b.served(pki + "/apiserver.crt")
	b.leftover(pki+"/apiserver.crt.old", b.ca, server("kube-apiserver"))
	b.leaf(pki+"/apiserver-kubelet-client.crt", b.ca, client("kube-apiserver-kubelet-client", "kubeadm:cluster-admins"))
	b.leaf(pki+"/front-proxy-client.crt", b.newAuthority(pki+"/front-proxy-ca.crt", "front-proxy-ca"), client("front-proxy-client"))
	b.signingKey(pki+"/sa.key", pki+"/sa.pub")
	b.embedded("/etc/kubernetes/admin.conf", client("kubernetes-admin", "kubeadm:cluster-admins"))
	b.embedded("/etc/kubernetes/super-admin.conf", client("kubernetes-super-admin", masters))
	for component, path := range map[string]string{
		controllerManager: "/etc/kubernetes/controller-manager.conf",
		scheduler:         "/etc/kubernetes/scheduler.conf",
	} {
		b.embedded(path, client("system:"+component))
		b.staticPod(manifests, component, "--kubeconfig="+path)
		b.logsIn(component)
	}
	b.staticPod(manifests, "kube-apiserver",
		keyFlags("tls-cert-file", "tls-private-key-file", pki+"/apiserver.crt"), "--client-ca-file="+pki+"/ca.crt",
		keyFlags("kubelet-client-certificate", "kubelet-client-key", pki+"/apiserver-kubelet-client.crt"),
		keyFlags("proxy-client-cert-file", "proxy-client-key-file", pki+"/front-proxy-client.crt"),
		"--requestheader-client-ca-file="+pki+"/front-proxy-ca.crt --requestheader-allowed-names=front-proxy-client",
		keyFlags("etcd-certfile", "etcd-keyfile", etcdClient), "--etcd-cafile="+etcdCA)
}
