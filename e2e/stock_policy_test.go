//go:build e2e

package e2e

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/faultproxy"
	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// grantsOf returns each request that the API server says a user is granted in kube-system.
func (c cluster) grantsOf(t *testing.T, user string) []string {
	t.Helper()
	var review struct {
		Status struct{ ResourceRules, NonResourceRules []rbacv1.PolicyRule }
	}
	must(t, newDirectClient(t, c.Config()).send(t.Context(), http.Header{"Impersonate-User": {user}},
		http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
		json.RawMessage(`{"spec": {"namespace": "kube-system"}}`), &review))
	var grants []string
	for _, rule := range slices.Concat(review.Status.ResourceRules, review.Status.NonResourceRules) {
		for request := range rbac.Requests(rule, "") {
			grants = append(grants, request.String())
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(grants)))
}

// stockIsDamaged damages three stock objects, each in another way. The fixes must give back exactly what was lost.
func (c cluster) stockIsDamaged(t *testing.T) {
	const scheduler, autoscaler, ttl = "system:kube-scheduler", "horizontal-pod-autoscaler", "ttl-controller"
	// As the controller-manager does for each controller that it starts.
	for _, controller := range []string{autoscaler, ttl, "job-controller"} {
		c.apply(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: kube-system, name: "+controller+"}}")
	}
	grants := func() [][]string {
		return [][]string{c.grantsOf(t, scheduler), c.grantsOf(t, systemAccount(autoscaler)), c.grantsOf(t, systemAccount(ttl))}
	}
	before := grants()
	c.dropResource(t, scheduler, "tokenreviews") // No profile names it.
	c.kubectl(t, "delete", "clusterrolebinding/system:controller:"+autoscaler, "clusterrole/system:controller:"+ttl)
	got := c.check(t)
	got.requireProblems(t,
		want{component: "kube-scheduler", status: report.Warning, says: []string{"stock ClusterRole " + scheduler + " has lost rules", "kubectl"}},
		want{component: autoscaler, target: "system:controller:" + autoscaler, status: report.Failing},
		want{check: report.CheckBinding, component: ttl, reason: report.ReasonRoleMissing},
	)
	c.mendAll(t, got)
	if diff := cmp.Diff(before, grants()); diff != "" {
		t.Errorf("the fixes have not restored the grants (-before +after):\n%s", diff)
	}
}

func (c cluster) nodeScopeGrantsNothing(t *testing.T) {
	c.kubectl(t, "delete", "clusterrolebinding", "system:kube-scheduler")
	defer c.apply(t, bindingOf("system:kube-scheduler", "system:kube-scheduler", "User system:kube-scheduler"))
	cause := want{component: "kube-scheduler", status: report.Failing}
	if fix := c.copyHost(t).check(t).root(t, cause).Fix.String(); strings.Contains(fix, "kubectl") || !strings.Contains(fix, "cluster scope") {
		t.Errorf("want no grant of the few requests that a node tries, got:\n%s", fix)
	}
}

func (c cluster) serverIsNewer(t *testing.T) {
	p := c.behindProxy(t, c.powerfulAccount(t, "from-the-future"), 0)
	p.proxy.Set(faultproxy.Answer(http.StatusOK, "application/json", `{"gitVersion": "v1.99.0"}`).Only(faultproxy.PathHas("/version")))
	// What these ask for depends on the version.
	disabled := "disable: [kube-scheduler]"
	if c.Minor() < 24 {
		disabled = "disable: [kube-scheduler, node-join]"
	}
	args := []string{"--kubeconfig", writeFile(t, "kubeconfig", p.redirected(t, p.account)), "--config.file", writeFile(t, "config.yaml", disabled)}

	if done := run(t, append([]string{"check"}, args...)...); done.exitCode != 0 || strings.Count(done.stdout, "Kubernetes 1.99 is newer than") != 1 {
		t.Errorf("want no problem, and it said once that the version is not known, got:\n%s", done.stdout)
	}
	// Only the field manager shows that the newer version has not dropped the rule itself.
	defer c.dropResource(t, "system:controller:ttl-controller", "nodes")()
	runCheck(t, args...).requireProblems(t, want{component: "ttl-controller", status: report.Warning})
}

func (c cluster) stockPolicyIsLost(t *testing.T) {
	stock := func() []string {
		return slices.DeleteFunc(strings.Fields(c.kubectl(t, "get", "clusterrolebindings", "-o=name")), func(name string) bool {
			return !regexp.MustCompile(`/(system:|kubeadm:node-autoapprove-certificate|cluster-admin$)`).MatchString(name)
		})
	}
	before := stock()
	repair := c.deleteClusterRoleBindings(t)
	cause := want{target: "stock policy", status: report.Failing, says: []string{"leaves out", "kubeadm:kubelet-bootstrap", "system:masters", "super-admin.conf"}}
	got := c.check(t)
	// Each of the three bindings for joining is a problem of its own, with no command.
	join := want{component: "node-join", says: []string{"There is no command"}}
	got.requireProblems(t, cause, join, join, join)
	c.mend(t, got, cause)
	if diff := cmp.Diff(before, stock()); diff != "" {
		t.Errorf("one paste has not restored the stock bindings (-before +after):\n%s", diff)
	}
	c.requireServed(t, c.HostPath("/etc/kubernetes/scheduler.conf"), "/api/v1/nodes")
	repair()
}

func TestFeatureGatesTakeRulesAway(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{Version: lab.DefaultVersion, APIServerFlags: []string{"--feature-gates=AllBeta=false,DynamicResourceAllocation=false"}})
	if grants := c.grantsOf(t, "system:kube-scheduler"); slices.Contains(grants, "list deviceclasses.resource.k8s.io") {
		t.Fatal("the gate has taken nothing away")
	}
	c.kubectl(t, "create", "serviceaccount", "--namespace=kube-system", "resource-claim-controller") // Left from when it was on.
	c.check(t).requireSilent(t)
}
