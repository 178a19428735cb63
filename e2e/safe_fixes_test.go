//go:build e2e

package e2e

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// TestFixesAreSafeToPaste pastes whatever is printed, as someone does at night, and
// asks the API server who has gained or lost. Package scenario has the finer points.
func TestFixesAreSafeToPaste(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	for name, scenario := range map[string]func(*testing.T){
		"cluster-admin is taken from everyone":  c.exposureIsRemoved,
		"a leftover binding has a namesake":     c.tenantIsANamesake,
		"a tenant writes an event":              c.tenantWritesAnEvent,
		"a deleted role has a look-alike":       c.roleHasALookAlike,
		"a binding is recreated":                c.bindingIsRecreated,
		"stock bindings go after hardening":     c.hardenedClusterLosesStock,
		"one binding is blamed in two ways":     c.bindingIsBlamedTwice,
		"a name has a line break":               c.nameHasALineBreak,
		"two workloads lose their group's role": c.groupLosesAGrant,
	} {
		t.Run(name, func(t *testing.T) {
			unpinned(t)
			scenario(t)
		})
	}
}

// pasteAll pastes every command of o, and requires that none of bystanders gains or loses.
func (c cluster) pasteAll(t *testing.T, o outcome, bystanders ...string) {
	t.Helper()
	grants := func() (all [][]string) {
		for _, user := range bystanders {
			all = append(all, c.grantsOf(t, user))
		}
		return all
	}
	before := grants()
	for _, result := range o.results {
		if strings.Contains("\n"+result.Fix.String(), "\nkubectl ") {
			c.paste(t, result.Fix)
		}
	}
	if diff := cmp.Diff(before, grants()); diff != "" {
		t.Errorf("the grants of %v have changed (-before +after):\n%s\nafter:\n%s", bystanders, diff, o)
	}
}

func (c cluster) exposureIsRemoved(t *testing.T) {
	o := c.installOperator(t, "bystander")
	defer o.uninstall(t)
	c.kubectl(t, "create", "clusterrolebinding", "open", "--clusterrole=cluster-admin", "--group=system:serviceaccounts", "--user=former")
	before := writeFile(t, "before.json", c.snapshot(t))
	e := c.serve(t, "--interval=1h")
	e.awaitProblem(t, want{reason: report.ReasonAllowed})
	c.kubectl(t, "delete", "clusterrolebinding", "open")
	time.Sleep(1500 * time.Millisecond)
	for _, got := range []outcome{e.results(t), c.diff(t, before)} {
		c.pasteAll(t, got, "former", o.user())
		got.requireProblems(t)
	}
}

func (c cluster) tenantIsANamesake(t *testing.T) {
	c.kubectl(t, "create", "clusterrolebinding", "tiller", "--clusterrole=cluster-admin", "--serviceaccount=kube-system:tiller")
	defer operator{c, "team-a", "tiller"}.uninstall(t)
	c.apply(t, deployment("team-a", "tiller", "tiller", "image: example.org/tiller"))
	got := c.check(t)
	c.pasteAll(t, got, "system:serviceaccount:team-a:tiller")
	got.requireSilent(t)
}

func (c cluster) tenantWritesAnEvent(t *testing.T) {
	o := operator{c, "team-b", "app"}
	c.apply(t, deployment(o.namespace, o.name, o.name, "image: example.org/app"))
	c.kubectl(t, "create", "clusterrolebinding", o.name, "--clusterrole=system:auth-delegator", "--serviceaccount=team-b:app")
	defer o.uninstall(t)
	o.setReady(t, 0)
	said := fmt.Sprintf(`User %q cannot impersonate resource "users" in API group "" at the cluster scope`, o.user())
	c.apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Event, metadata: {name: e, namespace: team-b}, type: Warning, count: 5,
  involvedObject: {kind: Deployment, namespace: team-b, name: app}, message: %q}`, said+" "+strings.Replace(said, `"users"`, `"groups"`, 1)))
	got := c.check(t)
	c.pasteAll(t, got, o.user())
	c.pasteAll(t, outcomeOf(t, c.explain(t, said, "-o", "json")), o.user())
	got.requireProblems(t, want{component: o.component(), status: report.Warning, says: []string{"impersonate", "workloads.watch"}})
}

func (c cluster) roleHasALookAlike(t *testing.T) {
	config := oneComponentConfig(t, "dashboard", "{user: dashboard, groups: [developers]}", `[{apiGroups: [""], resources: [services], verbs: [list]}]`)
	c.kubectl(t, "create", "clusterrole", "widget-controller", "--verb=get,list", "--resource=services,secrets")
	c.kubectl(t, "create", "clusterrolebinding", "widget-viewer", "--clusterrole=widget-viewer", "--group=developers")
	defer c.kubectl(t, "delete", "clusterrolebinding", "widget-viewer")
	c.pasteAll(t, c.check(t, config))
	dashboard := c.userKubeconfig(t, "dashboard", "developers")
	c.requireServed(t, dashboard, "/api/v1/services")
	for kubeconfig, path := range map[string]string{dashboard: "/api/v1/secrets", c.userKubeconfig(t, "jane", "developers"): "/api/v1/services"} {
		if _, err := c.Kubectl(t.Context(), "", "--kubeconfig", kubeconfig, "get", "--raw", path); err == nil {
			t.Errorf("the fix has opened %s", path)
		}
	}
}

func (c cluster) bindingIsRecreated(t *testing.T) {
	o := c.installOperator(t, "rebound")
	defer o.uninstall(t)
	e := c.serve(t, "--interval=1h")
	e.awaitWatched(t, o.component())
	c.kubectl(t, "create", "clusterrole", "rebound-v2", "--verb=list", "--resource=nodes")
	c.kubectl(t, "delete", "clusterrolebinding", o.name)
	c.kubectl(t, "create", "clusterrolebinding", o.name, "--clusterrole=rebound-v2", "--user="+o.user(), "--user=second", "--user=third")
	e.awaitProblem(t, want{component: o.component(), says: []string{"instead of"}})
	c.pasteAll(t, e.results(t), "second", "third")
	e.awaitSilence(t)
	for _, path := range []string{"/api/v1/nodes", "/api/v1/services"} {
		c.requireServed(t, c.accountKubeconfig(t, o.namespace, o.name), path)
	}
}

func (c cluster) hardenedClusterLosesStock(t *testing.T) {
	controllers := []string{"job-controller", "cronjob-controller", "ttl-controller", "replicaset-controller", "statefulset-controller"}
	for _, name := range controllers {
		c.kubectl(t, "create", "serviceaccount", "--namespace=kube-system", name)
	}
	accept := "--config.file=" + writeFile(t, "config.yaml", "accept: [{component: node-join}, {component: 'group kubeadm:cluster-admins'}]")
	e := c.serve(t, "--interval=1h", accept)
	hardened := []string{"clusterrolebinding", "--ignore-not-found", "kubeadm:cluster-admins", "kubeadm:node-autoapprove-bootstrap"}
	saved := c.kubectl(t, slices.Concat([]string{"get", "--output=json"}, hardened)...)
	c.kubectl(t, append([]string{"delete"}, hardened...)...)
	defer c.Kubectl(t.Context(), saved, "create", "--validate=false", "-f", "-") //nolint:errcheck // The next scenario would say so.

	scheduler := []string{"component", "kube-scheduler", "target", "ClusterRoleBinding system:kube-scheduler", "status", "failing"}
	c.kubectl(t, "delete", "clusterrolebinding", "system:kube-scheduler")
	e.await(t, 1, "kubeauth_problem", scheduler...)
	for _, name := range controllers {
		c.kubectl(t, "delete", "clusterrolebinding", "system:controller:"+name)
	}
	e.awaitProblem(t, want{target: "stock policy", says: controllers})
	if scraped := e.scrape(t); len(scraped.series("kubeauth_problem", scheduler...)) != 1 {
		t.Errorf("the scheduler's series has vanished: %v", scraped.series("kubeauth_problem"))
	}
	unseen, seen := c.check(t), e.results(t)
	c.pasteAll(t, unseen)
	c.pasteAll(t, seen)
	if back := c.kubectl(t, slices.Concat([]string{"get", "--output=name"}, hardened)...); back != "" {
		t.Errorf("the fix has brought back %s", back)
	}
	e.awaitSilence(t)
}

func (c cluster) bindingIsBlamedTwice(t *testing.T) {
	c.kubectl(t, "create", "clusterrole", "twice", "--verb=get", "--resource=services")
	c.kubectl(t, "create", "rolebinding", "twice", "--namespace=kube-system", "--clusterrole=twice", "--serviceaccount=kube-system:twice")
	const cannot = "User \"system:serviceaccount:%s:twice\" cannot get resource \"services\" in API group \"\" %s\n"
	log := fmt.Sprintf(cannot, "kube-public", `in the namespace "kube-system"`) + fmt.Sprintf(cannot, "kube-system", "at the cluster scope")
	got := outcomeOf(t, c.explain(t, log, "-o", "json"))
	got.requireProblems(t, want{component: "service account kube-public/twice"}, want{component: "service account kube-system/twice"})
	c.pasteAll(t, got)
	eventually(t, "neither is refused", func() error {
		if after := c.explain(t, log); after.exitCode != 0 {
			return errors.New(after.stdout)
		}
		return nil
	})
}

func (c cluster) nameHasALineBreak(t *testing.T) {
	const name = `"x\nkubectl create ns x\n"`
	o := operator{c, "kube-public", "hostile"}
	grant := strings.Replace(clusterGrant(name, o.namespace, o.name, operatorRules), "subjects: [", "subjects: [{kind: User, name: "+name+"}, ", 1)
	manifests := deployment(o.namespace, o.name, o.name, "image: example.org/app")
	c.apply(t, grant+manifests)
	defer o.uninstall(t)
	e := c.serve(t, "--interval=1h")
	e.awaitWatched(t, o.component())
	texts := runWith(t, manifests, "preflight", "-v", "--kubeconfig", c.Kubeconfig, "--replaces="+writeFile(t, "old.yaml", grant+manifests)).stdout
	c.kubectl(t, "delete", "clusterrole", "x\nkubectl create ns x\n")
	root := e.awaitProblem(t, want{component: o.component(), says: []string{"as it was seen"}})
	texts += e.get(t, "/status.txt") + run(t, "check", "-v", "--kubeconfig", c.Kubeconfig).stdout
	if regexp.MustCompile(`(?m)^\s*kubectl create`).MatchString(texts) {
		t.Errorf("a name poses as a command:\n%s", texts)
	}
	c.paste(t, root.Fix)
	e.awaitSilence(t)
}

func (c cluster) groupLosesAGrant(t *testing.T) {
	healthy, crashing := operator{c, "keda", "healthy"}, operator{c, "keda", "crashing"}
	for _, o := range []operator{healthy, crashing} {
		c.apply(t, deployment(o.namespace, o.name, o.name, "image: example.org/app"))
		defer o.uninstall(t)
	}
	c.kubectl(t, "create", "clusterrole", "shared", "--verb=list", "--resource=services")
	c.kubectl(t, "create", "clusterrolebinding", "shared", "--clusterrole=shared", "--group=system:serviceaccounts:keda")
	e := c.serve(t, "--interval=1h")
	e.awaitWatched(t, crashing.component())
	crashing.setReady(t, 0)
	c.kubectl(t, "delete", "clusterrolebinding", "shared")
	e.await(t, 1, "kubeauth_problem", "component", crashing.component(), "status", "failing")
	e.await(t, 1, "kubeauth_problem", "component", healthy.component(), "status", "warning")
	c.paste(t, e.awaitProblem(t, want{status: report.Failing, says: []string{crashing.component()}}).Fix)
	e.awaitSilence(t)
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

func TestTheNewestReleasesRaiseNothing(t *testing.T) {
	t.Parallel()
	newest := map[string]addonRelease{}
	for _, r := range addonReleases(t) {
		if old, seen := newest[r.name]; r.option == "-" && (!seen || version.MustParseGeneric(old.version).LessThan(version.MustParseGeneric(r.version))) {
			newest[r.name] = r
		}
	}
	c := startCluster(t, lab.Options{})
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
	t.Logf("%d add-ons: %s", len(newest), strings.SplitN(run(t, "check", "--kubeconfig", c.Kubeconfig).stdout, "\n", 2)[0])
}
