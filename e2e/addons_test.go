//go:build e2e

package e2e

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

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
	const api = "/apis/rbac.authorization.k8s.io/v1"
	object, path := []string{"clusterrole", role}, api+"/clusterroles/"+role
	if namespace, name, ok := strings.Cut(role, "/"); ok {
		object, path = []string{"role", name, "-n", namespace}, api+"/namespaces/"+namespace+"/roles/"+name
	}
	setRules := func(rules []rbacv1.PolicyRule) {
		patch, err := json.Marshal(map[string][]rbacv1.PolicyRule{"rules": rules})
		must(t, err)
		c.kubectl(t, slices.Concat([]string{"patch"}, object, []string{"--type=merge", "-p", string(patch)})...)
	}
	var whole rbacv1.ClusterRole
	must(t, json.Unmarshal([]byte(c.kubectl(t, "get", "--raw", path)), &whole))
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

// requireFound wants silence, and exactly the components of losses.
func (c cluster) requireFound(t *testing.T, losses []addonLoss) {
	t.Helper()
	var names []string
	for _, loss := range losses {
		names = append(names, loss.component)
	}
	healthy := c.check(t)
	healthy.requireSilent(t)
	healthy.requireAddons(t, names...)
}

// requireLossesCaught returns the report on the losses, and their repair.
func (c cluster) requireLossesCaught(t *testing.T, losses ...addonLoss) (broken outcome, repair func()) {
	t.Helper()
	c.requireFound(t, losses)
	var repairs []func()
	for _, loss := range losses {
		repairs = append(repairs, c.takeFromRole(t, loss.role, loss.resource))
	}
	broken = c.check(t)
	broken.requireExit(t, 2)
	for _, loss := range losses {
		resource, _, _ := strings.Cut(loss.resource, "/")
		broken.require(t, want{check: report.CheckPermission, component: loss.component, target: resource, status: report.Failing, reason: report.ReasonDenied})
	}
	return broken, func() {
		for _, repair := range slices.Backward(repairs) {
			repair()
		}
	}
}

// joinAddons returns the manifests of addons as one, and all their losses.
func joinAddons(addons []addon, manifestOf func(addon) string) (manifest string, losses []addonLoss) {
	var manifests []string
	for _, addon := range addons {
		manifests, losses = append(manifests, manifestOf(addon)), append(losses, addon.losses...)
	}
	return strings.Join(manifests, "\n---\n"), losses
}

// mendAll pastes the fix of each root problem, and waits until check is silent.
func (c cluster) mendAll(t *testing.T, o outcome, args ...string) {
	t.Helper()
	for _, root := range o.results {
		if root.IsRootProblem() {
			c.paste(t, root.Fix)
		}
	}
	eventually(t, "the fixes leave no problem", func() error {
		if after := c.check(t, args...); after.exitCode != 0 {
			return errors.New(after.String())
		}
		return nil
	})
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
func addonDeployment(name, image, spec, pod string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s, namespace: default}, spec: {%s selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {%s containers: [{name: main, image: %q}]}}}}
---
`, name, spec, pod, image)
}

func TestAddons(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})

	addons := knownAddons()
	// The first four are kinds of Calico, which exclude each other.
	for _, addon := range addons[:3] {
		t.Run(addon.file, func(t *testing.T) {
			defer c.installAddon(t, addon.standIn(t))()
			c.requireLossesCaught(t, addon.losses...)
		})
	}
	t.Run("the others together", func(t *testing.T) {
		manifest, losses := joinAddons(addons[3:], func(a addon) string { return a.standIn(t) })
		defer c.installAddon(t, manifest)()
		broken, _ := c.requireLossesCaught(t, losses...)
		defer c.revokePasted(t)
		c.mendAll(t, broken)
	})
	// Package scenario has their losses, and the other kinds of Calico.
	t.Run("as their makers ship them", func(t *testing.T) {
		unpinned(t)
		manifest, losses := joinAddons(append(addons[1:2:2], addons[4:]...), func(a addon) string { return makersManifest(t, a.file) })
		defer c.installAddon(t, manifest)()
		c.requireFound(t, losses)
	})

	t.Run("kubeadm's own", func(t *testing.T) {
		must(t, c.InstallAddons(t.Context()))
		broken, repair := c.requireLossesCaught(t, addonLoss{"coredns", "system:coredns", "services"}, addonLoss{"kube-proxy", "system:node-proxier", "endpointslices"})
		defer repair()
		defer c.revokePasted(t)
		c.mendAll(t, broken)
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
		e := c.serve(t, "--interval=1s", configFlag(t, withoutControlPlane))
		e.await(t, 1, "kubeauth_permission_allowed", "component", "coredns", "resource", "endpoints")
		e.awaitSilence(t)

		runAs("v1.11.1")
		kubeconfig := c.accountKubeconfig(t, "kube-system", "coredns")
		c.requireRefused(t, kubeconfig, slicesPath, "Forbidden")
		c.check(t).requireConsequences(t, want{component: "coredns"},
			want{target: "list endpointslices", status: report.Failing, says: []string{"never becomes ready"}})
		e.await(t, 0, "kubeauth_permission_allowed", "component", "coredns", "resource", "endpointslices")

		// The role that kubeadm 1.20 makes never had the rule.
		c.kubectl(t, "patch", "clusterrole", "system:coredns", "--type=json", "-p",
			`[{"op": "add", "path": "/rules/-", "value": {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]}}]`)
		c.requireServed(t, kubeconfig, slicesPath)
		e.awaitSilence(t)
	})

	t.Run("a failed listing keeps the last plan", func(t *testing.T) {
		c.apply(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: finder}, rules: [
  {apiGroups: [apps, batch], resources: [deployments, daemonsets, statefulsets, cronjobs], verbs: [list, watch]},
  {apiGroups: ["", rbac.authorization.k8s.io], resources: ["*"], verbs: [get, list, watch]},
  {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}]}
`+bindingOf("finder", "finder", "User finder"))
		kubeconfig := c.userKubeconfig(t, "finder")
		config := writeFile(t, "config.yaml", withoutControlPlane+"mustExist: [kube-proxy]")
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
		defer c.markNode(t, "labels", "kubernetes.azure.com/agentpool", "system")()
		defer c.takeFromRole(t, "system:kube-scheduler", "pods/binding")()
		found := c.check(t)
		found.requireSilent(t)
		found.require(t, want{component: "kube-scheduler", status: report.Skipped, says: []string{"AKS"}})
	})

	t.Run("RKE1", func(t *testing.T) {
		defer c.installAddon(t, addons[3].standIn(t))()
		defer c.markNode(t, "annotations", "rke.cattle.io/internal-ip", "127.0.0.1")()
		c.check(t).require(t, want{component: "kubelet", status: report.Failing, reason: report.ReasonDenied})

		c.apply(t, bindingOf("rke-nodes", "system:node", "Group system:nodes"))
		defer c.kubectl(t, "delete", "clusterrolebinding", "rke-nodes")
		c.takeFromRole(t, "calico-node", tokens)
		found := c.check(t)
		found.requireSilent(t)
		found.require(t, want{component: "calico-cni", status: report.Skipped})
	})

	c.kubectl(t, "delete", "--namespace=kube-system", "deployment/coredns", "daemonset/kube-proxy")
	t.Run("look-alikes are silent, and what must exist is missing", c.lookAlikesAreSilent)
	t.Run("the newest releases raise nothing", c.newestReleasesRaiseNothing)
}

// markNode gives the node one of its labels or annotations.
func (c cluster) markNode(t *testing.T, field, key, value string) (unmark func()) {
	t.Helper()
	set := func(value string) {
		c.kubectl(t, "patch", "node", lab.NodeName, "--type=merge", "-p", fmt.Sprintf(`{"metadata": {%q: {%q: %s}}}`, field, key, value))
	}
	set(strconv.Quote(value))
	return func() { set("null") }
}

func (c cluster) lookAlikesAreSilent(t *testing.T) {
	// More than a page of others come first.
	var manifest strings.Builder
	for i := range 260 {
		manifest.WriteString(addonDeployment(fmt.Sprint("app-", i), "example.com/app:1.0", "", ""))
	}
	c.apply(t, manifest.String()+
		addonDeployment("coredns", "example.com/my-coredns:1.11.1", "", "")+
		addonDeployment("coredns-dashboard", "example.com/coredns/dashboard:1.11.1", "", "")+
		addonDeployment("idle", "example.com/coredns:1.11.1", "replicas: 0,", "")+
		addonDeployment("zones", "example.com/coredns:1.11.1", "", "volumes: [{name: v, configMap: {name: zones}}],")+
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: zones, namespace: default}, data: {Corefile: ". {\n  whoami\n}"}}`)
	found := c.check(t, "--config.file", writeFile(t, "config.yaml", "{workloads: {watch: [default]}, mustExist: [coredns, kubelet, etcd]}"))
	found.requireAddons(t)
	found.requireProblems(t, want{check: report.CheckDiscovery, component: "coredns", status: report.Failing, reason: report.ReasonMissing})
	found.require(t, want{component: "kubelet", target: "presence", status: report.OK})
	found.require(t, want{component: "etcd", target: "presence", status: report.Skipped})
}

const releasesDir = "../../shared/releases"

// addonRelease is a row of the releases' index.
type addonRelease struct{ file, name, version, option, namespace string }

// addonReleases skips the test where they are absent.
func addonReleases(t *testing.T) []addonRelease {
	t.Helper()
	index, err := os.ReadFile(filepath.Join(releasesDir, "index.tsv"))
	if errors.Is(err, fs.ErrNotExist) {
		t.Skipf("%s is absent: add-ons' own manifests are not part of this repository", releasesDir)
	}
	must(t, err)
	reader := csv.NewReader(strings.NewReader(string(index)))
	reader.Comma, reader.LazyQuotes = '\t', true
	rows, err := reader.ReadAll()
	must(t, err)
	var releases []addonRelease
	for _, row := range rows[1:] {
		releases = append(releases, addonRelease{row[0], row[1], row[2], row[3], row[4]})
	}
	return releases
}

// asHelmInstalls returns r's objects as JSON, with their namespaces and Helm's
// annotations. Their keys sort in an order in which they can be applied.
func (r addonRelease) asHelmInstalls(t *testing.T) map[string]string {
	t.Helper()
	objects := map[string]string{}
	for document := range strings.SplitSeq(readFile(t, filepath.Join(releasesDir, r.file)), "\n---\n") {
		var object unstructured.Unstructured
		if must(t, yaml.Unmarshal([]byte(document), &object.Object)); object.Object == nil || object.GetKind() == "Pod" {
			continue // Pods are charts' tests.
		}
		for key, value := range map[string]string{"meta.helm.sh/release-name": r.name, "meta.helm.sh/release-namespace": r.namespace} {
			must(t, unstructured.SetNestedField(object.Object, value, "metadata", "annotations", key))
		}
		if object.GetNamespace() == "" {
			object.SetNamespace(r.namespace)
		}
		text, err := object.MarshalJSON()
		must(t, err)
		namespace := object.GetNamespace()
		if objects["0 "+namespace] = fmt.Sprintf(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": %q}}`, namespace); object.GetKind() == "Namespace" {
			continue
		} else if strings.HasPrefix(object.GetKind(), "Cluster") {
			namespace = ""
		}
		objects[fmt.Sprint(1, object.GetKind(), " ", namespace, "/", object.GetName())] = string(text)
	}
	return objects
}

func (c cluster) newestReleasesRaiseNothing(t *testing.T) {
	newest := map[string]addonRelease{}
	for _, r := range addonReleases(t) {
		if old, seen := newest[r.name]; r.option == "-" && (!seen || version.MustParseGeneric(old.version).LessThan(version.MustParseGeneric(r.version))) {
			newest[r.name] = r
		}
	}
	unpinned(t)
	e := c.serve(t, "--interval=1h")
	// A bundle such as kube-prometheus has its own copies of other add-ons, under the same names.
	objects := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(newest)) {
		maps.Copy(objects, newest[name].asHelmInstalls(t))
	}
	var manifest strings.Builder
	for _, id := range slices.Sorted(maps.Keys(objects)) {
		manifest.WriteString(objects[id])
	}
	c.installAddon(t, manifest.String())
	c.check(t).requireSilent(t)
	e.requireQuiet(t)
	c.foresee(t, "1.37").requireSilent(t)
}
