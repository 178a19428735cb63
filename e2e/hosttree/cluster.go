//go:build e2e

package hosttree

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

// Cluster is a lab whose API server accepts the credentials of every tree.
type Cluster struct {
	lab *lab.Cluster
	// ca is the lab's own. It signs the server, and clients unless a
	// distribution keeps a CA for them.
	ca *keyPair
	// clientCA is that of k3s and RKE2; the signers are OpenShift's.
	clientCA, csrSignerSigner, csrSigner, controlPlaneSigner, toKubeletSigner *keyPair
	// serving is what the API server presents.
	serving *keyPair
	// tokens are by service account of kube-system.
	tokens map[string]string
}

// roles are what distributions and their network plugins add to a cluster.
const roles = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: calico-cni-plugin, namespace: kube-system}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: canal, namespace: kube-system}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: calico-cni-plugin}
rules:
  - {apiGroups: [""], resources: [pods, nodes, namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [crd.projectcalico.org], resources: [clusterinformations, ippools], verbs: [get, list]}
  - {apiGroups: [crd.projectcalico.org], resources: [ipamblocks, blockaffinities, ipamhandles], verbs: [get, list, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: canal}
rules:
  - {apiGroups: [""], resources: [pods, nodes, namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/status, nodes/status], verbs: [patch]}
  - {apiGroups: [crd.projectcalico.org], resources: [felixconfigurations, clusterinformations, ippools], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: proxy-clusterrole-kubeapiserver}
rules:
  - {apiGroups: [""], resources: [nodes/metrics, nodes/proxy, nodes/stats, nodes/log, nodes/spec], verbs: ["*"]}
`

// Prepare restarts the lab's API server with more client CAs, and with a
// serving certificate that has every distribution's names. It takes away
// kubeadm's grant to renew node certificates, which Grant gives where it is due.
func Prepare(t testing.TB, l *lab.Cluster) *Cluster {
	t.Helper()
	ca, err := tls.LoadX509KeyPair(l.HostPath("/etc/kubernetes/pki/ca.crt"), l.HostPath("/etc/kubernetes/pki/ca.key"))
	must(t, err)
	c := &Cluster{lab: l, ca: &keyPair{cert: ca.Leaf, key: ca.PrivateKey}, tokens: map[string]string{}}
	c.clientCA = newCA(t, "client-ca", 10*year)
	c.csrSignerSigner = newCA(t, "csr-signer-signer", 60*day)
	c.csrSigner = c.csrSignerSigner.sign(t, pkitest.NewCA(t, "csr-signer", pkitest.Life(-10*day, 20*day)))
	c.controlPlaneSigner = newCA(t, "kube-control-plane-signer", 60*day)
	c.toKubeletSigner = newCA(t, "kube-apiserver-to-kubelet-signer", year)
	// RKE1 also presents it to kubelets, as a client.
	c.serving = c.ca.issue(t, peer("kube-apiserver", "kubernetes", "kubernetes.default", "kubernetes.default.svc",
		"kubernetes.default.svc.cluster.local", "10.96.0.1"), pkitest.Life(-time.Hour, 300*day))

	flags := []string{}
	for flag, content := range map[string][]byte{
		"client-ca-file":       bundle(c.ca, c.clientCA, c.csrSignerSigner, c.csrSigner, c.controlPlaneSigner, c.toKubeletSigner),
		"tls-cert-file":        bundle(c.serving),
		"tls-private-key-file": c.serving.keyPEM(t),
	} {
		path := filepath.Join(l.Dir, flag+".pem")
		must(t, os.WriteFile(path, content, 0o600))
		flags = append(flags, "--"+flag+"="+path)
	}
	must(t, l.API.Restart(t.Context(), flags...))

	c.kubectl(t, roles, "create", "--validate=false", "-f", "-")
	c.kubectl(t, "", "delete", "clusterrolebinding", "kubeadm:node-autoapprove-certificate-rotation")
	for _, account := range []string{"calico-cni-plugin", "canal"} {
		c.tokens[account] = strings.TrimSpace(c.kubectl(t, "", "-n", "kube-system", "create", "token", account, "--duration=24h"))
	}
	return c
}

// grant binds a ClusterRole to a subject.
type grant struct{ role, kind, name string }

// Grant binds what a distribution binds, until the test ends. Grant one
// distribution at a time, or the bindings of one hide what another lacks.
func (c *Cluster) Grant(t testing.TB, distribution Distribution) {
	t.Helper()
	// The authorizer learns of bindings in order, so the last one speaks for all.
	marker := grant{"cluster-admin", "User", "granted:" + string(distribution)}
	var manifest strings.Builder
	for i, g := range append(slices.Clone(layoutOf(t, distribution).grants), marker) {
		fmt.Fprintf(&manifest, `---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hosttree-%d}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %q}
subjects: [{kind: %s, name: %q}]
`, i, g.role, g.kind, g.name)
	}
	c.kubectl(t, manifest.String(), "create", "--validate=false", "-f", "-")
	t.Cleanup(func() { c.kubectl(t, manifest.String(), "delete", "--wait=false", "-f", "-") })
	must(t, wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		_, err := c.lab.Kubectl(ctx, "", "get", "--raw=/api/v1/nodes", "--as="+marker.name)
		return err == nil, nil
	}))
}

// kubectl also works during clean-up, when the test's context has ended.
func (c *Cluster) kubectl(t testing.TB, stdin string, args ...string) string {
	t.Helper()
	output, err := c.lab.Kubectl(context.WithoutCancel(t.Context()), stdin, args...)
	must(t, err)
	return output
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
