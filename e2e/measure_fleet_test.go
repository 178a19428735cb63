//go:build e2e && measure

package e2e

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/monitoring"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/engine"
	hostfs "github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// calicoWorker returns a joined node with two credentials: the kubelet's
// certificate, and the token of the account calico.
func (c cluster) calicoWorker(t *testing.T, name string) host {
	t.Helper()
	h := c.copyHost(t).asWorker(t)
	h.name = name
	for path, kubeconfig := range map[string]string{
		hostKubeletConf:                    c.userKubeconfig(t, "system:node:"+name, "system:nodes"),
		"/etc/cni/net.d/calico-kubeconfig": c.accountKubeconfig(t, "default", "calico"),
	} {
		content, err := os.ReadFile(kubeconfig)
		must(t, err)
		h.write(t, path, content)
	}
	h.write(t, "/etc/cni/net.d/10-calico.conflist", calicoConflist("/etc/cni/net.d/calico-kubeconfig", `{"type": "calico-ipam"}`))
	return h
}

// TestBenchFleet runs the agents in this process, where they can all start in one instant.
func TestBenchFleet(t *testing.T) {
	const size, jitter, settled = 300, 30 * time.Second, 2 * time.Minute
	c := startCluster(t, lab.Options{})
	c.powerfulAccount(t, "calico")
	client := c.client(t)
	createEach(t, 2, size, func(ctx context.Context, i int) error { return createNode(ctx, client, i) })
	settings, err := discover.NewSettings(config.Default())
	must(t, err)
	distributions, err := profile.Distributions()
	must(t, err)
	var agents []*engine.Engine
	for i := range size {
		h := c.calicoWorker(t, fmt.Sprint("node-", i+1))
		fs := hostfs.New(h.root).WaitingForWrites()
		agents = append(agents, engine.New(engine.Options{
			Planner: discover.NewNode(fs, distributions, discover.NodeOptions{Name: h.name}, func() *discover.Settings { return settings }),
			Checks:  check.OfNode(fs, true, nil), Now: time.Now, Logger: slog.New(slog.DiscardHandler),
			Interval: time.Minute, Jitter: true, StartJitter: jitter,
		}))
	}

	// over returns the API server's CPU seconds and reviews, and the most agents that logged in within one second.
	over := func(period time.Duration, begin func()) (cpu, reviews float64, busiest int) {
		reviews = c.reviews(t)
		cpu = cpuOf(t, c.API.Process().PID())
		begin()
		for end := time.Now().Add(period); time.Now().Before(end); {
			second := time.Now()
			time.Sleep(time.Second)
			busiest = max(busiest, loggedInSince(agents, second))
		}
		cpu = cpuOf(t, c.API.Process().PID()) - cpu
		return cpu, c.reviews(t) - reviews, busiest
	}
	idle, _, _ := over(time.Minute, func() {})
	idle /= time.Minute.Seconds()

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	cpu, reviews, busiest := over(jitter+time.Second, func() {
		for _, agent := range agents {
			running.Go(func() { agent.Run(ctx) })
		}
	})
	figure(t, "%d agents started at once: at most %d in a second; each sent %.1f reviews, for %.1f ms of the API server's CPU", size, busiest, reviews/size, 1e3*(cpu-idle*jitter.Seconds())/size)

	time.Sleep(time.Minute)
	cpu, reviews, busiest = over(settled, func() {})
	cores := cpu/settled.Seconds() - idle
	figure(t, "settled: at most %d in a second; each sends %.1f reviews a minute; the API server takes %.3f cores more than its idle %.3f, which for 5,000 is %.2f",
		busiest, reviews/size/settled.Minutes(), cores, idle, cores*5000/size)
	for _, agent := range agents {
		if found := agent.Report(); len(found.Credentials) != 2 || slices.ContainsFunc(found.Results, report.Result.IsRootProblem) {
			t.Fatalf("an agent is not healthy:\n%s", outcome{results: found.Results})
		}
	}
}

func loggedInSince(agents []*engine.Engine, moment time.Time) (count int) {
	for _, agent := range agents {
		if found := agent.Report(); found != nil && slices.ContainsFunc(found.Runs, func(run report.Run) bool {
			return run.Check == report.CheckCredential && run.Finished.After(moment)
		}) {
			count++
		}
	}
	return count
}

// TestBenchWorker counts every request, by the audit log, at the default interval.
func TestBenchWorker(t *testing.T) {
	const period = 3 * time.Minute
	log, flags := auditing(t)
	c := startCluster(t, lab.Options{APIServerFlags: flags})
	c.powerfulAccount(t, "calico")
	agent := c.calicoWorker(t, lab.NodeName).serve(t)
	from, cpu := time.Now(), cpuOf(t, agent.PID())
	for range period / (30 * time.Second) {
		time.Sleep(30 * time.Second)
		agent.get(t, "/metrics")
	}
	figure(t, "a settled worker with Calico: %.1f requests a minute, %d series, %s; %.1f millicores",
		float64(len(auditedRequests(t, log, from, from.Add(period))))/period.Minutes(), len(agent.awaitSilence(t).own()), memoryOf(t, agent.PID()), 1e3*(cpuOf(t, agent.PID())-cpu)/period.Seconds())
}

// TestBenchAlertRules serves the scrapes of a healthy and a broken agent as
// those of 5,000, and lets the shipped rules run in real time.
func TestBenchAlertRules(t *testing.T) {
	const size, broken = 5000, 2000
	c := startCluster(t, lab.Options{})
	c.powerfulAccount(t, "calico")
	healthy, faulty := c.calicoWorker(t, lab.NodeName), c.calicoWorker(t, lab.NodeName)
	powerless, err := os.ReadFile(c.userKubeconfig(t, "powerless"))
	must(t, err)
	faulty.write(t, "/etc/cni/net.d/calico-kubeconfig", powerless)
	scrapes := []string{healthy.serve(t).get(t, "/metrics"), faulty.serve(t).get(t, "/metrics")}
	fleet := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scrape := scrapes[0]
		if i, _ := strconv.Atoi(strings.TrimPrefix(r.FormValue("node"), "node-")); i < broken {
			scrape = scrapes[1]
		}
		_, _ = io.WriteString(w, scrape)
	}))
	t.Cleanup(fleet.Close)
	var targets []monitoring.Target
	for i := range size {
		targets = append(targets, monitoring.Target{Address: fleet.Listener.Addr().String(), Node: fmt.Sprint("node-", i)})
	}
	stack := monitoring.Start(t, "../deploy/alerts", 1, targets...)

	prometheus := exporter{address: stack.Address()}
	var slowest float64
	// Every node is new to this Prometheus, so the rules take four minutes to fire.
	for end := time.Now().Add(12 * time.Minute); time.Now().Before(end) && len(stack.Delivered()) == 0; time.Sleep(15 * time.Second) {
		slowest = max(slowest, prometheus.scrape(t).series("prometheus_rule_group_last_duration_seconds").sum())
	}
	own := prometheus.scrape(t)
	figure(t, "%d agents, %d of them broken: %.0f series; the slowest evaluation of all rules took %.2f s; %v evaluations failed",
		size, broken, own.series("prometheus_tsdb_head_series").sum(), slowest, own.series("prometheus_rule_evaluation_failures_total").sum())

	pages := stack.Delivered()
	if len(pages) != 1 || len(pages[0].Alerts) != 1 || !strings.Contains(string(pages[0].Alerts[0].Annotations["description"]), fmt.Sprintf("from %d place", broken)) {
		t.Errorf("want one page with a count of %d, got %+v", broken, pages)
	}
}
