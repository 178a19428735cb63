//go:build e2e && upgrade

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// These need versions that are built from source, so make test leaves them out.

// recorded returns the patch of a minor that the stock policy was recorded from, or else the newest.
func recorded(t *testing.T, minor string) string {
	t.Helper()
	versions := strings.Fields(readFile(t, "../tools/stockgen/versions"))
	if i := slices.IndexFunc(versions, func(v string) bool { return strings.HasPrefix(v, minor+".") }); i >= 0 {
		return versions[i]
	}
	return versions[len(versions)-1]
}

func startAt(t *testing.T, minor string, options lab.Options) cluster {
	t.Helper()
	t.Parallel()
	options.Version = recorded(t, minor)
	c := startCluster(t, options)
	unpinned(t)
	return c
}

func (c cluster) upgradeTo(t *testing.T, minor string) {
	t.Helper()
	must(t, c.Upgrade(t.Context(), recorded(t, minor)))
}

func TestUpgradeToTheNewest(t *testing.T) {
	t.Parallel()
	predictionHolds(t, lab.DefaultVersion, recorded(t, "newest"), "devicetaintrules",
		want{component: "node-controller", says: []string{"leases"}},
		want{component: "user debug", says: []string{"From 1.35", "create pods/exec"}})
}

func TestUpgradedStockClustersAreSilent(t *testing.T) {
	t.Parallel()
	for _, minor := range []string{"1.27", "1.28", "1.35", "1.36", "1.37"} {
		t.Run(minor, func(t *testing.T) {
			c := startAt(t, minor, lab.Options{ControllerManager: true})
			must(t, c.InstallAddons(t.Context()))
			c.check(t).requireSilent(t)
			c.copyHost(t).check(t).requireSilent(t)
			c.foresee(t, recorded(t, "newest")).requireSilent(t)
		})
	}
}

// TestVersionChanges confirms each entry of internal/profile/changes.yaml.
func TestVersionChanges(t *testing.T) {
	t.Parallel()
	t.Run("tokens", tokensAreNoLongerMade)
	t.Run("unused tokens", unusedTokensAreRetired)
	t.Run("kubeadm's administrators", kubeadmBindsAdministrators)
	t.Run("reads of other nodes", nodesReadOnlyTheirOwn)
	t.Run("exec over WebSockets", execNeedsCreate)
	t.Run("front-proxy CA", sharedCAStopsTheServer)
	t.Run("resource claims", claimsNeedMore)
}

func tokensAreNoLongerMade(t *testing.T) {
	c := startAt(t, "1.23", lab.Options{ControllerManager: true})
	secretOf := func(account string) string {
		return c.kubectl(t, "get", "serviceaccount", account, "--output=jsonpath={.secrets[*].name}")
	}
	c.kubectl(t, "create", "serviceaccount", "ci")
	c.kubectl(t, "create", "clusterrolebinding", "ci", "--clusterrole=view", "--serviceaccount=default:ci")
	eventually(t, "it has a token", func() error { return unless(secretOf("ci") != "", "it has none") })
	predicted := c.foresee(t, "1.29")
	predicted.requireSilent(t)
	predicted.require(t, want{target: "token Secrets", says: []string{"From 1.24"}})
	predicted.require(t, want{target: "unused tokens", says: []string{"no workload: default/ci."}})

	c.upgradeTo(t, "1.24")
	c.kubectl(t, "create", "serviceaccount", "new")
	c.makeToken(t, "new") // The same controller fills this in, so it has seen the account.
	if secretOf("new") != "" || secretOf("ci") == "" {
		t.Errorf("the new account has the Secret %q, and the old one %q", secretOf("new"), secretOf("ci"))
	}
}

func unless(holds bool, otherwise string) error {
	if holds {
		return nil
	}
	return errors.New(otherwise)
}

// makeToken makes the Secret ACCOUNT-token-x, and returns a kubeconfig with its token.
func (c cluster) makeToken(t *testing.T, account string) string {
	t.Helper()
	c.apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
metadata: {name: %[1]s-token-x, annotations: {kubernetes.io/service-account.name: %[1]s}}}`, account))
	var token string
	eventually(t, "the Secret is filled", func() error {
		token = c.kubectl(t, "get", "secret", account+"-token-x", "--output=go-template={{with .data}}{{.token | base64decode}}{{end}}")
		return unless(token != "", "it is empty")
	})
	path, err := c.WriteKubeconfig(lab.Identity{Token: token})
	must(t, err)
	return path
}

func unusedTokensAreRetired(t *testing.T) {
	c := startAt(t, "1.28", lab.Options{ControllerManager: true})
	c.kubectl(t, "create", "serviceaccount", "listed")
	c.kubectl(t, "create", "serviceaccount", "unlisted")
	listed, unlisted := c.makeToken(t, "listed"), c.makeToken(t, "unlisted")
	c.kubectl(t, "patch", "serviceaccount", "listed", "-p", `{"secrets": [{"name": "listed-token-x"}]}`)
	c.upgradeTo(t, "1.29")
	c.kubectl(t, "patch", "--namespace=kube-system", "configmap", "kube-apiserver-legacy-service-account-token-tracking", "-p", `{"data": {"since": "2020-01-01"}}`)
	must(t, c.StartControllerManager(t.Context(), "--legacy-service-account-token-clean-up-period=1s"))
	// To try the token would be to use it.
	eventually(t, "the token is retired", func() error {
		return unless(strings.Contains(c.kubectl(t, "get", "secret", "listed-token-x", "--show-labels"), "invalid-since"), "it has no label")
	})
	c.requireRefused(t, listed, "/api", "logged in")
	c.requireServed(t, unlisted, "/api")
}

func kubeadmBindsAdministrators(t *testing.T) {
	c := startAt(t, "1.28", lab.Options{})
	c.foresee(t, "1.29").require(t, want{target: "kubeadm:cluster-admins", status: report.OK})
	c.requireServed(t, c.HostPath("/etc/kubernetes/admin.conf"), "/api/v1/nodes")
	t.Run("1.29", func(t *testing.T) {
		newer := startAt(t, "1.29", lab.Options{})
		newer.kubectl(t, "delete", "clusterrolebinding", "kubeadm:cluster-admins")
		newer.requireRefused(t, newer.HostPath("/etc/kubernetes/admin.conf"), "/api/v1/nodes", "Forbidden")
	})
}

func nodesReadOnlyTheirOwn(t *testing.T) {
	c := startAt(t, "1.31", lab.Options{})
	c.apply(t, deployment("kube-system", "borrower", "borrower", "image: borrower, args: [--kubeconfig=/etc/kubernetes/kubelet.conf]"))
	c.foresee(t, "1.32").requireProblems(t, want{status: report.Warning, says: []string{"From 1.32", "Deployment kube-system/borrower"}})
	node := c.userKubeconfig(t, "system:node:"+lab.NodeName, "system:nodes")
	c.requireServed(t, node, "/api/v1/nodes")
	c.requireServed(t, node, "/api/v1/pods")
	c.upgradeTo(t, "1.32")
	c.requireRefused(t, node, "/api/v1/nodes", "Forbidden")
	c.requireRefused(t, node, "/api/v1/pods", "Forbidden")
	c.requireServed(t, node, "/api/v1/nodes/"+lab.NodeName)
}

func execNeedsCreate(t *testing.T) {
	c := startAt(t, "1.34", lab.Options{})
	paths := []string{"exec?command=true&stdout=true", "attach?stdout=true", "portforward?ports=1"}
	for _, user := range []string{"fixed", "left"} {
		c.kubectl(t, "create", "clusterrole", user, "--verb=get", "--resource=pods/exec,pods/attach,pods/portforward")
		c.kubectl(t, "create", "clusterrolebinding", user, "--clusterrole="+user, "--user="+user)
	}
	c.paste(t, c.foresee(t, "1.35").root(t, want{component: "user fixed"}).Fix)
	// There is no such pod, so a request that is authorized finds none.
	requireAnswer := func(user, words string) {
		for _, path := range paths {
			c.requireRefused(t, c.userKubeconfig(t, user), "/api/v1/namespaces/default/pods/none/"+path, words)
		}
	}
	requireAnswer("left", "NotFound")
	c.upgradeTo(t, "1.35")
	requireAnswer("left", "Forbidden")
	requireAnswer("fixed", "NotFound")
}

func sharedCAStopsTheServer(t *testing.T) {
	c := startAt(t, "1.34", lab.Options{})
	c.kubectl(t, "delete", "--namespace=kube-system", "configmap", "extension-apiserver-authentication")
	must(t, c.API.Restart(t.Context(), "--requestheader-client-ca-file="+c.HostPath(hostClusterCA), "--requestheader-allowed-names="))
	// The old server has made it again, and the new one would only add to it.
	c.kubectl(t, "delete", "--namespace=kube-system", "configmap", "extension-apiserver-authentication")
	eventually(t, "it is foreseen", func() error {
		return unless(len(c.foresee(t, "1.35").matching(want{target: "front-proxy CA", status: report.Warning})) == 1, "it is not")
	})
	if err := c.Upgrade(t.Context(), recorded(t, "1.35")); err == nil || !strings.Contains(c.API.Process().Log(), "requestheader-allowed-names") {
		t.Fatalf("want the API server to refuse its flags, got: %v", err)
	}
	must(t, c.API.Restart(t.Context(), "--requestheader-allowed-names=front-proxy-client"))
}

func claimsNeedMore(t *testing.T) {
	c := startAt(t, "1.35", lab.Options{})
	const status = `{apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaims/status], verbs: [get, patch]}`
	c.apply(t, deployment("kube-system", "binder", "binder", "image: binder")+deployment("kube-system", "driver", "driver", "image: driver")+
		clusterGrant("binder", "kube-system", "binder", `[`+status+`, {apiGroups: [""], resources: [pods/binding], verbs: [create]}]`)+
		clusterGrant("driver", "kube-system", "driver", `[`+status+`]`))
	predicted := c.foresee(t, "1.36")
	predicted.requireProblems(t, want{component: "kube-system/binder", says: []string{"resourceclaims/binding"}})
	predicted.require(t, want{target: "device status", says: []string{"verb: Deployment kube-system/driver."}})

	const device = `"driver": "gpu.example.org", "pool": "p", "device": "d"`
	patches := map[string]string{
		"binder": `{"status": {"allocation": {"devices": {"results": [{"request": "r", ` + device + `}]}}}}`,
		"driver": `{"status": {"devices": [{` + device + `}]}}`,
	}
	patch := func(claim, account string, as ...string) error {
		_, err := c.Kubectl(t.Context(), "", append(as, "patch", "resourceclaim", claim, "--subresource=status", "--type=merge", "-p", patches[account])...)
		return err
	}
	for _, claim := range []string{"before", "after"} {
		c.apply(t, `{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: `+claim+`},
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu}}]}}}`)
		for _, account := range []string{"binder", "driver"} {
			if err := patch(claim, account, "--as="+systemAccount(account)); (err == nil) != (claim == "before") {
				t.Errorf("%s the upgrade, the %s gets: %v", claim, account, err)
			}
			must(t, patch(claim, account))
		}
		if claim == "before" {
			c.upgradeTo(t, "1.36")
		}
	}
}

func TestUpgradedKubeadmBindsTheKubeletClient(t *testing.T) {
	c := startAt(t, "newest", lab.Options{})
	h, api := c.copyHost(t), c.authority(t)
	const binding, user = "kubeadm:apiserver-kubelet-client", "kube-apiserver-kubelet-client"
	before := api.powersOf(t, principalOf(user))
	lose := func() {
		c.kubectl(t, "delete", "clusterrolebinding", binding)
		api.awaitFewer(t, principalOf(user), before)
	}

	lose()
	cause := want{component: user, target: binding, status: report.Failing, reason: report.ReasonDenied}
	got := h.check(t)
	got.requireProblems(t, cause)
	c.paste(t, got.root(t, cause).Fix)
	api.requireSamePowers(t, principalOf(user), before)
	h.check(t).requireSilent(t)

	lose()
	cause.status = report.Warning // The cluster scope cannot see the certificate.
	got = c.check(t)
	got.requireProblems(t, cause)
	c.mend(t, got, cause)
	api.requireSamePowers(t, principalOf(user), before)
}

func TestUpgradedServerWithOlderKubeadmIsSilent(t *testing.T) {
	c := startAt(t, "1.34", lab.Options{})
	c.Version = recorded(t, "newest")
	must(t, c.API.Restart(t.Context()))
	c.check(t).requireSilent(t)
	c.copyHost(t).check(t).requireSilent(t)
}

func TestUpgradedChartImpersonatesOnlyForReviews(t *testing.T) {
	c := startAt(t, "1.36", lab.Options{})
	must(t, c.InstallAddons(t.Context()))
	c.kubectl(t, "create", "namespace", release)
	chart := c.render(t, "rbac.impersonate.serviceAccounts={kube-system/kube-proxy}", "rbac.impersonate.constrained=true")
	c.apply(t, string(chart))
	own := c.accountKubeconfig(t, release, release)
	e := startExporter(t, "--kubeconfig", own, "--interval=1s")
	e.await(t, 1, "kubeauth_identity_info", "component", "kube-proxy", "method", "impersonate")
	e.await(t, 1, "kubeauth_permission_allowed", "component", "kube-proxy", "verb", "list", "resource", "services")

	if _, err := c.Kubectl(t.Context(), "", "--kubeconfig", own, "--as="+systemAccount("kube-proxy"), "get", "--raw=/api/v1/services"); err == nil {
		t.Error("the exporter may act as kube-proxy for more than reviews")
	}
	c.kubectl(t, "delete", "clusterrolebinding", "kubeadm:node-proxier")
	e.await(t, 0, "kubeauth_permission_allowed", "component", "kube-proxy", "verb", "list", "resource", "services")
}
