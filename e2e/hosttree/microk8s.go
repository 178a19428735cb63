//go:build e2e

package hosttree

// microK8s keeps its files under a link to the snap's revision.
func (b *builder) microK8s() {
	const root = "/var/snap/microk8s/current/"
	const certs, credentials = root + "certs/", root + "credentials/"
	b.text("/var/snap/microk8s/8000/args/kubelet", "--kubeconfig=${SNAP_DATA}/credentials/kubelet.config\n")
	b.link("/var/snap/microk8s/current", "8000")
	b.network(root+"args/cni-network/10-flannel.conflist", "flannel")
	logIn := func(component, file string, s subject) {
		b.embedded(credentials+file+".config", s)
		b.logsIn(component)
	}
	logIn("kubelet", "kubelet", client("system:node:"+node, "system:nodes"))
	logIn("kube-proxy", "proxy", client("system:kube-proxy"))
	if !b.controlPlane {
		b.text(root+"var/lock/clustered.lock", "")
		b.leftover(certs+"server.crt", b.ca, client("127.0.0.1"))
		return
	}
	b.authority(certs+"ca.crt", b.ca)
	b.served(certs + "server.crt")
	b.leaf(certs+"apiserver-kubelet-client.crt", b.ca, client("kube-apiserver-kubelet-client", masters))
	b.leaf(certs+"front-proxy-client.crt", b.newAuthority(certs+"front-proxy-ca.crt", "front-proxy-ca"), client("front-proxy-client"))
	logIn(controllerManager, "controller", client("system:"+controllerManager))
	logIn(scheduler, "scheduler", client("system:"+scheduler))
	b.embedded(credentials+"client.config", client("admin", masters))
}
