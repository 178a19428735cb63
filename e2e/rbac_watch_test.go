//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const watchedConfig = `
components:
  - name: watched
    identity: {user: jane, method: subject}
    rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]
`

// grantWatched gives jane what watchedConfig needs.
func (c cluster) grantWatched(t *testing.T) {
	t.Helper()
	c.kubectl(t, "create", "clusterrole", "watched", "--verb=list", "--resource=pods")
	c.kubectl(t, "create", "clusterrolebinding", "watched", "--clusterrole=watched", "--user=jane")
}

// bindWatched makes user the subject of that grant, and awaits the gauge's response.
func (c cluster) bindWatched(t *testing.T, e exporter, user string, gauge float64) {
	t.Helper()
	c.kubectl(t, "patch", "clusterrolebinding", "watched", "-p", fmt.Sprintf(`{"subjects":[{"kind":"User","name":%q}]}`, user))
	e.await(t, gauge, "kubeauth_permission_allowed", "component", "watched")
}

func TestRBACChangesAreFollowed(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	c.grantWatched(t)
	e := c.serve(t, "--interval=1h", "--config.file", writeFile(t, "config.yaml", watchedConfig))
	e.awaitSilence(t)
	before := c.settledReviews(t)

	t.Run("unrelated changes cost no reviews", func(t *testing.T) {
		c.kubectl(t, "create", "clusterrole", "other", "--verb=get", "--resource=pods")
		c.kubectl(t, "create", "rolebinding", "other", "--clusterrole=other", "--user=joe")
		c.kubectl(t, "create", "rolebinding", "everyone", "--clusterrole=other", "--group=system:authenticated")
		c.kubectl(t, "annotate", "clusterrole", "watched", "owner=jane")
		c.kubectl(t, "patch", "clusterrolebinding", "watched", "--type=json", "-p", `[{"op":"add","path":"/subjects/-","value":{"kind":"User","name":"joe"}}]`)
		if cost := c.settledReviews(t) - before; cost != 0 {
			t.Errorf("want no reviews, got %v", cost)
		}
	})

	t.Run("a related change costs its own reviews and a follow-up", func(t *testing.T) {
		c.bindWatched(t, e, "joe", 0)
		// Each refusal is asked twice.
		if cost := c.settledReviews(t) - before; cost != 4 {
			t.Errorf("want 4 reviews, got %v", cost)
		}
	})
	e.Kill()

	t.Run("what is watched is not listed again", func(t *testing.T) {
		lists := func() (count float64) {
			all := c.requestCounts(t)
			for _, resource := range []string{"roles", "rolebindings", "clusterroles", "clusterrolebindings", "deployments", "daemonsets", "statefulsets", "serviceaccounts", "namespaces"} {
				count += all.series("apiserver_request_total", "verb", "LIST", "resource", resource, "code", "200").sum()
			}
			return count
		}
		busy := c.serve(t, "--interval=1s", "--config.file", writeFile(t, "config.yaml", withFewReviews))
		before := lists()
		busy.awaitRuns(t, "permission", 7) // A watch lasts three seconds at this interval.
		if again := lists() - before; again != 0 {
			t.Errorf("want no lists, got %v", again)
		}
	})

	t.Run("the watch is forbidden", c.rbacWatchIsForbidden)
}

func (c cluster) rbacWatchIsForbidden(t *testing.T) {
	c.kubectl(t, "delete", "clusterrolebinding", "watched")
	c.apply(t, strings.Replace(modestExporter, `, rbac.authorization.k8s.io]`, `]`, 1))
	modest := "--kubeconfig=" + c.userKubeconfig(t, "exporter")

	e := startExporter(t, modest, "--interval=1s", "--config.file", writeFile(t, "config.yaml", withFewReviews+watchedConfig))
	e.await(t, 0, "kubeauth_permission_allowed", "component", "watched")
	c.kubectl(t, "create", "clusterrolebinding", "watched", "--clusterrole=cluster-admin", "--user=jane")
	e.await(t, 1, "kubeauth_permission_allowed", "component", "watched")
	runCheck(t, modest, "--config.file", writeFile(t, "config.yaml", watchedConfig)).requireProblems(t, want{
		component: "exporter", status: report.Unknown, reason: report.ReasonDenied, says: []string{"list", "rbac.authorization.k8s.io"},
	})

	c.apply(t, modestExporter)
	e.awaitSilence(t)
	if logged := strings.Count(e.Log(), `"Cannot read objects" objects=RBAC`); logged != 1 {
		t.Errorf("want the refusal logged once, got %d times", logged)
	}
}

// settledReviews returns the API server's count of reviews, once that has stood
// still for longer than the exporter takes to react and follow up.
func (c cluster) settledReviews(t *testing.T) float64 {
	t.Helper()
	last := -1.0
	eventually(t, "reviews stop", func() error {
		before := last
		if last = c.reviews(t); last == before {
			return nil
		}
		time.Sleep(2500 * time.Millisecond)
		return fmt.Errorf("the count went from %v to %v", before, last)
	})
	return last
}

// reviews returns how many access reviews the API server has answered.
func (c cluster) reviews(t *testing.T) (count float64) {
	t.Helper()
	for _, sample := range c.requestCounts(t) {
		if strings.HasSuffix(string(sample.Metric["resource"]), "subjectaccessreviews") {
			count += float64(sample.Value)
		}
	}
	return count
}

// requestCounts parses only apiserver_request_total, out of the API server's megabytes of metrics.
func (c cluster) requestCounts(t *testing.T) samples {
	t.Helper()
	var kept strings.Builder
	for line := range strings.Lines(c.kubectl(t, "get", "--raw", "/metrics")) {
		if strings.HasPrefix(line, "apiserver_request_total{") {
			kept.WriteString(line)
		}
	}
	return parseSamples(t, kept.String())
}
