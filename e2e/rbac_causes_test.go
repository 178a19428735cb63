//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestWhyItIsDenied(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	t.Run("binding outlives its role", c.bindingOutlivesItsRole)
	t.Run("an unrelated broken binding is not blamed", c.unrelatedBindingIsNotBlamed)
	t.Run("a Role is elsewhere, one is empty, and renewals are not approved", c.threeGrantsDoNotWork)
	t.Run("stock objects are damaged", c.stockIsDamaged)
	t.Run("a node's report grants nothing by halves", c.nodeScopeGrantsNothing)
	t.Run("a newer server", c.serverIsNewer)
	t.Run("the exporter loses its binding with all others", c.exporterLosesItsBinding)
	t.Run("every ClusterRoleBinding is deleted", c.stockPolicyIsLost)
	t.Run("our reasoning agrees with the authorizer", c.reasoningAgreesWithTheAuthorizer)
}

// rbacMeta takes the name of a cluster-wide object, or "namespace/name".
func rbacMeta(path string) (kindPrefix, namespace, name string) {
	if namespace, name, isNamespaced := strings.Cut(path, "/"); isNamespaced {
		return "", namespace, name
	}
	return "Cluster", "", path
}

// roleOf returns a role with one rule for the core group. verbs and resources are separated by commas.
func roleOf(path, verbs, resources string) string {
	prefix, namespace, name := rbacMeta(path)
	return fmt.Sprintf(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: %sRole, metadata: {namespace: %q, name: %q},
  rules: [{apiGroups: [""], verbs: [%s], resources: [%s]}]}
`, prefix, namespace, name, verbs, resources)
}

// bindingOf takes subjects such as "User jane" and "ServiceAccount namespace/name".
func bindingOf(path, role string, subjects ...string) string {
	var listed []string
	for _, subject := range subjects {
		kind, who, _ := strings.Cut(subject, " ")
		_, namespace, name := rbacMeta(who)
		listed = append(listed, fmt.Sprintf("{kind: %s, namespace: %q, name: %q}", kind, namespace, name))
	}
	prefix, namespace, name := rbacMeta(path)
	rolePrefix, _, roleName := rbacMeta(role)
	return fmt.Sprintf(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: %sRoleBinding, metadata: {namespace: %q, name: %q},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: %sRole, name: %q}, subjects: [%s]}
`, prefix, namespace, name, rolePrefix, roleName, strings.Join(listed, ", "))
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

// bindingOutlivesItsRole has the grant that RKE1's CNI plugin lived on, and the upgrade that left its binding behind.
func (c cluster) bindingOutlivesItsRole(t *testing.T) {
	const path = "/api/v1/namespaces/default"
	config := oneComponentConfig(t, "legacy-cni", `{user: "system:node", groups: ["system:nodes"]}`, `[
      {apiGroups: [""], resources: [namespaces], verbs: [get]},
      {apiGroups: [crd.projectcalico.org], resources: [clusterinformations], resourceNames: [default], verbs: [get]}]`)
	plugin := c.userKubeconfig(t, "system:node", "system:nodes")
	c.apply(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: calico-node, namespace: kube-system}}\n---"+
		calicoClusterRole("calico-node")+
		bindingOf("calico-node", "calico-node", "Group system:nodes", "ServiceAccount kube-system/calico-node"))
	defer c.kubectl(t, "delete", "clusterrolebinding/calico-node", "clusterrole/calico")
	c.requireServed(t, plugin, path)
	e := c.serve(t, "--interval=1h", config)
	e.awaitSilence(t)
	e.await(t, 0, "kubeauth_broken_bindings")

	c.apply(t, calicoClusterRole("calico"))
	c.kubectl(t, "delete", "--namespace=kube-system", "serviceaccount/calico-node", "clusterrole/calico-node")
	c.requireRefused(t, plugin, path, "Forbidden")
	e.await(t, 1, "kubeauth_problem", "check", "binding", "component", "legacy-cni", "reason", "role_missing", "status", "failing")
	e.await(t, 1, "kubeauth_broken_bindings")

	says := []string{"names ClusterRole calico-node", "Also gone: service account kube-system/calico-node", "existing ClusterRole calico ", "It is down."}
	cause := want{component: "legacy-cni", status: report.Failing, reason: report.ReasonRoleMissing, says: says}
	broken := c.check(t, config)
	broken.requireProblems(t, cause)
	broken.require(t, want{target: "get namespaces", reason: report.ReasonDenied, says: []string{"ClusterRole calico would grant this"}})

	c.apply(t, calicoClusterRole("calico-node"))
	e.awaitSilence(t)
	c.kubectl(t, "delete", "clusterrole", "calico-node")
	e.await(t, 0, "kubeauth_permission_allowed", "component", "legacy-cni")
	c.mendEach(t, broken, config)
	c.requireServed(t, plugin, path)
	e.awaitSilence(t)
}

func (c cluster) unrelatedBindingIsNotBlamed(t *testing.T) {
	const path = "/api/v1/services"
	config := oneComponentConfig(t, "dns", "{user: dns}", `[{apiGroups: [""], resources: [pods, services], verbs: [list]}]`)
	dns := c.userKubeconfig(t, "dns")
	c.apply(t, roleOf("lookups", "list", "pods, services")+bindingOf("lookups", "lookups", "User dns")+
		bindingOf("stranger", "stranger", "User stranger"))
	c.requireServed(t, dns, path)
	e := c.serve(t, "--interval=1h", config)
	e.await(t, 1, "kubeauth_broken_bindings")
	e.awaitSilence(t)

	c.apply(t, bindingOf("dns-psp", "dns-psp", "User dns"))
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

func (c cluster) threeGrantsDoNotWork(t *testing.T) {
	const (
		reader    = "extension-apiserver-authentication-reader"
		configMap = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
		renewals  = "kubeadm:node-autoapprove-certificate-rotation"
		approver  = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"
	)
	config := configFlag(t, `
components:
  - name: cloud
    identity: {serviceAccount: default/cloud}
    rules: [{apiGroups: [""], resources: [configmaps], namespace: kube-system, resourceNames: [extension-apiserver-authentication], verbs: [get]}]
  - {name: dashboard, identity: {user: dashboard}, rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}`)
	// This is the review that the controller-manager makes before it approves.
	awaitApproval := func(want bool) {
		eventually(t, fmt.Sprint("approval is ", want), func() error {
			got, err := authority{newDirectClient(t, c.Config())}.allows(t.Context(), principalOf("system:node:"+lab.NodeName, "system:nodes"),
				power{verb: "create", group: "certificates.k8s.io", resource: "certificatesigningrequests/selfnodeclient"})
			if err == nil && got != want {
				return errors.New("it is not")
			}
			return err
		})
	}
	awaitApproval(true)
	c.kubectl(t, "delete", "clusterrolebinding", renewals)
	// With no controller-manager, nothing has filled in the stock role view.
	c.apply(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: cloud, namespace: default}}\n"+
		bindingOf("default/auth", "default/"+reader, "ServiceAccount default/cloud")+bindingOf("dashboard", "view", "User dashboard"))
	cloud, dashboard := c.accountKubeconfig(t, "default", "cloud"), c.userKubeconfig(t, "dashboard")
	c.requireRefused(t, cloud, configMap, "Forbidden")
	c.requireRefused(t, dashboard, "/api/v1/pods", "Forbidden")
	awaitApproval(false)

	broken := c.check(t, config)
	broken.requireProblems(t,
		want{component: "cloud", target: "RoleBinding default/auth", status: report.Failing, says: []string{"Role default/" + reader, "Role kube-system/" + reader}},
		want{component: "dashboard", status: report.Failing, says: []string{"ClusterRole view", "is aggregated and has no rules", "clusterrole-aggregation"}},
		want{component: "kubelet", target: "selfnodeclient", status: report.Warning, says: []string{renewals + " is gone", approver, "name: system:nodes"}},
	)
	c.mendAll(t, broken, config)
	c.requireServed(t, cloud, configMap)
	c.requireServed(t, dashboard, "/api/v1/pods")
	awaitApproval(true)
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
	deleteAll := func() { c.kubectl(t, "delete", "--raw", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings") }
	deleteAll()
	return func() {
		deleteAll() // Some may be back.
		_, err := c.Kubectl(t.Context(), saved, "create", "--validate=false", "-f", "-")
		must(t, err)
	}
}

func (c cluster) exporterLosesItsBinding(t *testing.T) {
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
