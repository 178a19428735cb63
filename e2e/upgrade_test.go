//go:build e2e

package e2e

import (
	"errors"
	"net/http"
	"regexp"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// foresee asks what an upgrade to a version such as 1.37.2 would break.
func (c cluster) foresee(t *testing.T, version string) outcome {
	t.Helper()
	return outcomeOf(t, run(t, "preflight", "--output=json", "--kubeconfig", c.Kubeconfig, "--kubernetes.version="+version))
}

func TestAnUpgradeIsForeseen(t *testing.T) {
	t.Parallel()
	predictionHolds(t, "1.33.4", "1.34.3", "deviceclasses")
}

// predictionHolds holds a prediction against the upgrade itself, once with its fixes, and once when they
// are taken back. stuckOn is a resource that the newer scheduler cannot start without.
func predictionHolds(t *testing.T, from, to, stuckOn string, more ...want) {
	t.Helper()
	frozen := want{component: "kube-scheduler", target: "system:kube-scheduler", status: report.Failing, says: []string{"autoupdate", stuckOn}}
	second := want{component: "kube-system/second", target: "ClusterRole second", status: report.Failing, says: []string{stuckOn}}
	copied := want{component: "user batch", target: "ClusterRole batch", status: report.Warning, says: []string{"There is no command"}}
	c := startCluster(t, lab.Options{Version: from, ControllerManager: true})
	unpinned(t)
	must(t, c.InstallAddons(t.Context()))
	c.foresee(t, to).requireSilent(t)
	c.fallBehind(t)
	c.check(t).requireSilent(t)
	predicted := c.foresee(t, to)
	predicted.requireProblems(t, append([]want{frozen, second, copied}, more...)...)
	predicted.requireExit(t, 2)

	s := &stage{cluster: c, api: c.authority(t)}
	unfixed := s.rbacObjects(t)
	for _, w := range append([]want{frozen, second}, more...) {
		s.paste(t, predicted.root(t, w).Fix)
	}
	fixed := s.rbacObjects(t)
	s.check(t).requireSilent(t)
	s.foresee(t, to).requireProblems(t, copied)
	must(t, s.Upgrade(t.Context(), to))
	scheduler, err := s.StartScheduler(t.Context())
	must(t, err)
	t.Cleanup(scheduler.Kill)
	eventually(t, "the scheduler places a pod", s.bindsPod(t, "fixed"))
	s.check(t).requireSilent(t)
	scheduler.Kill()

	for path, object := range fixed {
		if before := unfixed[path]; before == nil {
			must(t, s.api.call(t.Context(), http.MethodDelete, path, nil, nil))
		} else if before.GetResourceVersion() != object.GetResourceVersion() {
			before.SetResourceVersion("")
			must(t, s.api.call(t.Context(), http.MethodPut, path, before, nil))
		}
	}
	for _, result := range predicted.matching(want{check: report.CheckUpgrade, reason: report.ReasonDenied}) {
		if who, p, isDenial := foreseenDenial(result); isDenial {
			eventually(t, "the API server refuses what was foreseen", func() error {
				allowed, err := s.api.allows(t.Context(), who, p)
				if allowed {
					return errors.New(result.Message)
				}
				return err
			})
		} else if result.CausedBy != nil {
			t.Errorf("not understood: %s", result.Message)
		}
	}
	earlier := len(scheduler.Log())
	scheduler, err = s.StartScheduler(t.Context())
	must(t, err)
	t.Cleanup(scheduler.Kill)
	isPlaced := s.bindsPod(t, "unfixed")
	found := s.check(t)
	found.require(t, want{component: "kube-scheduler", target: stuckOn, status: report.Failing})
	for _, result := range found.matching(want{reason: report.ReasonDenied}) {
		if len(predicted.matching(want{component: result.Component, target: result.Target})) == 0 {
			t.Errorf("it was not foreseen: %s", result.Message)
		}
	}
	eventually(t, "the scheduler is refused", func() error {
		if !regexp.MustCompile(stuckOn + `\S* is forbidden`).MatchString(scheduler.Log()[earlier:]) {
			return errors.New("its log does not say so")
		}
		return nil
	})
	if isPlaced() == nil {
		t.Error("the scheduler works without a fix")
	}
}

// rbacObjects returns every role and binding by its path in the API.
func (s *stage) rbacObjects(t *testing.T) map[string]*unstructured.Unstructured {
	t.Helper()
	objects := map[string]*unstructured.Unstructured{}
	for _, resource := range []string{"clusterroles", "clusterrolebindings", "roles", "rolebindings"} {
		var list unstructured.UnstructuredList
		must(t, s.api.call(t.Context(), http.MethodGet, rbacPath(resource, ""), nil, &list))
		for _, object := range list.Items {
			objects[rbacPath(resource, object.GetNamespace())+"/"+object.GetName()] = &object
		}
	}
	return objects
}

// fallBehind makes the roles that an upgrade leaves behind, and a node with room for pods.
func (c cluster) fallBehind(t *testing.T) {
	t.Helper()
	c.kubectl(t, "patch", "node", lab.NodeName, "--subresource=status", "--type=merge", "-p", `{"status": {"allocatable": {"pods": "110", "cpu": "8", "memory": "8Gi"}}}`)
	c.kubectl(t, "annotate", "--overwrite", "clusterrole", "system:kube-scheduler", "system:controller:node-controller", rbacv1.AutoUpdateAnnotationKey+"=false")
	scheduling := c.kubectl(t, "get", "clusterrole", "system:kube-scheduler", "--output=jsonpath={.rules}")
	objects := deployment("kube-system", "second", "second", "image: kube-scheduler") + clusterGrant("second", "kube-system", "second", scheduling)
	for name, rules := range map[string]string{
		"batch":  scheduling,
		"debug":  `[{verbs: [get], apiGroups: [""], resources: [pods/exec, pods/attach]}]`,
		"reader": `[{verbs: [get], apiGroups: ["*"], resources: ["*"]}]`,
	} {
		objects += "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: " + name + "}, rules: " + rules + "}\n" + userBinding(name)
	}
	c.apply(t, objects)
}

var foreseenMessage = regexp.MustCompile(`^From 1\.\d+, (user|service account) (\S+) may not (\S+) ([a-z]+)\.?([a-z0-9.]*)(/[a-z]+)?\. `)

// foreseenDenial reads who is to be refused what, as a person would.
func foreseenDenial(r report.Result) (who principal, p power, isDenial bool) {
	m := foreseenMessage.FindStringSubmatch(r.Message)
	if m == nil {
		return who, p, false
	}
	if m[1] == "service account" {
		m[2] = "system:serviceaccount:" + strings.Replace(m[2], "/", ":", 1)
	}
	return principalOf(m[2]), power{verb: m[3], resource: m[4] + m[6], group: m[5]}, true
}

func (c cluster) versionsAreRefused(t *testing.T) {
	unpinned(t)
	for version, words := range map[string]string{"1.19": "is older than the cluster's", "1.99": "cannot check 1.99", "next": "expected a version such as"} {
		if got := run(t, "preflight", "--kubeconfig", c.Kubeconfig, "--kubernetes.version="+version); got.exitCode != 3 || !strings.Contains(got.stderr, words) {
			t.Errorf("%s: want exit status 3 and %q, got %+v", version, words, got)
		}
	}
	c.foresee(t, c.Version).requireSilent(t)
}
