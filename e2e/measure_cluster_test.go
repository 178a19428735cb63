//go:build e2e && measure

package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

func TestBenchLargeCluster(t *testing.T) {
	c := startCluster(t, lab.Options{ControllerManager: true})
	c.StopControllerManager() // Its accounts stay, and it sends no reviews of its own.
	client := c.client(t)
	createEach(t, 2, 5, func(ctx context.Context, i int) error { return createNode(ctx, client, i) })
	c.measureRound(t, "5 nodes")

	createEach(t, 6, 5000, func(ctx context.Context, i int) error { return createNode(ctx, client, i) })
	createEach(t, 1, 6000, func(ctx context.Context, i int) error { return createTenant(ctx, client, i) })
	c.measureRound(t, "5,000 nodes and 24,000 RBAC objects")

	createEach(t, 1, 10000, func(ctx context.Context, i int) error {
		if i <= watchedWorkloads { // A ClusterRoleBinding names its account.
			return createWorkload(ctx, client, fmt.Sprint("tenant-", i))
		}
		return createWorkload(ctx, client, fmt.Sprint("app-", i))
	})
	rolledOut := time.Now()
	c.measureRound(t, "those and 10,000 workloads")

	t.Run("check", c.measureCheck)
	t.Run("tenants", c.measureTenants)
	// For ten minutes the pods of a new workload are read every interval.
	t.Run("rest", func(t *testing.T) { c.measureRest(t, rolledOut.Add(10*time.Minute)) })
	t.Run("losses", c.measureLosses)
}

const watchedWorkloads = 500

// measureCheck has kubectl list the kinds that check lists whole, which leaves out Nodes.
func (c cluster) measureCheck(t *testing.T) {
	unpinned(t)
	var ours, theirs []time.Duration
	for range 3 {
		start := time.Now()
		done := run(t, "check", "--output=json", "--kubeconfig", c.Kubeconfig)
		ours = append(ours, time.Since(start).Round(10*time.Millisecond))
		outcomeOf(t, done).requireSilent(t)
		start = time.Now()
		c.kubectl(t, "get", "--all-namespaces", "deployments,daemonsets,statefulsets,cronjobs,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings")
		theirs = append(theirs, time.Since(start).Round(10*time.Millisecond))
	}
	figure(t, "check takes %v, and kubectl get %v (medians of 3)", percentile(ours, 50), percentile(theirs, 50))
}

func (c cluster) measureRest(t *testing.T, from time.Time) {
	const period = 4 * time.Minute // An idle API server collects its garbage every two minutes.
	// At the default interval the cost is less than the idle server's variation, so rounds come six times as often.
	const interval = 10 * time.Second
	const rounds = float64(period / interval)
	// over returns the API server's share of a core, and its lists by resource.
	over := func() (float64, map[model.LabelValue]float64) {
		lists := map[model.LabelValue]float64{}
		count := func(sign float64) {
			for _, sample := range parseSamples(t, c.kubectl(t, "get", "--raw", "/metrics")).series("apiserver_request_total", "verb", "LIST") {
				lists[sample.Metric["resource"]] += sign * float64(sample.Value)
			}
		}
		count(-1)
		cpu := cpuOf(t, c.API.Process().PID())
		time.Sleep(period)
		cpu = cpuOf(t, c.API.Process().PID()) - cpu
		count(1)
		maps.DeleteFunc(lists, func(_ model.LabelValue, count float64) bool { return count == 0 })
		return cpu / period.Seconds(), lists
	}
	idle, ownLists := over()
	time.Sleep(time.Until(from))
	e := c.serve(t, "--interval="+interval.String())
	c.settledReviews(t)
	cpu := cpuOf(t, e.PID())
	busy, lists := over()
	figure(t, "at rest it takes %.2f s of CPU a round, and %s", (cpuOf(t, e.PID())-cpu)/rounds, memoryOf(t, e.PID()))
	e.awaitSilence(t)
	figure(t, "in %v rounds the API server took %.2f%% of a core and answered the lists %v; without the exporter, %.2f%% and %v", rounds, 100*busy, lists, 100*idle, ownLists)
	figure(t, "at a round a minute that is %.2f%% of a core", 100*(busy-idle)*interval.Minutes())
}

func (c cluster) measureTenants(t *testing.T) {
	const seconds, perSecond = 20, 20
	c.kubectl(t, "create", "namespace", "team")
	client, e := c.client(t), c.serve(t, "--interval=1h")
	reviews, cpu := c.settledReviews(t), cpuOf(t, e.PID())
	pace := time.Tick(time.Second / perSecond)
	for i := range seconds * perSecond {
		<-pace
		binding := &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("everyone-", i)}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: fmt.Sprint("tenant-", i+1)},
			Subjects: []rbacv1.Subject{{Kind: "Group", Name: "system:authenticated"}},
		}
		must(t, client.Request(http.MethodPost, rbacv1.SchemeGroupVersion.WithResource("rolebindings"), "team").Body(binding).Do(t.Context()).Error())
	}
	figure(t, "%d bindings to system:authenticated in %d s: %v reviews and %.1f s of CPU; %s",
		seconds*perSecond, seconds, c.settledReviews(t)-reviews, cpuOf(t, e.PID())-cpu, memoryOf(t, e.PID()))
	e.awaitSilence(t)
}

func (c cluster) measureLosses(t *testing.T) {
	e := c.serve(t, "--interval=10s", "--state.configmap=kube-system/history")
	e.await(t, watchedWorkloads, "kubeauth_watched_workloads", "depth", "history")
	healthy := len(e.scrape(t).own())
	var delays []time.Duration
	for i := 1; i <= 20; i++ {
		name, start := fmt.Sprint("tenant-", i), time.Now()
		c.kubectl(t, "patch", "clusterrole", name, "--type=json", "-p", `[{"op": "remove", "path": "/rules/0"}]`)
		e.await(t, 1, "kubeauth_problem", "component", "default/"+name)
		delays = append(delays, time.Since(start).Round(10*time.Millisecond))
	}
	figure(t, "from a loss to its problem: %v at the median and %v at worst, with %d series for each workload",
		percentile(delays, 50), percentile(delays, 100), (len(e.scrape(t).own())-healthy)/len(delays))

	stored := c.kubectl(t, "get", "configmap", "history", "--namespace=kube-system", `-o=jsonpath={.binaryData.history\.json\.gz}`)
	figure(t, "the history has %d KiB", base64.StdEncoding.DecodedLen(len(stored))>>10)

	// The peak comes when everything is listed again beside the old copy.
	for range 2 {
		must(t, c.API.Restart(t.Context()))
		e.awaitRuns(t, "permission", 2)
		e.await(t, 1, "kubeauth_problem", "component", "default/tenant-1")
	}
	figure(t, "after those losses and two restarts of the API server: %s", memoryOf(t, e.PID()))
}

// measureRound reports what one round of checks takes.
func (c cluster) measureRound(t *testing.T, size string) {
	t.Helper()
	before := c.settledReviews(t)
	e := c.serve(t, "--interval=1h")
	reviews := c.settledReviews(t) - before
	figure(t, "cluster scope with %s: %s; %v reviews, %d series", size, memoryOf(t, e.PID()), reviews, len(e.awaitSilence(t).own()))
	e.Kill()
}
