//go:build e2e && measure

package e2e

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var soakFor = flag.Duration("soak", 20*time.Minute, "how long TestSoak runs")

func TestSoak(t *testing.T) {
	auditLog, stateFile := filepath.Join(t.TempDir(), "audit.log"), filepath.Join(t.TempDir(), "state.json")
	c := startCluster(t, lab.Options{APIServerFlags: rotatingAuditLog(t, auditLog)})
	c.powerfulAccount(t, "calico")
	c.kubectl(t, "create", "clusterrole", "watched", "--verb=list", "--resource=pods")
	c.kubectl(t, "create", "clusterrolebinding", "watched", "--clusterrole=watched", "--user=jane")
	kubeconfig, tokenFile := withTokenFile(t, c.powerfulAccount(t, "exporter"))
	h := c.calicoWorker(t, lab.NodeName)
	talker := c.installOperator(t, "talker")
	talker.setReady(t, 0)
	talker.runPod(t, `"state": {"running": {}}`)
	var logsRead atomic.Int64
	c.serveLogs(t, func(w http.ResponseWriter, _ *http.Request) {
		logsRead.Add(1)
		_, _ = io.WriteString(w, strings.Repeat("all is well\n", 499)+talker.refusedNodes())
	})
	exporters := map[string]exporter{
		"cluster": startExporter(t, "--interval=1s", "--kubeconfig", kubeconfig, "--config.file", writeFile(t, "config.yaml", watchedConfig),
			"--state.file="+stateFile, "--audit.log="+auditLog),
		"node": h.serve(t, "--interval=1s", "--audit.log="+auditLog),
	}
	refuse := c.refusable(t, noisyNode)
	const refusalsPerRound = 4 // Of 100 KiB each, so the log rotates every few rounds.
	replace := func(path, kubeconfig string) {
		content, err := os.ReadFile(kubeconfig)
		must(t, err)
		h.write(t, path, content)
	}

	// series is a resource of one exporter, sampled each round.
	type series struct{ scope, metric string }
	slack := map[string]float64{"process_resident_memory_bytes": 3 << 20, "go_memstats_next_gc_bytes": 1 << 20, "go_goroutines": 5, "process_open_fds": 2}
	const stateSize = "bytes of the state file"
	history := map[series][]float64{}
	rounds := 0
	for end := time.Now().Add(*soakFor); time.Now().Before(end) || rounds < 5; rounds++ {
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
		c.churnWorkload(t, exporters["cluster"], rounds)
		refuse(refusalsPerRound, 100<<10)
		for scope, e := range exporters {
			_, err := e.request(t.Context(), http.MethodPost, "/-/reload")
			must(t, err)
			scraped := e.scrape(t)
			for metric := range slack {
				history[series{scope, metric}] = append(history[series{scope, metric}], scraped.series(metric).sum())
			}
		}
		history[series{"cluster", stateSize}] = append(history[series{"cluster", stateSize}], float64(len(readFile(t, stateFile))))
		<-pace
	}

	// The first fifth is for warming up.
	slack[stateSize] = 2 << 10
	for s, values := range history {
		early, late := percentile(values[rounds/5:2*rounds/5], 50), percentile(values[4*rounds/5:], 50)
		figure(t, "%s scope, %s: %.0f in the second fifth of %d rounds, and %.0f in the last", s.scope, s.metric, early, rounds, late)
		if late > early+slack[s.metric] {
			t.Errorf("%s grows in the %s scope", s.metric, s.scope)
		}
	}
	for scope, e := range exporters {
		scraped := e.await(t, float64(rounds*refusalsPerRound), "kubeauth_audit_events_total", "outcome", "forbidden", "followed", "true")
		traces := scraped.series("kubeauth_problem_last_seen_timestamp_seconds").filter(func(s *model.Sample) bool {
			component := string(s.Metric["component"])
			isNoisyNode := component == "kubelet" && s.Metric["check"] == report.CheckRefusal
			return component != "watched" && component != talker.component() && !strings.HasPrefix(component, churnNamespace+"/") && !isNoisyNode
		})
		if len(traces) > 0 {
			t.Errorf("false alarms in the %s scope: %v", scope, traces)
		}
	}
	exporters["cluster"].awaitResults(t, want{component: talker.component(), says: []string{"the log of pod"}})
	figure(t, "%d audited refusals were each counted once, and a pod's log was read %d times", rounds*refusalsPerRound, logsRead.Load())
	exporters["cluster"].Kill()
	if files, _ := filepath.Glob(stateFile + "*"); len(files) > 2 { // The kill may interrupt one write.
		t.Errorf("files pile up: %v", files)
	}
}

const churnNamespace = "churn"

// churnWorkload installs a workload under a new name, takes the binding of the
// last round's, and deletes the one before that.
func (c cluster) churnWorkload(t *testing.T, e exporter, round int) {
	t.Helper()
	of := func(round int) operator { return operator{c, churnNamespace, fmt.Sprint("churn-", round)} }
	added, robbed, removed := of(round), of(round-1), of(round-2)
	c.apply(t, clusterGrant(added.name, added.namespace, added.name, operatorRules)+deployment(added.namespace, added.name, added.name, "image: example.org/widgets:1"))
	c.kubectl(t, "delete", "--ignore-not-found", "--wait=false", "--namespace="+churnNamespace,
		"clusterrolebinding/"+robbed.name, "deployment/"+removed.name, "serviceaccount/"+removed.name, "clusterrole/"+removed.name)
	e.awaitWatched(t, added.component())
	if round > 0 {
		e.awaitResults(t, robbed.lostServices(report.Failing))
	}
}
