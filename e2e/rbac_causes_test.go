//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestWhyItIsDenied(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	for _, scenario := range []struct {
		name string
		run  func(*testing.T, cluster)
	}{
		{"binding outlives its role", testBindingOutlivesItsRole},
		{"an unrelated broken binding is not blamed", testUnrelatedBindingIsNotBlamed},
		{"the auth reader is bound in a namespace without that Role", testAuthReaderBoundElsewhere},
		{"aggregated roles are empty", testAggregatedRolesAreEmpty},
		{"nodes may no longer have renewals approved", testRenewalsAreNotApproved},
		{"our reasoning agrees with the authorizer", testReasoningAgreesWithTheAuthorizer},
	} {
		t.Run(scenario.name, func(t *testing.T) { scenario.run(t, c) })
	}
}

// oneComponentConfig returns the flag for a configuration of one component.
func oneComponentConfig(t *testing.T, name, identity, rules string) string {
	t.Helper()
	return "--config.file=" + writeFile(t, "config.yaml",
		fmt.Sprintf("components:\n  - {name: %s, impact: It is down., identity: %s, rules: %s}\n", name, identity, rules))
}

func calicoClusterRole(name string) string {
	return `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ` + name + `}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: [get]}
  - {apiGroups: [crd.projectcalico.org], resources: [clusterinformations], verbs: [get]}
`
}

// bindCalicoToNodes installs the grant that RKE1's CNI plugin lived on.
func (c cluster) bindCalicoToNodes(t *testing.T) {
	t.Helper()
	c.apply(t, calicoClusterRole("calico-node"))
	c.kubectl(t, "-n", "kube-system", "create", "serviceaccount", "calico-node")
	c.kubectl(t, "create", "clusterrolebinding", "calico-node", "--clusterrole=calico-node", "--group=system:nodes", "--serviceaccount=kube-system:calico-node")
}

// renameCalicoRole is the upgrade that left the binding of bindCalicoToNodes behind.
func (c cluster) renameCalicoRole(t *testing.T) (repair func()) {
	t.Helper()
	c.kubectl(t, "-n", "kube-system", "delete", "serviceaccount", "calico-node")
	c.apply(t, calicoClusterRole("calico"))
	c.kubectl(t, "delete", "clusterrole", "calico-node")
	return func() { c.apply(t, calicoClusterRole("calico-node")) }
}

func testBindingOutlivesItsRole(t *testing.T, c cluster) {
	const path = "/api/v1/namespaces/default"
	config := oneComponentConfig(t, "legacy-cni", `{user: "system:node", groups: ["system:nodes"]}`, `[
      {apiGroups: [""], resources: [namespaces], verbs: [get]},
      {apiGroups: [crd.projectcalico.org], resources: [clusterinformations], resourceNames: [default], verbs: [get]}]`)
	plugin := c.userKubeconfig(t, "system:node", "system:nodes")
	c.bindCalicoToNodes(t)
	defer c.kubectl(t, "delete", "clusterrolebinding/calico-node", "clusterrole/calico")
	c.requireServed(t, plugin, path)
	e := c.serve(t, "--interval=1h", config)
	e.awaitSilence(t)
	e.await(t, 0, "kubeauth_broken_bindings")

	repair := c.renameCalicoRole(t)
	c.requireRefused(t, plugin, path, "Forbidden")
	e.await(t, 1, "kubeauth_problem", "check", "binding", "component", "legacy-cni", "reason", "role_missing", "status", "failing")
	e.await(t, 1, "kubeauth_broken_bindings")

	says := []string{"names ClusterRole calico-node", "Also gone: service account kube-system/calico-node", "existing ClusterRole calico "}
	c.check(t).requireProblems(t, want{component: "rbac", target: "ClusterRoleBinding calico-node", status: report.Warning, says: says})
	cause := want{component: "legacy-cni", status: report.Failing, reason: report.ReasonRoleMissing, says: append(says, "It is down.")}
	broken := c.check(t, config)
	broken.requireProblems(t, cause)
	broken.require(t, want{target: "get namespaces", reason: report.ReasonDenied, says: []string{"ClusterRole calico would grant this"}})

	repair()
	e.awaitSilence(t)
	c.kubectl(t, "delete", "clusterrole", "calico-node")
	e.await(t, 0, "kubeauth_permission_allowed", "component", "legacy-cni")
	c.mend(t, broken, cause, config)
	c.requireServed(t, plugin, path)
	e.awaitSilence(t)
	c.check(t, config).requireSilent(t)
}

func testUnrelatedBindingIsNotBlamed(t *testing.T, c cluster) {
	const path = "/api/v1/services"
	config := oneComponentConfig(t, "dns", "{user: dns}", `[{apiGroups: [""], resources: [pods, services], verbs: [list]}]`)
	dns := c.userKubeconfig(t, "dns")
	c.kubectl(t, "create", "clusterrole", "lookups", "--verb=list", "--resource=pods,services")
	c.kubectl(t, "create", "clusterrolebinding", "lookups", "--clusterrole=lookups", "--user=dns")
	c.kubectl(t, "create", "clusterrolebinding", "stranger", "--clusterrole=stranger", "--user=stranger")
	c.requireServed(t, dns, path)
	e := c.serve(t, "--interval=1h", config)
	e.await(t, 1, "kubeauth_broken_bindings")
	e.awaitSilence(t)

	c.kubectl(t, "create", "clusterrolebinding", "dns-psp", "--clusterrole=dns-psp", "--user=dns")
	defer c.kubectl(t, "delete", "clusterrolebinding", "lookups", "stranger", "dns-psp")
	restore := c.dropResource(t, "lookups", "services")
	c.requireRefused(t, dns, path, `"dns-psp" not found`)
	c.check(t, config).requireProblems(t,
		want{target: "list services", status: report.Failing, says: []string{"lacks a rule for services", "Possibly related"}},
		want{component: "dns", target: "dns-psp", status: report.Warning},
	)

	// Of two broken bindings, only the watch can tell which one granted this.
	restore()
	e.await(t, 1, "kubeauth_permission_allowed", "component", "dns")
	c.kubectl(t, "delete", "clusterrole", "lookups")
	e.await(t, 0, "kubeauth_permission_allowed", "component", "dns")
	scraped := e.await(t, 1, "kubeauth_problem", "check", "binding", "status", "failing")
	if failing := scraped.series("kubeauth_problem", "check", "binding", "status", "failing"); len(failing) != 1 || failing[0].Metric["target"] != "ClusterRoleBinding lookups" {
		t.Errorf("want the binding of the deleted role alone, got %v", failing)
	}
}

func testAuthReaderBoundElsewhere(t *testing.T, c cluster) {
	const role, path = "extension-apiserver-authentication-reader", "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
	config := oneComponentConfig(t, "cloud", "{serviceAccount: default/cloud}",
		`[{apiGroups: [""], resources: [configmaps], namespace: kube-system, resourceNames: [extension-apiserver-authentication], verbs: [get]}]`)
	c.kubectl(t, "create", "serviceaccount", "cloud")
	cloud := c.accountKubeconfig(t, "default", "cloud")
	c.kubectl(t, "-n", "default", "create", "rolebinding", "auth", "--role="+role, "--serviceaccount=default:cloud")
	c.requireRefused(t, cloud, path, "Forbidden")

	cause := want{component: "cloud", target: "RoleBinding default/auth", status: report.Failing, says: []string{"Role default/" + role, "Role kube-system/" + role}}
	broken := c.check(t, config)
	broken.requireProblems(t, cause)

	c.mend(t, broken, cause, config)
	c.requireServed(t, cloud, path)
	c.check(t, config).requireSilent(t)
}

// With no controller-manager, nothing has filled in the stock role view.
func testAggregatedRolesAreEmpty(t *testing.T, c cluster) {
	const path = "/api/v1/pods"
	config := oneComponentConfig(t, "dashboard", "{user: dashboard}", `[{apiGroups: [""], resources: [pods], verbs: [list]}]`)
	dashboard := c.userKubeconfig(t, "dashboard")
	c.kubectl(t, "create", "clusterrolebinding", "dashboard", "--clusterrole=view", "--user=dashboard")
	c.requireRefused(t, dashboard, path, "Forbidden")

	cause := want{component: "dashboard", status: report.Failing, says: []string{"ClusterRole view", "is aggregated and has no rules", "clusterrole-aggregation"}}
	broken := c.check(t, config)
	broken.requireProblems(t, cause)

	c.mend(t, broken, cause, config)
	c.requireServed(t, dashboard, path)
	c.check(t, config).requireSilent(t)
}

const renewalApproverRole = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"

// stopApprovingRenewals deletes the binding by which kubelets' renewals are approved.
func (c cluster) stopApprovingRenewals(t *testing.T) (repair func()) {
	t.Helper()
	const binding = "kubeadm:node-autoapprove-certificate-rotation"
	c.kubectl(t, "delete", "clusterrolebinding", binding)
	return func() {
		c.kubectl(t, "create", "clusterrolebinding", binding, "--clusterrole="+renewalApproverRole, "--group=system:nodes")
	}
}

func testRenewalsAreNotApproved(t *testing.T, c cluster) {
	// This is the review that the controller-manager makes before it approves.
	awaitApproval := func(want string) {
		eventually(t, "the answer is "+want, func() error {
			got, err := c.Kubectl(t.Context(), "", "auth", "can-i", "create", "csr", "--subresource=selfnodeclient", "--as=system:node:"+lab.NodeName, "--as-group=system:nodes")
			if !strings.HasPrefix(got, want) {
				return fmt.Errorf("got %q: %w", got, err)
			}
			return nil
		})
	}
	awaitApproval("yes")
	repair := c.stopApprovingRenewals(t)
	awaitApproval("no")
	c.check(t).requireProblems(t, want{
		component: "kubelet", target: "selfnodeclient", status: report.Warning, says: []string{"kubeadm:node-autoapprove-certificate-rotation is gone", renewalApproverRole, "name: system:nodes"},
	})
	repair()
	awaitApproval("yes")
	c.check(t).requireSilent(t)
}

const readingExporter = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: exporter, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: exporter}
rules:
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch]}
  - {nonResourceURLs: ["*"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: exporter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: exporter}
subjects: [{kind: ServiceAccount, name: exporter, namespace: default}]
`

// deleteClusterRoleBindings deletes them all. The admin, in system:masters, needs none.
func (c cluster) deleteClusterRoleBindings(t *testing.T) (repair func()) {
	t.Helper()
	saved := c.kubectl(t, "get", "clusterrolebindings", "-o", "json")
	c.kubectl(t, "delete", "--raw", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings")
	return func() {
		_, err := c.Kubectl(t.Context(), saved, "create", "--validate=false", "-f", "-")
		must(t, err)
	}
}

func TestEveryClusterRoleBindingIsDeleted(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	c.apply(t, readingExporter)
	own := c.accountKubeconfig(t, "default", "exporter")
	e := startExporter(t, "--kubeconfig", own, "--interval=2s")
	reviewed := len(e.awaitSilence(t).series("kubeauth_permission_allowed"))
	if reviewed < 40 {
		t.Fatalf("only %d permissions were reviewed", reviewed)
	}

	repair := c.deleteClusterRoleBindings(t)
	c.requireRefused(t, c.HostPath("/etc/kubernetes/scheduler.conf"), "/api/v1/pods", "Forbidden")
	eventually(t, "the exporter reports its blindness, once, and vouches for nothing", func() error {
		scraped := e.scrape(t)
		problems := scraped.series("kubeauth_problem")
		unknown := 0
		for _, sample := range scraped.series("kubeauth_results", "check", "permission", "status", "unknown") {
			unknown += int(sample.Value)
		}
		switch {
		case len(problems) != 1 || len(problems.series("kubeauth_problem", "component", "exporter", "status", "unknown", "reason", "denied")) != 1:
			return fmt.Errorf("got problems %v", problems)
		case unknown < reviewed || len(scraped.series("kubeauth_permission_allowed")) > 0:
			return fmt.Errorf("%d of %d permissions are unknown", unknown, reviewed)
		}
		return nil
	})
	repair()
	e.awaitSilence(t)
	e.await(t, 1, "kubeauth_permission_allowed")
}
