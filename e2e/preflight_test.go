//go:build e2e

package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestPreflight(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	t.Run("upgrades that took clusters down", c.harmfulUpgradesAreStopped)
	t.Run("a new image under an old role", c.newNeedIsStopped)
	t.Run("references", c.brokenReferencesAreStopped)
	t.Run("a caBundle", c.wrongBundleIsStopped)
	t.Run("everyone becomes an administrator", c.everyoneEscalates)
	t.Run("a caller who may not send reviews", c.callerIsReadOnly)
	t.Run("versions that cannot be foreseen", c.versionsAreRefused)
	t.Run("add-ons as their makers ship them", c.addonsPassPreflight)
	// These run the manual's commands as they are printed.
	t.Run("Helm's hooks", c.hooksAreAsHelmRunsThem)
	t.Run("Helm's values and lookups", c.safeUpgradeGatesWhatHelmApplies)
	t.Run("Kustomize", c.kustomizeRecipe)
	t.Run("Argo CD", c.argoRecipe)
	t.Run("another manager's label", c.labelsOfOthersSurvive)
	t.Run("random changes", c.preflightAgreesWithTheAuthorizer)
}

// preflight takes an empty old for none.
func (c cluster) preflight(t *testing.T, old, next string, args ...string) outcome {
	t.Helper()
	if old != "" {
		args = append(args, "--replaces="+writeFile(t, "old.yaml", old))
	}
	return outcomeOf(t, runWith(t, next, append([]string{"preflight", "-", "--output=json", "--kubeconfig", c.Kubeconfig}, args...)...))
}

// bothWays gives judge the answer with the cluster, in which old is installed, and without.
func (c cluster) bothWays(t *testing.T, old, next string, judge func(outcome), args ...string) {
	t.Helper()
	judge(c.preflight(t, old, next, args...))
	judge(c.preflight(t, old, next, append(args, "--offline", "--kubernetes.version="+c.Version)...))
}

const legacyCNI = `apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: calico-node}
rules:
  - {apiGroups: [""], resources: [namespaces, services], verbs: [get]}
  - {apiGroups: [crd.projectcalico.org], resources: [clusterinformations], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: calico-node}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: calico-node}
subjects:
  - {kind: User, name: someone}
  - {kind: Group, name: "system:nodes"}
`

func (c cluster) harmfulUpgradesAreStopped(t *testing.T) {
	defer c.installAddon(t, legacyCNI)()
	withoutNodes := strings.Replace(legacyCNI, "  - {kind: Group, name: \"system:nodes\"}\n", "", 1)
	lost := want{target: "ClusterRoleBinding calico-node", status: report.Warning, says: []string{
		"standard input:8:", "every node", "get namespaces, get clusterinformations", "keep among the subjects: group system:nodes",
	}}
	c.bothWays(t, legacyCNI, withoutNodes, func(got outcome) { got.requireProblems(t, lost); got.requireExit(t, 1) })

	known := oneComponentConfig(t, "legacy-cni", `{user: "system:node", groups: ["system:nodes"]}`, `[{apiGroups: [""], resources: [namespaces], verbs: [get]}]`)
	c.bothWays(t, legacyCNI, withoutNodes, func(got outcome) {
		got.requireProblems(t, want{component: "legacy-cni", status: report.Failing})
	}, known)
	c.bothWays(t, legacyCNI, withoutNodes, func(got outcome) { got.requireSilent(t) }, "--config.file", writeFile(t, "config.yaml", `accept: [{check: grant, target: "get *"}]`))

	renamed := strings.Replace(legacyCNI, "{name: calico-node}\nrules", "{name: calico}\nrules", 1)
	c.bothWays(t, legacyCNI, renamed, func(got outcome) {
		got.requireProblems(t, want{status: report.Failing, reason: report.ReasonRoleMissing, says: []string{"standard input:8:", "old.yaml:1", "If ClusterRole calico is meant", "get namespaces"}})
		got.requireExit(t, 2)
	})
}

func (c cluster) newNeedIsStopped(t *testing.T) {
	dns := func(version, more string) string {
		return clusterGrant("dns", "names", "dns", `[{apiGroups: [""], resources: [services, namespaces], verbs: [list, watch]}, `+more+`]`) +
			deployment("names", "dns", "dns", "image: coredns/coredns:"+version)
	}
	const endpoints = `{apiGroups: [""], resources: [endpoints], verbs: [list, watch]}`
	old, advised := dns("1.7.0", endpoints), ""
	defer c.installAddon(t, old)()
	c.bothWays(t, old, dns("1.11.1", endpoints), func(got outcome) {
		cause := want{component: "coredns", target: "ClusterRole dns", status: report.Failing, says: []string{"standard input:2:", "list endpointslices", "never becomes ready"}}
		got.requireProblems(t, cause)
		_, advised, _ = strings.Cut(got.root(t, cause).Fix.String(), "\n- ")
	})
	advised = strings.ReplaceAll(advised, "\n- ", ", ")
	c.bothWays(t, old, dns("1.11.1", endpoints+", "+advised), func(got outcome) { got.requireSilent(t) })
	c.bothWays(t, old, dns("1.11.1", advised), func(got outcome) {
		got.requireSilent(t)
		got.require(t, want{target: "list endpoints", status: report.OK, says: []string{"new image", "Only old pods"}})
	})
}

func (c cluster) brokenReferencesAreStopped(t *testing.T) {
	old := clusterGrant("tool", "tools", "tool", operatorRules) + deployment("tools", "tool", "tool", "image: example.org/tool:1")
	defer c.installAddon(t, old)()
	c.bothWays(t, old, strings.Replace(old, "kind: ServiceAccount, metadata: {name: tool,", "kind: ServiceAccount, metadata: {name: other,", 1), func(got outcome) {
		got.requireProblems(t, want{target: "serviceaccount/tools/tool", status: report.Failing, says: []string{"standard input:14:"}})
	})
	rebound := strings.NewReplacer("ClusterRole, metadata: {name: tool}", "ClusterRole, metadata: {name: tool-2}", "ClusterRole, name: tool}", "ClusterRole, name: tool-2}").Replace(old)
	c.bothWays(t, old, rebound, func(got outcome) {
		got.requireProblems(t, want{reason: report.ReasonImmutable, status: report.Failing})
	})
	c.bothWays(t, old, "{apiVersion: v1, kind: ConfigMap, metadata: {name: all-that-is-left}}", func(got outcome) { got.requireSilent(t) })
	moved := clusterGrant("tool", "tools", "tool-2", operatorRules) + deployment("tools", "tool", "tool-2", "image: example.org/tool:1")
	c.bothWays(t, old, moved, func(got outcome) {
		got.requireSilent(t)
		got.require(t, want{component: "service account tools/tool", status: report.OK, says: []string{"Only old pods"}})
	})
}

func (c cluster) wrongBundleIsStopped(t *testing.T) {
	unpinned(t)
	server, ca, other := startCalledServer(t, http.HandlerFunc(admitEverything)), pkitest.NewCA(t, "ca"), pkitest.NewCA(t, "ca")
	server.present(t, ca, calledNames())
	hook := func(annotations string, bundle []byte) string {
		return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: guard, annotations: {%s}},
  webhooks: [{name: guard.example.org, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://127.0.0.1:%d", caBundle: %s},
    rules: [{apiGroups: [example.org], apiVersions: [v1], resources: [things], operations: [CREATE]}]}]}`, annotations, server.port(), base64.StdEncoding.EncodeToString(bundle))
	}
	secret := func(issuer *pkitest.Cert) string {
		leaf := issuer.Issue(t, "server", calledNames())
		return fmt.Sprintf("\n---\n{apiVersion: v1, kind: Secret, metadata: {name: tls}, stringData: {tls.crt: %q, tls.key: %q}}", leaf.PEM(), leaf.KeyPEM(t))
	}
	old, distrusted := hook("", ca.PEM())+secret(ca), want{check: report.CheckWebhook, status: report.Failing, reason: report.ReasonUnknownAuthority}
	defer c.installAddon(t, old)()
	silent := func(got outcome) { got.requireSilent(t) }
	stopped := func(got outcome) {
		if got.requireProblems(t, distrusted); strings.Contains(got.String(), "PRIVATE") {
			t.Errorf("a Secret is printed:\n%s", got)
		}
	}
	c.bothWays(t, old, hook("", other.PEM()), stopped)
	c.bothWays(t, old, hook("", ca.PEM())+secret(other), stopped)
	c.bothWays(t, old, hook("", other.PEM(ca)), silent)
	c.bothWays(t, old, hook("", other.PEM())+secret(other), silent)
	c.bothWays(t, old, hook("cert-manager.io/inject-ca-from: a/b", other.PEM()), silent)
	stopped(c.preflight(t, "", hook("", other.PEM()))) // Only the handshake shows it.
}

func (c cluster) everyoneEscalates(t *testing.T) {
	before := writeFile(t, "before.json", c.snapshot(t))
	for _, group := range []string{"system:authenticated", "system:serviceaccounts"} {
		open := `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: open},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}, subjects: [{kind: Group, name: "` + group + `"}]}`
		exposed := want{status: report.Failing, reason: report.ReasonAllowed, says: []string{group}}
		c.preflight(t, "", open).requireProblems(t, exposed)
		uninstall := c.installAddon(t, open)
		c.check(t).requireProblems(t, exposed)
		c.diff(t, before).require(t, want{check: report.CheckGrant, status: report.Failing, reason: report.ReasonAllowed})
		uninstall()
	}
}

// userBinding gives a user the ClusterRole of the same name.
func userBinding(name string) string {
	return fmt.Sprintf(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: %[1]s}]}
`, name)
}

func (c cluster) callerIsReadOnly(t *testing.T) {
	c.apply(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader},
  rules: [{verbs: [get, list, watch], apiGroups: ["*"], resources: ["*"]}, {verbs: [get], nonResourceURLs: ["*"]}]}
`+userBinding("reader"))
	defer c.dropResource(t, "system:kube-scheduler", "pods/binding")()
	as := []string{"--kubeconfig", c.userKubeconfig(t, "reader")}
	refused := want{component: "exporter", status: report.Unknown, says: []string{"Reviews are refused", "subjectaccessreviews"}}
	got := runCheck(t, as...)
	got.requireProblems(t, refused, want{component: "kube-scheduler", status: report.Failing, says: []string{"unconfirmed", "pods/binding"}})
	if unknown := got.matching(want{check: report.CheckPermission, status: report.Unknown}); len(unknown) > 0 {
		t.Errorf("%d permissions are unknown", len(unknown))
	}
	outcomeOf(t, runWith(t, legacyCNI, append([]string{"preflight", "--output=json"}, as...)...)).requireSilent(t)
	c.paste(t, got.root(t, refused).Fix)
	runCheck(t, as...).requireProblems(t, want{component: "kube-scheduler"})
}

// addonsPassPreflight takes those that can be installed together. Package scenario takes each one alone.
func (c cluster) addonsPassPreflight(t *testing.T) {
	unpinned(t)
	old, next := makersManifest(t, "calico-3.25.2.yaml"), makersManifest(t, "calico-3.32.1.yaml")
	all := old
	for _, addon := range knownAddons() {
		if !strings.Contains(addon.file, "calico") && !strings.Contains(addon.file, "canal") {
			all += "\n---\n" + makersManifest(t, addon.file)
		}
	}
	c.preflight(t, "", all).requireSilent(t)
	c.preflight(t, "", all, "--offline").requireSilent(t)
	defer c.installAddon(t, all)()
	c.preflight(t, all, all).requireSilent(t)

	accounts := []string{"calico-node", "calico-kube-controllers"}
	var predictions []outcome
	c.bothWays(t, old, next, func(got outcome) { predictions = append(predictions, got) })
	had := map[string][]string{}
	for _, account := range accounts {
		had[account] = c.grantsOf(t, systemAccount(account))
	}
	_, err := c.Kubectl(t.Context(), old, "delete", "--wait=false", "-f", "-")
	must(t, err)
	defer c.installAddon(t, next)()
	for _, account := range accounts {
		c.requireLossesAre(t, account, had[account], predictions...)
	}
}
