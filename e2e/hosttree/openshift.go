//go:build e2e

package hosttree

import "fmt"

const (
	podResources = "/etc/kubernetes/static-pod-resources/"
	// The revision in use sorts before the older one as text, and a newer one
	// has been written and not yet rolled out.
	oldRevision, revision, nextRevision = 9, 10, 11
)

func (b *builder) openShift() {
	b.life = 30 * day
	// Bundles of short-lived signers are not in InUse: no one signer in them must last.
	clientCAs := []*keyPair{b.csrSigner, b.csrSignerSigner, b.controlPlaneSigner, b.toKubeletSigner}
	b.text("/etc/os-release", "ID=\"rhcos\"\nVARIANT_ID=coreos\n")
	// Not a kubeconfig, though kubeadm's has the same name.
	b.text("/etc/kubernetes/kubelet.conf", "kind: KubeletConfiguration\napiVersion: kubelet.config.k8s.io/v1beta1\nrotateCertificates: true\nserverTLSBootstrap: true\n")
	b.file("/etc/kubernetes/kubelet-ca.crt", bundle(clientCAs...))
	b.rotatingKubelet("/var/lib/kubelet/kubeconfig", "", kubeletStore, b.csrSigner)
	b.rotated(kubeletStore, "server", b.csrSigner)
	b.spentBootstrap("/etc/kubernetes/kubeconfig")
	b.text("/etc/kubernetes/cni/net.d/00-multus.conf", `{"cniVersion": "0.3.1", "name": "multus-cni-network", "type": "multus-shim"}`)
	if !b.controlPlane {
		return
	}

	const apiServer = podResources + "kube-apiserver-certs"
	aggregatorCA := newCA(b.t, "aggregator-client-signer", 30*day)
	b.file(apiServer+"/configmaps/client-ca/ca-bundle.crt", bundle(clientCAs...))
	b.file(apiServer+"/configmaps/aggregator-client-ca/ca-bundle.crt", bundle(aggregatorCA))
	b.leaf(apiServer+"/secrets/aggregator-client/tls.crt", aggregatorCA, client("system:openshift-aggregator"))
	b.leaf(apiServer+"/secrets/kubelet-client/tls.crt", b.toKubeletSigner, client("system:kube-apiserver", "kube-master"))
	for _, name := range []string{"external-loadbalancer-serving", "internal-loadbalancer-serving", "service-network-serving", "localhost-serving-cert"} {
		b.served(apiServer + "/secrets/" + name + "-certkey/tls.crt")
	}

	const manager = podResources + controllerManager + "-certs"
	b.file(manager+"/configmaps/client-ca/ca-bundle.crt", bundle(clientCAs...))
	b.file(manager+"/configmaps/aggregator-client-ca/ca-bundle.crt", bundle(aggregatorCA))
	b.authority(manager+"/secrets/csr-signer/tls.crt", b.csrSigner)
	b.openShiftLogin(controllerManager, "controller-manager-kubeconfig")
	b.openShiftLogin(scheduler, "scheduler-kubeconfig")

	const etcd = podResources + "etcd-certs"
	b.life = 3 * year
	etcdCA := newCA(b.t, "etcd-signer", 5*year)
	b.trust(etcd+"/configmaps/etcd-serving-ca/ca-bundle.crt", etcdCA)
	b.trust(etcd+"/configmaps/etcd-peer-client-ca/ca-bundle.crt", etcdCA)
	b.leaf(etcd+"/secrets/etcd-all-certs/etcd-serving-"+node+".crt", etcdCA, peer("system:etcd-server:etcd-client"))
	b.leaf(etcd+"/secrets/etcd-all-certs/etcd-peer-"+node+".crt", etcdCA, peer("system:etcd-peer:etcd-client"))
	b.spare(etcd+"/secrets/etcd-all-certs/etcd-serving-metrics-"+node+".crt", newCA(b.t, "etcd-metric-signer", 5*year), peer("etcd-metric"))

	pod := b.revisions("kube-apiserver")
	b.leftover(revisionDir("kube-apiserver", oldRevision)+"/secrets/etcd-client/tls.crt", etcdCA, client("etcd"))
	b.leaf(pod+"/secrets/etcd-client/tls.crt", etcdCA, client("etcd"))
	b.trust(pod+"/configmaps/etcd-serving-ca/ca-bundle.crt", etcdCA)
	b.file(pod+"/configmaps/kubelet-serving-ca/ca-bundle.crt", bundle(b.csrSigner, b.csrSignerSigner))
	b.trust(pod+"/configmaps/kube-apiserver-server-ca/ca-bundle.crt", b.ca)
	b.signingKey(revisionDir(controllerManager, revision)+"/secrets/service-account-private-key/service-account.key",
		pod+"/configmaps/sa-token-signing-certs/service-account-001.pub")
}

// openShiftLogin writes a kubeconfig that names files as the pod sees them.
func (b *builder) openShiftLogin(component, configMap string) {
	const ca = "/configmaps/serviceaccount-ca/ca-bundle.crt"
	cert := "/secrets/" + component + "-client-cert-key/tls.crt"
	b.leaf(podResources+component+"-certs"+cert, b.controlPlaneSigner, client("system:"+component))
	b.trust(b.revisions(component)+ca, b.ca)
	b.leftover(revisionDir(component, oldRevision)+ca, b.ca, server("retired"))
	for _, n := range []int{oldRevision, revision} {
		b.kubeconfig(revisionDir(component, n)+"/configmaps/"+configMap+"/kubeconfig",
			"/etc/kubernetes/static-pod-resources"+ca, files("/etc/kubernetes/static-pod-certs"+cert))
	}
	b.logsIn(component)
}

func revisionDir(component string, n int) string {
	return fmt.Sprintf("%s%s-pod-%d", podResources, component, n)
}

// revisions writes a static pod's manifests, and returns the directory in use.
func (b *builder) revisions(component string) string {
	manifest := func(n int) string {
		return fmt.Sprintf(`{"kind": "Pod", "apiVersion": "v1",
"metadata": {"name": %[1]q, "namespace": "openshift-%[1]s", "labels": {"revision": "%[2]d"}},
"spec": {"hostNetwork": true,
 "volumes": [{"name": "resource-dir", "hostPath": {"path": %[3]q}}, {"name": "cert-dir", "hostPath": {"path": %[4]q}}],
 "containers": [{"name": %[1]q, "volumeMounts": [
  {"name": "resource-dir", "mountPath": "/etc/kubernetes/static-pod-resources"},
  {"name": "cert-dir", "mountPath": "/etc/kubernetes/static-pod-certs"}]}]}}`,
			component, n, revisionDir(component, n), podResources+component+"-certs")
	}
	for _, n := range []int{oldRevision, revision, nextRevision} {
		b.text(revisionDir(component, n)+"/"+component+"-pod.yaml", manifest(n))
	}
	b.text(manifests+"/"+component+"-pod.yaml", manifest(revision))
	return revisionDir(component, revision)
}
