//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestExplain(t *testing.T) {
	t.Parallel()
	auditLog := filepath.Join(t.TempDir(), "audit.log")
	policy := writeFile(t, "policy.yaml", readFile(t, "../deploy/alerts/audit-policy.yaml")+"  - {level: Metadata, users: [audited]}\n")
	c := startCluster(t, lab.Options{APIServerFlags: []string{"--audit-log-path=" + auditLog, "--audit-policy-file=" + policy}})
	c.apply(t, cniCast)
	c.requireServed(t, c.Kubeconfig, clusterInformationPath)
	c.apply(t, "{apiVersion: crd.projectcalico.org/v1, kind: ClusterInformation, metadata: {name: default}}")

	t.Run("CNI loses a permission", c.explainMendsThePlugin)
	t.Run("a node's refusals", c.explainNodeRefusals)
	t.Run("an audit log", func(t *testing.T) { c.explainAuditLog(t, auditLog) })
	t.Run("a live component", c.explainComponent)
	t.Run("client CA dropped", c.explainDroppedCA)
}

// kubeletLog returns the real refusal of a GET, as journalctl shows a kubelet's.
func (c cluster) kubeletLog(t *testing.T, kubeconfig, path string) string {
	t.Helper()
	c.requireRefused(t, kubeconfig, path, "Forbidden")
	_, err := c.Kubectl(t.Context(), "", "--kubeconfig", kubeconfig, "get", "--raw", path)
	_, message, _ := strings.Cut(err.Error(), "(Forbidden): ")
	sandbox := `rpc error: code = Unknown desc = plugin type="calico" failed (add): ` + message
	return fmt.Sprintf("Dec 25 03:00:00 node-1 kubelet[812]: E1225 03:00:00.1 812 pod_workers.go:1] \"Error syncing pod\" err=%q\n",
		fmt.Sprintf("failed to %q with CreatePodSandboxError: %q", "CreatePodSandbox", sandbox))
}

func (c cluster) explain(t *testing.T, log string, args ...string) invocation {
	t.Helper()
	return runWith(t, log, append([]string{"explain", "--kubeconfig", c.Kubeconfig}, args...)...)
}

func requireSays(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, text)
		}
	}
}

func (c cluster) explainMendsThePlugin(t *testing.T) {
	c.apply(t, bindingOf("cni-nodes", "cni", "Group system:nodes"))
	defer c.kubectl(t, "delete", "clusterrolebinding", "cni-nodes")
	defer c.dropResource(t, "cni", "clusterinformations", "namespaces")()
	cause := want{reason: report.ReasonDenied, says: []string{"ClusterRole cni, bound by ClusterRoleBinding cni-nodes"}}
	plugin := c.userKubeconfig(t, "system:node", "system:nodes")
	paths := []string{clusterInformationPath + "/default", "/api/v1/namespaces/default"}
	log := strings.Repeat(c.kubeletLog(t, plugin, paths[0]), 3) + "Started kubelet.\n" + c.kubeletLog(t, plugin, paths[1])

	broken := outcomeOf(t, c.explain(t, log, "-o", "json"))
	broken.requireProblems(t, cause)
	broken.requireConsequences(t, cause, want{target: "get clusterinformations", says: cause.says}, want{target: "get namespaces", says: cause.says})
	broken.requireExit(t, 2)
	text := c.explain(t, log).stdout
	requireSays(t, text, "5 lines, 1 skipped", "(3 times; still refused)", "Assumed from its name: system:authenticated, system:nodes")
	saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(log, "\n", "\r\n"))
	must(t, err)
	if diff := cmp.Diff(text, c.explain(t, "", writeFile(t, "saved.log", saved)).stdout); diff != "" {
		t.Errorf("saved on Windows: %s", diff)
	}
	offline := runWith(t, log, "explain", "-")
	requireSays(t, offline.stdout, "(3 times; not known if still refused)", "no cluster to check", "Verdict: UNKNOWN")

	watch := "--config.file=" + writeFile(t, "config.yaml", c.explain(t, log, "-o", "config").stdout)
	c.check(t, watch).requireProblems(t, cause)

	a := authority{newDirectClient(t, c.Config())}
	views := func() (all [][]string) {
		for _, user := range []string{"system:node", "system:node:other"} {
			var lines []string
			for _, p := range a.powersOf(t, principalOf(user, "system:nodes")) {
				lines = append(lines, p.String())
			}
			all = append(all, sortedSet(lines))
		}
		return all
	}
	before, manifest := views(), c.explain(t, log, "-o", "yaml").stdout
	c.apply(t, manifest)
	defer c.kubectl(t, "delete", "-f", writeFile(t, "fix.yaml", manifest))
	for _, path := range paths {
		c.requireServed(t, plugin, path)
	}
	gained := views()
	for i := range gained {
		gained[i] = slices.DeleteFunc(gained[i], func(rule string) bool { return slices.Contains(before[i], rule) })
	}
	const information = "get crd.projectcalico.org clusterinformations default "
	granted := []string{information + "default", information + "kube-public", information + "kube-system", "get namespaces default default"}
	if diff := cmp.Diff([][]string{granted, {}}, gained); diff != "" {
		t.Errorf("granted: %s", diff)
	}
	mended := c.explain(t, log)
	requireSays(t, mended.stdout, "(3 times; no longer refused)", "Verdict: OK")
}

func (c cluster) explainNodeRefusals(t *testing.T) {
	c.kubectl(t, "delete", "clusterrolebinding", "rke1-nodes")
	node := c.userKubeconfig(t, "system:node:"+lab.NodeName, "system:nodes")
	secret := c.kubeletLog(t, node, "/api/v1/namespaces/default/secrets/db")
	pods := `pods is forbidden: User "system:node:node-1" cannot list resource "pods" in API group "" at the cluster scope`
	got := c.explain(t, secret+pods, "-o", "yaml")
	requireSays(t, got.stdout, "# WARNING: get secrets db in default is not granted to user system:node:node-1", "#   kind: User")
	requireSays(t, got.stderr, "escalate")
	if strings.Contains(got.stdout, "\nkind:") || strings.Contains(got.stdout, "kind: Group") || strings.Contains(got.stdout, "[pods]") {
		t.Errorf("grants too much:\n%s", got.stdout)
	}

	onNode := runWith(t, secret+pods, append([]string{"explain"}, c.copyHost(t).asWorker(t).flags()...)...)
	requireSays(t, onNode.stdout, "get secrets db in default (1 time; still refused)", "spec.nodeName=node-1 (1 time; no longer refused)")
}

func (c cluster) explainAuditLog(t *testing.T, path string) {
	const services = "/api/v1/services"
	user := c.userKubeconfig(t, "audited", "readers")
	c.requireRefused(t, user, services, "Forbidden")
	c.requireRefused(t, user, "/metrics", "Forbidden")
	c.apply(t, roleOf("readers", "list", "services")+bindingOf("readers", "readers", "Group readers"))
	c.requireServed(t, user, services)

	anonymous := `User "system:anonymous" cannot list resource "secrets" in API group "" at the cluster scope`
	got := c.explain(t, anonymous, "-o", "json", path, "-")
	outcomeOf(t, got).requireProblems(t, want{target: "get /metrics"}, want{target: "list secrets", reason: report.ReasonAnonymous})
	var document struct{ Log report.Log }
	must(t, json.Unmarshal([]byte(got.stdout), &document))
	if !slices.ContainsFunc(document.Log.Entries, func(e report.LogEntry) bool {
		return e.Target == "list services" && e.Status == report.OK && slices.Equal(e.Groups, []string{"readers"})
	}) {
		t.Errorf("the logged group was not used: %+v", document.Log)
	}
}

func (c cluster) explainComponent(t *testing.T) {
	defer c.dropResource(t, "system:kube-scheduler", "pods/binding")()
	defer c.forbidControllerManager(t)()
	flags := []string{"--component", "kube-controller-manager"}
	outcomeOf(t, c.explain(t, "", append(flags, "-o", "json")...)).requireProblems(t, want{says: []string{"extension-apiserver-authentication"}})
	c.apply(t, c.explain(t, "", append(flags, "-o", "yaml")...).stdout)
	c.requireServed(t, c.HostPath("/etc/kubernetes/controller-manager.conf"), "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")
	requireSays(t, c.explain(t, "", "--component", "typo").stderr, "Components with problems: kube-scheduler")
}

func (c cluster) explainDroppedCA(t *testing.T) {
	h, signer := c.copyHost(t).asWorker(t), pkitest.NewCA(t, "kube-csr-signer")
	leaf := signer.Issue(t, "system:node:"+lab.NodeName, pkitest.Groups("system:nodes"))
	h.write(t, hostKubeletPEM, slices.Concat(leaf.PEM(), leaf.KeyPEM(t)))
	clusterCA, ownNode := h.read(t, hostClusterCA), "/api/v1/nodes/"+lab.NodeName
	c.trustClients(t, clusterCA, signer.PEM())
	c.requireServed(t, h.kubeletKubeconfig(t), ownNode)
	eventually(t, "the CA is published", func() error {
		published := c.kubectl(t, "-n", "kube-system", "get", "configmap", "extension-apiserver-authentication", "-o", "jsonpath={.data.client-ca-file}")
		if !strings.Contains(published, string(signer.PEM())) {
			return fmt.Errorf("got %s", published)
		}
		return nil
	})
	before := writeFile(t, "before.json", c.snapshot(t))

	c.trustClients(t, clusterCA)
	c.requireRefused(t, h.kubeletKubeconfig(t), ownNode, "logged in")
	onNode := runWith(t, "", append([]string{"explain", c.API.LogPath}, h.flags()...)...)
	requireSays(t, onNode.stdout, "serial "+leaf.SerialNumber.String(), pki.KeyID(signer.SubjectKeyId), "still refused",
		`It is "system:node:node-1" in `+hostKubeletPEM, "answers 401", "Verdict: FAILING (1 problem")
	inCluster := c.explain(t, "", c.API.LogPath)
	requireSays(t, inCluster.stdout, `Its CA is "kube-csr-signer"`, "not among the client CAs", "--scope=node")
	c.diff(t, before).requireProblems(t, want{check: report.CheckTrust, target: "kube-csr-signer", status: report.Warning})

	c.trustClients(t, clusterCA, signer.PEM())
	c.requireServed(t, h.kubeletKubeconfig(t), ownNode)
	requireSays(t, runWith(t, "", append([]string{"explain", c.API.LogPath}, h.flags()...)...).stdout, "no longer refused")
}
