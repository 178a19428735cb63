//go:build e2e

package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func (c cluster) controllerManagerIsForbiddenBriefly(t *testing.T) {
	const (
		component = "kube-controller-manager"
		configMap = "extension-apiserver-authentication"
	)
	manager := c.HostPath("/etc/kubernetes/controller-manager.conf")
	gauge := []string{"component", component, "verb", "get", "resource_name", configMap}

	// With an hour's interval, only the watch can see what follows.
	e := c.serve(t, "--interval=1h")
	e.awaitSilence(t)
	e.await(t, 1, "kubeauth_permission_allowed", gauge...)

	began := time.Now()
	repair := c.forbidControllerManager(t)
	c.requireRefused(t, manager, "/api/v1/namespaces/kube-system/configmaps/"+configMap, "Forbidden")

	e.await(t, 0, "kubeauth_permission_allowed", gauge...)
	e.await(t, 1, "kubeauth_problem", "component", component, "reason", "denied", "status", "failing")
	broken := c.check(t)
	broken.requireExit(t, 2)
	broken.requireProblems(t, want{
		component: component, target: "ClusterRole system:kube-controller-manager", status: report.Failing, reason: report.ReasonDenied,
		says: []string{configMap, "kubectl"},
	})

	repair()
	c.requireServed(t, manager, "/api/v1/namespaces/kube-system/configmaps/"+configMap)
	trace := e.awaitSilence(t).series("kubeauth_problem_last_seen_timestamp_seconds", "target", "ClusterRole system:kube-controller-manager")
	if len(trace) != 1 || trace[0].Metric["component"] != component || float64(trace[0].Value) < float64(began.Unix()) {
		t.Errorf("want one trace of the denial, got %v", trace)
	}
	if log := e.Log(); strings.Count(log, "Problem found") != 1 || strings.Count(log, "Problem ended") != 1 {
		t.Errorf("want each change logged once, got:\n%s", log)
	}
	c.check(t).requireSilent(t)
	c.kubectl(t, "-n", "kube-system", "patch", "rolebinding", "system::extension-apiserver-authentication-reader", "-p",
		`{"subjects":[{"kind":"User","name":"system:kube-controller-manager"},{"kind":"User","name":"system:kube-scheduler"}]}`)
}

// forbidControllerManager takes both grants through which it reads the
// authentication ConfigMap. The first is no loss while the second covers it.
func (c cluster) forbidControllerManager(t *testing.T) (repair func()) {
	t.Helper()
	binding := []string{"-n", "kube-system", "rolebinding", "system::extension-apiserver-authentication-reader"}
	c.kubectl(t, slices.Concat([]string{"patch"}, binding, []string{"-p", `{"subjects":[{"kind":"User","name":"system:kube-scheduler"}]}`})...)
	return c.dropResource(t, "system:kube-controller-manager", "configmaps")
}

// dropResource takes resources out of every rule of a ClusterRole, as an upgrade might.
func (c cluster) dropResource(t *testing.T, clusterRole string, resources ...string) (restore func()) {
	t.Helper()
	var role rbacv1.ClusterRole
	must(t, json.Unmarshal([]byte(c.kubectl(t, "get", "clusterrole", clusterRole, "-o", "json")), &role))
	setRules := func(rules []rbacv1.PolicyRule) {
		patch, err := json.Marshal(map[string][]rbacv1.PolicyRule{"rules": rules})
		must(t, err)
		c.kubectl(t, "patch", "clusterrole", clusterRole, "--type=merge", "-p", string(patch))
	}

	var kept []rbacv1.PolicyRule
	for _, rule := range role.DeepCopy().Rules {
		rule.Resources = slices.DeleteFunc(rule.Resources, func(r string) bool { return slices.Contains(resources, r) })
		if len(rule.Resources)+len(rule.NonResourceURLs) > 0 {
			kept = append(kept, rule)
		}
	}
	setRules(kept)
	return func() { setRules(role.Rules) }
}
