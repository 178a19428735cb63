//go:build e2e && measure

package e2e

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

var soakFor = flag.Duration("soak", 20*time.Minute, "how long TestSoak runs")

func TestSoak(t *testing.T) {
	c := startCluster(t, lab.Options{})
	c.powerfulAccount(t, "calico")
	c.kubectl(t, "create", "clusterrole", "watched", "--verb=list", "--resource=pods")
	c.kubectl(t, "create", "clusterrolebinding", "watched", "--clusterrole=watched", "--user=jane")
	kubeconfig, tokenFile := withTokenFile(t, c.powerfulAccount(t, "exporter"))
	h := c.calicoWorker(t, lab.NodeName)
	exporters := map[string]exporter{
		"cluster": startExporter(t, "--interval=1s", "--kubeconfig", kubeconfig, "--config.file", writeFile(t, "config.yaml", watchedConfig)),
		"node":    h.serve(t, "--interval=1s"),
	}
	replace := func(path, kubeconfig string) {
		content, err := os.ReadFile(kubeconfig)
		must(t, err)
		h.write(t, path, content)
	}

	// series is a resource of one exporter, sampled each round.
	type series struct{ scope, metric string }
	slack := map[string]float64{"process_resident_memory_bytes": 3 << 20, "go_memstats_next_gc_bytes": 1 << 20, "go_goroutines": 5, "process_open_fds": 2}
	history := map[series][]float64{}
	rounds := 0
	for end := time.Now().Add(*soakFor); time.Now().Before(end); rounds++ {
		pace := time.After(2 * time.Second)
		replace(hostKubeletConf, c.userKubeconfig(t, "system:node:"+lab.NodeName, "system:nodes"))
		replace("/etc/cni/net.d/calico-kubeconfig", c.accountKubeconfig(t, "default", "calico"))
		c.renewToken(t, "exporter", tokenFile)
		passing := fmt.Sprint("passing-", rounds)
		c.kubectl(t, "create", "clusterrole", passing, "--verb=get", "--resource=pods")
		c.kubectl(t, "create", "clusterrolebinding", passing, "--clusterrole="+passing, "--user=jane")
		c.kubectl(t, "delete", "clusterrole,clusterrolebinding", fmt.Sprint("passing-", rounds-1), "--ignore-not-found", "--wait=false")
		c.kubectl(t, "patch", "clusterrolebinding", "watched", "-p", fmt.Sprintf(`{"subjects":[{"kind":"User","name":%q}]}`, []string{"joe", "jane"}[rounds%2]))
		exporters["cluster"].await(t, float64(rounds%2), "kubeauth_permission_allowed", "component", "watched")
		for scope, e := range exporters {
			_, err := e.request(t.Context(), http.MethodPost, "/-/reload")
			must(t, err)
			scraped := e.scrape(t)
			for metric := range slack {
				history[series{scope, metric}] = append(history[series{scope, metric}], scraped.series(metric).sum())
			}
		}
		<-pace
	}

	// The first fifth is for warming up.
	for s, values := range history {
		early, late := percentile(values[rounds/5:2*rounds/5], 50), percentile(values[4*rounds/5:], 50)
		figure(t, "%s scope, %s: %.0f in the second fifth of %d rounds, and %.0f in the last", s.scope, s.metric, early, rounds, late)
		if late > early+slack[s.metric] {
			t.Errorf("%s grows in the %s scope", s.metric, s.scope)
		}
	}
	for scope, e := range exporters {
		traces := e.scrape(t).series("kubeauth_problem_last_seen_timestamp_seconds")
		if len(traces) != len(traces.series("kubeauth_problem_last_seen_timestamp_seconds", "component", "watched")) {
			t.Errorf("false alarms in the %s scope: %v", scope, traces)
		}
	}
}
