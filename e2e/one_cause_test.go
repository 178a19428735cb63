//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// TestOneCauseIsOneProblem breaks grants, credentials and objects. Each scenario repairs what the next needs.
func TestOneCauseIsOneProblem(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	t.Run("the controller-manager is forbidden briefly", c.controllerManagerIsForbiddenBriefly)
	t.Run("the scheduler's binding is deleted", c.schedulerBindingIsDeleted)
	t.Run("a grant for one node", c.grantForOneNode)
	t.Run("a certificate is reissued without its group", c.certificateLosesItsGroup)
	t.Run("a dropped CA had signed two credentials", c.droppedCAHadSignedTwo)
	t.Run("a CA ends beside a newer, unrelated one", c.caEndsBesideAStranger)
	t.Run("credentials", c.componentsOwnCredentials)
	t.Run("events and OpenShift", c.eventsAndOpenShift)
}

func (c cluster) schedulerBindingIsDeleted(t *testing.T) {
	scheduler := c.HostPath("/etc/kubernetes/scheduler.conf")
	c.kubectl(t, "delete", "clusterrolebinding", "system:kube-scheduler")
	c.requireRefused(t, scheduler, "/api/v1/pods", "Forbidden")

	cause := want{component: "kube-scheduler", target: "ClusterRoleBinding system:kube-scheduler", status: report.Failing, reason: report.ReasonDenied, says: []string{"is gone", "Pending"}}
	got := c.check(t)
	got.requireProblems(t, cause)
	if n := len(got.consequencesOf(got.root(t, cause))); n < 10 {
		t.Errorf("want each denial to keep its result, got %d", n)
	}
	text := run(t, "check", "--kubeconfig", c.Kubeconfig).stdout
	if lines := strings.Count(text, "\n"); lines > 30 || !strings.HasPrefix(text, "Checked cluster "+c.API.URL) || strings.Contains(text, "SKIPPED") {
		t.Errorf("want at most 30 lines that lead with the cluster and list nothing skipped, got %d:\n%s", lines, text)
	}
	if verbose := run(t, "check", "-v", "--kubeconfig", c.Kubeconfig).stdout; !strings.Contains(verbose, "SKIPPED") || strings.Contains(verbose, "(-v lists all)") {
		t.Errorf("want -v to list the rest, got:\n%s", verbose)
	}
	accepted := "--config.file=" + writeFile(t, "config.yaml", "accept: [{component: kube-scheduler, check: permission, target: '* *', reason: denied}]")
	c.check(t, accepted).requireSilent(t)

	c.mend(t, got, cause)
	c.requireServed(t, scheduler, "/api/v1/pods")
}

func (c cluster) grantForOneNode(t *testing.T) {
	config := "--config.file=" + writeFile(t, "config.yaml", `components: [{name: kubelet, rules: [{apiGroups: [""], resources: [namespaces], verbs: [list]}]}]`)
	denied := want{component: "kubelet", target: "list namespaces"}
	c.check(t, config, withoutLeaders(t)).requireProblems(t, want{target: denied.target, says: []string{"Caution: This grants to every node", "name: system:nodes"}})

	h := c.copyHost(t).asWorker(t)
	got := h.check(t, config)
	c.paste(t, got.root(t, denied).Fix)
	defer c.revokePasted(t)
	c.requireServed(t, h.kubeletKubeconfig(t), "/api/v1/namespaces")
	c.requireRefused(t, c.userKubeconfig(t, "system:node:other", "system:nodes"), "/api/v1/namespaces", "Forbidden")
}

const toKubelets = "/etc/kubernetes/pki/apiserver-kubelet-client"

// issueToKubelets replaces the certificate with which the API server calls kubelets.
func (h host) issueToKubelets(t *testing.T, ca *pkitest.Cert, options ...pkitest.Option) {
	t.Helper()
	leaf := ca.Issue(t, "kube-apiserver-kubelet-client", options...)
	h.write(t, toKubelets+".crt", leaf.PEM())
	h.write(t, toKubelets+".key", leaf.KeyPEM(t))
}

func (c cluster) certificateLosesItsGroup(t *testing.T) {
	h, ca := c.copyHost(t), pkitest.NewCA(t, "second")
	// The signer takes no bundle.
	const manifest, flag, signer = "/etc/kubernetes/manifests/kube-controller-manager.yaml", "--cluster-signing-cert-file=", "/etc/kubernetes/pki/signer.crt"
	h.write(t, signer, h.read(t, hostClusterCA))
	h.write(t, manifest, []byte(strings.Replace(string(h.read(t, manifest)), flag+hostClusterCA, flag+signer, 1)))
	h.write(t, hostClusterCA, slices.Concat(h.read(t, hostClusterCA), ca.PEM()))

	h.issueToKubelets(t, ca)
	if c.Minor() < 36 { // Newer kubeadm issues it so, and binds its user.
		bare := want{component: "kube-apiserver-kubelet-client", target: "kubeadm:apiserver-kubelet-client", status: report.Failing}
		got := h.check(t)
		got.requireProblems(t, bare)
		c.paste(t, got.root(t, bare).Fix)
		got.requireMended(t, got.root(t, bare), func() outcome { return h.check(t) })
	}
	c.kubectl(t, "delete", "clusterrolebinding", "kubeadm:apiserver-kubelet-client")
	defer func() {
		if c.Minor() >= 36 {
			c.kubectl(t, "create", "clusterrolebinding", "kubeadm:apiserver-kubelet-client", "--clusterrole=system:kubelet-api-admin", "--user=kube-apiserver-kubelet-client")
		}
	}()

	h.issueToKubelets(t, ca, pkitest.Groups("others"))
	cause := want{component: "kube-apiserver-kubelet-client", status: report.Failing, reason: report.ReasonWrongIdentity, says: []string{toKubelets + ".crt", "system:masters"}}
	got := h.check(t)
	got.requireProblems(t, cause)
	h.issueToKubelets(t, ca, pkitest.Groups("system:masters"))
	got.requireMended(t, got.root(t, cause), func() outcome { return h.check(t) })
}

func (c cluster) droppedCAHadSignedTwo(t *testing.T) {
	h, old := c.copyHost(t), pkitest.NewCA(t, "former-ca")
	kubelet := old.Issue(t, "system:node:"+lab.NodeName, pkitest.Groups("system:nodes"))
	h.write(t, hostKubeletPEM, slices.Concat(kubelet.PEM(), kubelet.KeyPEM(t)))
	h.issueToKubelets(t, old, pkitest.Groups("system:masters"))
	c.requireRefused(t, h.kubeletKubeconfig(t), "/api", "logged in")

	cause := want{reason: report.ReasonUnknownAuthority, says: []string{
		`"former-ca"`, hostKubeletPEM, toKubelets + ".crt", "apiserver-kubelet-client", "system:node:",
	}}
	got := h.check(t)
	got.requireProblems(t, cause)

	// Renewing one credential leaves the other's problem in plain sight.
	half := c.copyHost(t)
	half.write(t, hostKubeletPEM, h.read(t, hostKubeletPEM))
	half.check(t).requireProblems(t, want{component: "kubelet", reason: report.ReasonUnknownAuthority})

	current := h.read(t, hostClusterCA)
	defer c.trustClients(t, current)
	c.trustClients(t, current, old.PEM())
	h.write(t, hostClusterCA, slices.Concat(current, old.PEM()))
	c.requireServed(t, h.kubeletKubeconfig(t), "/api")
	got.requireMended(t, got.root(t, cause), func() outcome { return h.check(t) })
}

func (c cluster) caEndsBesideAStranger(t *testing.T) {
	config := "components:\n"
	for ending, newer := range map[string]string{"payments-ca": "office-sso", "billing-ca": "billing-ca-2"} {
		bundle := pkitest.NewCA(t, ending, pkitest.Life(-5*pkitest.Year, 5*pkitest.Day)).PEM(pkitest.NewCA(t, newer))
		config += fmt.Sprintf("  - {name: %s, certificates: [{file: %q}]}\n", ending, writeFile(t, "ca.pem", string(bundle)))
	}
	c.checkWithoutStock(t, "--config.file", writeFile(t, "config.yaml", config)).
		requireProblems(t, want{component: "payments-ca", status: report.Failing, reason: report.ReasonExpiring, says: []string{"payments-ca"}})
}
