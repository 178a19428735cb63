//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/monitoring"
)

// TestFleetInOnePrometheus serves made-up series, since it takes many clusters.
func TestFleetInOnePrometheus(t *testing.T) {
	t.Parallel()
	const (
		speedup = 150
		replica = "kubeauth_cluster_scope 1"
		denied  = `kubeauth_problem{component="dns",target="a",reason="denied",status="failing"} 1`
	)
	now := time.Now()
	var targets []monitoring.Target
	serve := func(cluster, node, version string, series ...string) *httptest.Server {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain; version=0.0.4")
			fmt.Fprintf(w, "kubeauth_build_info{version=%q} 1\nkubeauth_results 1\n%s\n", version, strings.Join(series, "\n"))
		}))
		t.Cleanup(server.Close)
		targets = append(targets, monitoring.Target{Address: server.Listener.Addr().String(), Node: node, Cluster: cluster})
		return server
	}
	ends := func(index, days int) string {
		return fmt.Sprintf(`kubeauth_certificate_not_after_timestamp_seconds{source="s",index="%d",subject_cn="cn"} %d`,
			index, now.Add(time.Duration(days)*certDay).Unix())
	}
	lifetime := func(index int, labels string) string {
		return fmt.Sprintf(`kubeauth_lifetime_info{source="s",index="%d",%s} 1`, index, labels)
	}
	ran := func(ago time.Duration) string {
		return fmt.Sprint("kubeauth_check_last_run_timestamp_seconds ", now.Add(-ago).Unix())
	}
	serve("healthy", "", "2", replica, ran(0), ends(0, 1), ends(1, 2), ends(2, 90),
		lifetime(0, `automatic="true"`), lifetime(1, `status="skipped"`), lifetime(2, `automatic="false"`))
	serve("mixed", "", "2", replica, denied, ends(0, 3), lifetime(0, `automatic="true"`))
	serve("mixed", "n1", "1", denied, ends(0, 20),
		`kubeauth_problem{target="b",status="warning"} 1`, `kubeauth_problem{target="c",status="warning"} 1`)
	serve("overdue", "", "2", replica, `kubeauth_problem{component="exporter",reason="stale",status="unknown"} 1`)
	serve("frozen", "", "2", replica, ran(time.Hour))
	serve("old", "", "1")
	serve(monitoring.NoCluster, "", "2", replica, denied)
	serve("agents", "n1", "2", denied, ends(0, 5))
	stopping := serve("stops", "", "2", replica, ends(0, 40))
	stack := monitoring.Start(t, "../deploy/alerts", speedup, targets...)

	want := map[string]string{
		"healthy": "Exporter=0 Failing=0 Warning=0 Unknown=0 Next expiry=90 Versions=1 Version=2",
		"mixed":   "Exporter=0 Failing=1 Warning=2 Unknown=0 Next expiry=20 Versions=2 Version=2",
		"overdue": "Exporter=1 Failing=0 Warning=0 Unknown=1 Versions=1 Version=2",
		"frozen":  "Exporter=1 Failing=0 Warning=0 Unknown=0 Versions=1 Version=2",
		"old":     "Exporter=0 Failing=0 Warning=0 Unknown=0 Versions=1 Version=1",
		"All":     "Exporter=0 Failing=1 Warning=0 Unknown=0 Versions=1 Version=2",
		"agents":  "Exporter=2",
		"stops":   "Exporter=0 Failing=0 Warning=0 Unknown=0 Next expiry=40 Versions=1 Version=2",
	}
	hasRows := func() error {
		if diff := cmp.Diff(want, fleetRows(t, stack)); diff != "" {
			return fmt.Errorf("rows differ (-want +got):\n%s", diff)
		}
		return nil
	}
	eventually(t, "every cluster has its row", hasRows)
	eventually(t, "the rules have seen the cluster", func() error {
		seen, err := stack.Query(t.Context(), `cluster:kubeauth_replicas:count{cluster="stops"}`)
		if err == nil && len(seen) == 0 {
			return fmt.Errorf("got %v", seen)
		}
		return err
	})

	stopping.Close()
	want["stops"] = "Exporter=2"
	eventually(t, "the cluster that stopped is paged for", func() error {
		var summaries []string
		for _, sent := range stack.Delivered() {
			for _, alert := range sent.Alerts {
				if alert.Labels["alertname"] == "KubeAuthExporterAbsent" {
					summaries = append(summaries, string(alert.Annotations["summary"]))
				}
			}
		}
		if !slices.Equal(slices.Compact(summaries), []string{"stops: No exporter is watching this cluster."}) {
			return fmt.Errorf("got %q", summaries)
		}
		return nil
	})
	eventually(t, "it shows as missing", hasRows)
}

// fleetRows runs the dashboard's queries, and returns each cluster's cells that are not blank. Expiry is in days.
func fleetRows(t *testing.T, stack *monitoring.Stack) map[string]string {
	t.Helper()
	var dashboard struct {
		Panels []struct {
			Targets         []struct{ RefID, Expr string }
			Transformations []struct {
				Options struct{ RenameByName map[string]string }
			}
		}
	}
	must(t, json.Unmarshal([]byte(readFile(t, "../dashboards/kubeauth-fleet.json")), &dashboard))
	panel, rows := dashboard.Panels[0], map[string]string{}
	titles := panel.Transformations[1].Options.RenameByName
	for _, target := range panel.Targets {
		samples, err := stack.Query(t.Context(), strings.ReplaceAll(target.Expr, "$cluster", ".*"))
		must(t, err)
		for _, sample := range samples {
			title, value := titles["Value #"+target.RefID], float64(sample.Value)
			if title == "Next expiry" {
				value = math.Round(value / certDay.Seconds())
			}
			cluster, cells := string(sample.Metric["cluster"]), fmt.Sprintf(" %s=%g", title, value)
			for name, text := range sample.Metric {
				if name != "cluster" {
					cells += fmt.Sprintf(" %s=%s", titles[string(name)], text)
				}
			}
			rows[cluster] = strings.TrimSpace(rows[cluster] + cells)
		}
	}
	return rows
}
