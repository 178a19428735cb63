//go:build e2e

package hosttree

import (
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// builder has the habits that distributions share.
type builder struct {
	*Cluster
	t            testing.TB
	tree         *Tree
	controlPlane bool
	// life is that of the leaves written from now on.
	life time.Duration
	// chained makes a leaf's file include its CA.
	chained bool
	issued  int
}

func (b *builder) place(path string) string {
	path = filepath.Join(b.tree.Root, path)
	must(b.t, os.MkdirAll(filepath.Dir(path), 0o755))
	return path
}

func (b *builder) file(path string, content []byte) {
	must(b.t, os.WriteFile(b.place(path), content, 0o600))
}

func (b *builder) text(path, content string) { b.file(path, []byte(content)) }

func (b *builder) link(path, target string) { must(b.t, os.Symlink(target, b.place(path))) }

// keyOf names the key that lies beside a certificate.
func keyOf(path string) string {
	if name, ok := strings.CutSuffix(path, ".pem"); ok {
		return name + "-key.pem"
	}
	return strings.TrimSuffix(path, ".crt") + ".key"
}

// trust writes a file of CAs.
func (b *builder) trust(path string, cas ...*keyPair) {
	b.file(path, bundle(cas...))
	b.tree.InUse[path] = cas[0].cert
}

// unique lengthens a life by a little. No two certificates then end in the
// same second, so that a gauge's value tells which one it is about.
func (b *builder) unique(life time.Duration) time.Duration {
	b.issued++
	return life + time.Duration(b.issued)*time.Minute
}

// authority writes a CA with its key.
func (b *builder) authority(path string, ca *keyPair) *keyPair {
	b.trust(path, ca)
	b.file(keyOf(path), ca.keyPEM(b.t))
	return ca
}

func (b *builder) newAuthority(path, name string) *keyPair {
	return b.authority(path, newCA(b.t, name, b.unique(10*year)))
}

// signingKey writes a key for service account tokens, and its public half to each of public.
func (b *builder) signingKey(path string, public ...string) {
	pair := newCA(b.t, "tokens", year)
	b.file(path, pair.keyPEM(b.t))
	for _, path := range public {
		b.file(path, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: pair.cert.RawSubjectPublicKeyInfo}))
	}
}

// use issues a leaf on which the node depends.
func (b *builder) use(path string, issuer *keyPair, s subject, write func(*keyPair)) {
	pair := issuer.issue(b.t, s, aged(b.unique(b.life)))
	b.tree.InUse[path], b.tree.leaves[path] = pair.cert, leaf{subject: s, issuer: issuer, write: write}
	write(pair)
}

func (b *builder) pair(path string, pair, issuer *keyPair) {
	content := bundle(pair)
	if b.chained {
		content = bundle(pair, issuer)
	}
	b.file(path, content)
	b.file(keyOf(path), pair.keyPEM(b.t))
}

// leaf writes a certificate with its key.
func (b *builder) leaf(path string, issuer *keyPair, s subject) {
	b.use(path, issuer, s, func(p *keyPair) { b.pair(path, p, issuer) })
}

// spare writes a valid certificate that the node can do without.
func (b *builder) spare(path string, issuer *keyPair, s subject) {
	b.pair(path, issuer.issue(b.t, s, aged(b.life)), issuer)
}

// served writes the certificate that the lab's API server presents.
func (b *builder) served(path string) {
	b.pair(path, b.serving, b.ca)
	b.tree.InUse[path] = b.serving.cert
}

// leftover writes an expired certificate and its key into one file.
func (b *builder) leftover(path string, issuer *keyPair, s subject) {
	old := issuer.issue(b.t, s, ended())
	b.file(path, slices.Concat(bundle(old), old.keyPEM(b.t)))
	b.tree.Leftovers[path] = old.cert
}

// rotated writes a kubelet's store for "client" or "server", and returns the
// path of its link, which is absolute.
func (b *builder) rotated(dir, kind string, issuer *keyPair) string {
	s := kubelet()
	if kind == "server" {
		s = server(s.name)
	}
	dated := func(age time.Duration) string {
		return fmt.Sprintf("%s/kubelet-%s-%s.pem", dir, kind, time.Now().Add(-age).Format("2006-01-02-15-04-05"))
	}
	current, target := dir+"/kubelet-"+kind+"-current.pem", dated(b.life/3)
	b.leftover(dated(b.life), issuer, s)
	b.use(current, issuer, s, func(p *keyPair) { b.file(target, slices.Concat(bundle(p), p.keyPEM(b.t))) })
	b.link(current, target)
	return current
}

// selfServed writes the serving certificate that a kubelet makes once and
// never renews. It has expired, as on any node more than a year old.
func (b *builder) selfServed(dir string) {
	ca := newCA(b.t, node+"-ca@1700000000", year)
	pair := ca.issue(b.t, server(node+"@1700000000"), ended())
	b.file(dir+"/kubelet.crt", bundle(pair, ca))
	b.file(dir+"/kubelet.key", pair.keyPEM(b.t))
}

// kubeconfig points at the lab. With no caFile, it embeds the CA.
func (b *builder) kubeconfig(path, caFile string, auth clientcmdapi.AuthInfo) {
	cluster := &clientcmdapi.Cluster{Server: b.lab.API.URL, CertificateAuthority: caFile}
	if caFile == "" {
		cluster.CertificateAuthorityData = bundle(b.ca)
	}
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"local": cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"user": &auth},
		Contexts:       map[string]*clientcmdapi.Context{"default": {Cluster: "local", AuthInfo: "user"}},
		CurrentContext: "default",
	})
	must(b.t, err)
	b.file(path, content)
}

func (b *builder) logsIn(component string) { b.tree.Logins = append(b.tree.Logins, component) }

func files(cert string) clientcmdapi.AuthInfo {
	return clientcmdapi.AuthInfo{ClientCertificate: cert, ClientKey: keyOf(cert)}
}

func (b *builder) inline(p *keyPair) clientcmdapi.AuthInfo {
	return clientcmdapi.AuthInfo{ClientCertificateData: bundle(p), ClientKeyData: p.keyPEM(b.t)}
}

// embedded writes a kubeconfig that holds its certificate.
func (b *builder) embedded(path string, s subject) {
	b.use(path, b.ca, s, func(p *keyPair) { b.kubeconfig(path, "", b.inline(p)) })
}

// rotatingKubelet writes a kubelet's kubeconfig and the store that it names.
func (b *builder) rotatingKubelet(path, caFile, store string, issuer *keyPair) {
	current := b.rotated(store, "client", issuer)
	b.kubeconfig(path, caFile, clientcmdapi.AuthInfo{ClientCertificate: current, ClientKey: current})
	b.logsIn("kubelet")
}

// spentBootstrap writes a kubeconfig whose token the cluster has forgotten.
func (b *builder) spentBootstrap(path string) {
	b.kubeconfig(path, "", clientcmdapi.AuthInfo{Token: "abcdef.0123456789abcdef"})
}

// plugin writes a kubelet's kubeconfig that runs a command.
func (b *builder) plugin(path, caFile, command string, args ...string) {
	b.kubeconfig(path, caFile, clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1beta1", Command: command, Args: args,
	}})
	b.tree.Plugins = append(b.tree.Plugins, "kubelet")
}

// network writes a CNI config whose plugin needs no kubeconfig.
func (b *builder) network(path, plugin string) {
	b.text(path, fmt.Sprintf(`{"name": "pods", "cniVersion": "0.3.1", "plugins": [{"type": %q}, {"type": "portmap"}]}`, plugin))
}

// calico writes the CNI config of Calico or Canal, and the kubeconfig that it names.
func (b *builder) calico(name, ipam, account string) {
	const dir = "/etc/cni/net.d/"
	b.text(dir+"10-"+name+".conflist", fmt.Sprintf(`{"name": "k8s-pod-network", "cniVersion": "0.3.1", "plugins": [
  {"type": "calico", "datastore_type": "kubernetes", "nodename": %q, "ipam": {"type": %q},
   "policy": {"type": "k8s"}, "kubernetes": {"kubeconfig": %q}},
  {"type": "portmap", "snat": true}]}`, node, ipam, dir+"calico-kubeconfig"))
	b.kubeconfig(dir+"calico-kubeconfig", "", clientcmdapi.AuthInfo{Token: b.tokens[account]})
	b.logsIn("calico-cni")
}

// staticPod writes a manifest. Each of flags may hold several, apart by spaces.
func (b *builder) staticPod(dir, name string, flags ...string) {
	if name == "kube-apiserver" {
		_, port, _ := strings.Cut(b.lab.API.Address, ":")
		flags = append(flags, "--secure-port="+port)
	}
	manifest, err := runtime.Encode(json.NewSerializerWithOptions(json.DefaultMetaFactory, nil, nil, json.SerializerOptions{Yaml: true}), &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem, Labels: map[string]string{"component": name}},
		Spec: corev1.PodSpec{HostNetwork: true, Containers: []corev1.Container{{
			Name: name, Image: name, Command: append([]string{name}, strings.Fields(strings.Join(flags, " "))...),
		}}},
	})
	must(b.t, err)
	b.file(dir+"/"+name+".yaml", manifest)
}

// keyFlags returns the two flags that name a certificate and its key.
func keyFlags(certFlag, keyFlag, cert string) string {
	return fmt.Sprintf("--%s=%s --%s=%s", certFlag, cert, keyFlag, keyOf(cert))
}
