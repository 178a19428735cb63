//go:build e2e

package hosttree

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"

func (b *builder) eks() {
	const ca = "/etc/kubernetes/pki/ca.crt"
	b.trust(ca, b.ca)
	b.plugin("/var/lib/kubelet/kubeconfig", ca, "aws", "eks", "get-token", "--cluster-name", "lab")
	b.rotated(kubeletStore, "server", b.ca)
	b.text("/etc/kubernetes/kubelet/config.json", `{"kind": "KubeletConfiguration", "serverTLSBootstrap": true}`)
	b.text("/etc/eks/kubelet/environment", "NODEADM_KUBELET_ARGS=--kubeconfig=/var/lib/kubelet/kubeconfig\n")
	b.network("/etc/cni/net.d/10-aws.conflist", "aws-cni")
}

func (b *builder) bottlerocket() {
	const ca = "/etc/kubernetes/pki/ca.crt"
	b.trust(ca, b.ca)
	b.plugin("/etc/kubernetes/kubelet/kubeconfig", ca, "/usr/bin/aws-iam-authenticator", "token", "-i", "lab")
	b.rotated(kubeletStore, "server", b.ca)
	b.network("/etc/cni/net.d/10-aws.conflist", "aws-cni")
}

func (b *builder) gke() {
	const ca = "/etc/srv/kubernetes/pki/ca-certificates.crt"
	b.trust(ca, b.ca)
	b.plugin("/var/lib/kubelet/kubeconfig", ca, "/home/kubernetes/bin/gke-exec-auth-plugin", "--cache-dir", kubeletStore)
	b.rotated(kubeletStore, "server", b.ca)
	b.text("/home/kubernetes/kubelet-config.yaml", "kind: KubeletConfiguration\nserverTLSBootstrap: true\n")
	b.network("/etc/cni/net.d/10-containerd-net.conflist", "ptp")
}

func (b *builder) aks() {
	const certs = "/etc/kubernetes/certs/"
	b.trust(certs+"ca.crt", b.ca)
	b.rotatingKubelet("/var/lib/kubelet/kubeconfig", certs+"ca.crt", kubeletStore, b.ca)
	b.spentBootstrap("/var/lib/kubelet/bootstrap-kubeconfig")
	serving := pkitest.SelfSigned(b.t, node, aged(20*year), pkitest.Names(node))
	b.file(certs+"kubeletserver.crt", serving.PEM())
	b.file(certs+"kubeletserver.key", serving.KeyPEM(b.t))
	b.tree.InUse[certs+"kubeletserver.crt"] = serving.Certificate
	b.text("/etc/kubernetes/azure.json", `{"cloud": "AzurePublicCloud"}`)
	b.network("/etc/cni/net.d/15-azure-swift-overlay.conflist", "azure-vnet")
}
