//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// addonLoss is a resource taken from a role, and the component that must miss it.
type addonLoss struct {
	// role is a ClusterRole's name, or a Role's "namespace/name".
	component, role, resource string
}

// takeFromRole removes a resource from every rule of a role, and returns the repair.
func (c cluster) takeFromRole(t *testing.T, role, resource string) (repair func()) {
	t.Helper()
	object := []string{"clusterrole", role}
	if namespace, name, ok := strings.Cut(role, "/"); ok {
		object = []string{"role", name, "-n", namespace}
	}
	setRules := func(rules []rbacv1.PolicyRule) {
		patch, err := json.Marshal(map[string][]rbacv1.PolicyRule{"rules": rules})
		must(t, err)
		c.kubectl(t, slices.Concat([]string{"patch"}, object, []string{"--type=merge", "-p", string(patch)})...)
	}
	var whole rbacv1.ClusterRole
	must(t, json.Unmarshal([]byte(c.kubectl(t, slices.Concat([]string{"get"}, object, []string{"-o", "json"})...)), &whole))
	var rest []rbacv1.PolicyRule
	for _, rule := range whole.Rules {
		if rule.Resources = slices.DeleteFunc(slices.Clone(rule.Resources), func(r string) bool { return r == resource }); len(rule.Resources) > 0 {
			rest = append(rest, rule)
		}
	}
	setRules(rest)
	return func() { setRules(whole.Rules) }
}

// addonsFound lists the components that were found in a workload, and had a review pass.
func (o outcome) addonsFound() []string {
	var names []string
	for _, result := range o.matching(want{check: report.CheckDiscovery, target: "serviceaccount/"}) {
		if len(o.matching(want{check: report.CheckPermission, component: result.Component, status: report.OK})) > 0 {
			names = append(names, result.Component)
		}
	}
	slices.Sort(names)
	return names
}

func (o outcome) requireAddons(t *testing.T, names ...string) {
	t.Helper()
	if slices.Sort(names); !slices.Equal(o.addonsFound(), names) {
		t.Fatalf("want add-ons %v, got %v:\n%s", names, o.addonsFound(), o)
	}
}

// requireLossesCaught wants exactly the components of losses, silent at first.
func (c cluster) requireLossesCaught(t *testing.T, losses ...addonLoss) {
	t.Helper()
	var names []string
	for _, loss := range losses {
		names = append(names, loss.component)
	}
	healthy := c.check(t)
	healthy.requireSilent(t)
	healthy.requireAddons(t, names...)
	for _, loss := range losses {
		defer c.takeFromRole(t, loss.role, loss.resource)()
	}
	broken := c.check(t)
	broken.requireExit(t, 2)
	for _, loss := range losses {
		resource, _, _ := strings.Cut(loss.resource, "/")
		broken.require(t, want{check: report.CheckPermission, component: loss.component, target: resource, status: report.Failing, reason: report.ReasonDenied})
	}
	defer c.revokePasted(t)
	c.mendEach(t, broken)
}

// installAddon applies a manifest. Namespaces stay, as they do after an uninstall.
func (c cluster) installAddon(t *testing.T, manifest string) (uninstall func()) {
	t.Helper()
	_, err := c.Kubectl(t.Context(), manifest, "apply", "--server-side", "--force-conflicts", "--validate=false", "-f", "-")
	must(t, err)
	objects := slices.DeleteFunc(strings.Split(manifest, "\n---\n"), func(object string) bool {
		return strings.Contains(object, "kind: Namespace\n") || strings.Contains(object, "kind: Namespace,")
	})
	return func() {
		_, err := c.Kubectl(t.Context(), strings.Join(objects, "\n---\n"), "delete", "--wait=false", "--ignore-not-found", "-f", "-")
		must(t, err)
	}
}

// addonDeployment has more fields of spec and of the pod's spec, each followed by a comma.
func addonDeployment(namespace, name, image, spec, pod string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s, namespace: %s}, spec: {%s selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {%s containers: [{name: main, image: %q}]}}}}
---
`, name, namespace, spec, pod, image)
}

func TestAddons(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})

	addons := knownAddons()
	for _, addon := range addons {
		t.Run(addon.file, func(t *testing.T) {
			defer c.installAddon(t, addon.standIn(t))()
			c.requireLossesCaught(t, addon.losses...)
		})
	}
	t.Run("as their makers ship them", func(t *testing.T) {
		unpinned(t)
		for _, addon := range addons {
			uninstall := c.installAddon(t, makersManifest(t, addon.file))
			c.requireLossesCaught(t, addon.losses...)
			uninstall()
		}
	})

	t.Run("look-alikes are silent, and what must exist is missing", func(t *testing.T) {
		// More than a page of others come first.
		var manifest strings.Builder
		for i := range 260 {
			manifest.WriteString(addonDeployment("default", fmt.Sprint("app-", i), "example.com/app:1.0", "", ""))
		}
		c.installAddon(t, manifest.String()+
			addonDeployment("default", "coredns", "example.com/my-coredns:1.11.1", "", "")+
			addonDeployment("default", "coredns-dashboard", "example.com/coredns/dashboard:1.11.1", "", "")+
			addonDeployment("default", "idle", "example.com/coredns:1.11.1", "replicas: 0,", "")+
			addonDeployment("default", "zones", "example.com/coredns:1.11.1", "", "volumes: [{name: v, configMap: {name: zones}}],")+
			`{apiVersion: v1, kind: ConfigMap, metadata: {name: zones, namespace: default}, data: {Corefile: ". {\n  whoami\n}"}}`)
		found := c.check(t, "--config.file", writeFile(t, "config.yaml", "{workloads: {watch: [default]}, mustExist: [coredns, kubelet, etcd]}"))
		found.requireAddons(t)
		found.requireProblems(t, want{check: report.CheckDiscovery, component: "coredns", status: report.Failing, reason: report.ReasonMissing})
		found.require(t, want{component: "kubelet", target: "presence", status: report.OK})
		found.require(t, want{component: "etcd", target: "presence", status: report.Skipped})
	})

	t.Run("kubeadm's own", func(t *testing.T) {
		must(t, c.InstallAddons(t.Context()))
		c.requireLossesCaught(t, addonLoss{"coredns", "system:coredns", "services"}, addonLoss{"kube-proxy", "system:node-proxier", "endpointslices"})
	})

	t.Run("CoreDNS's role lacks EndpointSlices after an upgrade", func(t *testing.T) {
		slicesPath := "/apis/discovery.k8s.io/v1/endpointslices"
		if c.Minor() < 21 {
			slicesPath = "/apis/discovery.k8s.io/v1beta1/endpointslices"
		}
		runAs := func(version string) {
			c.kubectl(t, "-n", "kube-system", "set", "image", "deployment/coredns", "coredns=example.com/coredns:"+version)
		}
		runAs("1.7.0")
		c.takeFromRole(t, "system:coredns", "endpointslices")
		e := c.serve(t, "--interval=1s")
		e.await(t, 1, "kubeauth_permission_allowed", "component", "coredns", "resource", "endpoints")
		e.awaitSilence(t)

		runAs("v1.11.1")
		kubeconfig := c.accountKubeconfig(t, "kube-system", "coredns")
		c.requireRefused(t, kubeconfig, slicesPath, "Forbidden")
		broken := c.check(t)
		broken.requireConsequences(t, want{component: "coredns"}, want{target: "list endpointslices", status: report.Failing, says: []string{"never becomes ready"}})
		e.await(t, 0, "kubeauth_permission_allowed", "component", "coredns", "resource", "endpointslices")

		// The role that kubeadm 1.20 makes never had the rule.
		c.kubectl(t, "patch", "clusterrole", "system:coredns", "--type=json", "-p",
			`[{"op": "add", "path": "/rules/-", "value": {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]}}]`)
		c.requireServed(t, kubeconfig, slicesPath)
		broken.requireMended(t, broken.root(t, want{component: "coredns"}), func() outcome { return c.check(t) })
		e.awaitSilence(t)
	})

	t.Run("a second install, in an unusual namespace under an unusual account", func(t *testing.T) {
		const name = "coredns/tenant/resolver"
		c.kubectl(t, "create", "namespace", "tenant")
		defer c.installAddon(t, addonDeployment("tenant", "names", "mirror.example:5000/x/mirrored-coredns-coredns@sha256:"+strings.Repeat("a", 64), "", "serviceAccountName: resolver,")+
			`{apiVersion: v1, kind: ServiceAccount, metadata: {name: resolver, namespace: tenant}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: resolver},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:coredns"},
  subjects: [{kind: ServiceAccount, name: resolver, namespace: tenant}]}`)()
		found := c.check(t)
		found.requireSilent(t)
		found.requireAddons(t, "coredns", name, "kube-proxy")

		kubeconfig := c.accountKubeconfig(t, "tenant", "resolver")
		c.kubectl(t, "-n", "tenant", "delete", "serviceaccount", "resolver")
		c.requireRefused(t, kubeconfig, "/api/v1/services", "logged in")
		c.check(t).requireProblems(t, want{component: name, target: "serviceaccount/tenant/resolver", status: report.Warning, reason: report.ReasonMissing})
		c.check(t, "--config.file", writeFile(t, "config.yaml", "disable: ["+name+"]")).requireSilent(t)
	})

	t.Run("a failed listing keeps the last plan", func(t *testing.T) {
		c.apply(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: finder}, rules: [
  {apiGroups: [apps, batch], resources: [deployments, daemonsets, statefulsets, cronjobs], verbs: [list, watch]},
  {apiGroups: ["", rbac.authorization.k8s.io], resources: ["*"], verbs: [get, list, watch]},
  {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}]}`)
		c.kubectl(t, "create", "clusterrolebinding", "finder", "--clusterrole=finder", "--user=finder")
		kubeconfig := c.userKubeconfig(t, "finder")
		config := writeFile(t, "config.yaml", "mustExist: [kube-proxy]")
		e := startExporter(t, "--kubeconfig", kubeconfig, "--config.file", config, "--interval=1s")
		e.await(t, 1, "kubeauth_permission_allowed", "component", "kube-proxy")

		c.takeFromRole(t, "finder", "daemonsets")
		fresh := runCheck(t, "--kubeconfig", kubeconfig, "--config.file", config)
		fresh.requireProblems(t, want{component: "exporter", status: report.Unknown, says: []string{"list daemonsets"}})
		fresh.require(t, want{component: "kube-proxy", target: "presence", status: report.Unknown})
		defer c.takeFromRole(t, "system:node-proxier", "services")()
		e.await(t, 0, "kubeauth_permission_allowed", "component", "kube-proxy", "resource", "services")
		e.awaitRuns(t, report.CheckDiscovery, 2)
		e.await(t, 0, "kubeauth_permission_allowed", "component", "kube-proxy", "resource", "services")
	})

	t.Run("a managed control plane is skipped", func(t *testing.T) {
		c.kubectl(t, "label", "node", lab.NodeName, "kubernetes.azure.com/agentpool=system")
		defer c.kubectl(t, "label", "node", lab.NodeName, "kubernetes.azure.com/agentpool-")
		defer c.takeFromRole(t, "system:kube-scheduler", "pods/binding")()
		found := c.check(t)
		found.requireSilent(t)
		found.require(t, want{component: "kube-scheduler", status: report.Skipped, says: []string{"AKS"}})
	})

	t.Run("RKE1", func(t *testing.T) {
		defer c.installAddon(t, addons[3].standIn(t))()
		c.kubectl(t, "annotate", "node", lab.NodeName, "rke.cattle.io/internal-ip=127.0.0.1")
		c.check(t).require(t, want{component: "kubelet", status: report.Failing, reason: report.ReasonDenied})

		c.kubectl(t, "create", "clusterrolebinding", "rke-nodes", "--clusterrole=system:node", "--group=system:nodes")
		c.takeFromRole(t, "calico-node", tokens)
		found := c.check(t)
		found.requireSilent(t)
		found.require(t, want{component: "calico-cni", status: report.Skipped})
	})
}
