//go:build e2e

// Package monitoring runs real Prometheus and Alertmanager on loopback, with
// the shipped rules and routing, and records what they deliver.
package monitoring

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

// Target is an exporter. Node is empty for the cluster scope, and is also sent
// as the parameter node, so that one server can stand in for many.
type Target struct {
	Address, Node string
	// Cluster is "lab" if empty.
	Cluster string
}

// NoCluster is the Cluster of a target that has no such label.
const NoCluster = "-"

func (t Target) cluster() string {
	if t.Cluster == NoCluster {
		return ""
	}
	return cmp.Or(t.Cluster, "lab")
}

// Pod is the name that the target's pod would have.
func (t Target) Pod() string { return "exporter-" + cmp.Or(t.Node, "cluster") }

// Notification is what Alertmanager sent to a receiver.
type Notification struct {
	Receiver string
	Status   string
	GroupKey string
	Alerts   []struct {
		Status      string
		Labels      model.LabelSet
		Annotations model.LabelSet
	}
}

// Stack is a running Prometheus, Alertmanager and receiver.
type Stack struct {
	prometheus string
	started    time.Time

	mu        sync.Mutex
	delivered []Notification
}

// Start scrapes targets, under the rules and routing in the directory alerts.
// Every duration passes faster than shipped by the factor speedup.
func Start(t testing.TB, alerts string, speedup int, targets ...Target) *Stack {
	t.Helper()
	s, dir := &Stack{started: time.Now()}, t.TempDir()
	receiver := httptest.NewServer(http.HandlerFunc(s.receive))
	t.Cleanup(receiver.Close)

	routing := regexp.MustCompile(`http://\w+\.example`).ReplaceAllString(spedUp(t, alerts, "alertmanager.yaml", speedup), receiver.URL)
	// The root route's own timers are Alertmanager's defaults, so they are not in the file.
	routing = strings.Replace(routing, "route:\n", "route:\n  group_wait: 1s\n  group_interval: 1s\n", 1)
	alertmanager := run(t, dir, "alertmanager", routing, "--cluster.listen-address=", "--storage.path="+dir)

	var config strings.Builder
	fmt.Fprintf(&config, `
global: {scrape_interval: %s}
rule_files: [%q]
alerting: {alertmanagers: [{static_configs: [{targets: [%q]}]}]}
scrape_configs:
  - job_name: kube-auth-exporter
    static_configs:
`, 30*time.Second/time.Duration(speedup), write(t, dir, "rules.yaml", spedUp(t, alerts, "rules.yaml", speedup)), alertmanager)
	for _, target := range targets {
		fmt.Fprintf(&config,
			"      - {targets: [%q], labels: {cluster: %q, namespace: monitoring, pod: %q, node: %q, __param_node: %[4]q}}\n",
			target.Address, target.cluster(), target.Pod(), target.Node)
	}
	s.prometheus = run(t, dir, "prometheus", config.String(), "--storage.tsdb.path="+filepath.Join(dir, "data"))
	return s
}

func (s *Stack) receive(w http.ResponseWriter, r *http.Request) {
	var notification Notification
	if err := json.NewDecoder(r.Body).Decode(&notification); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delivered = append(s.delivered, notification)
}

// Address is that of Prometheus.
func (s *Stack) Address() string { return s.prometheus }

// Delivered returns every notification so far, in order.
func (s *Stack) Delivered() []Notification {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.delivered)
}

// HasData reports whether expr has had a result at any moment since the start.
func (s *Stack) HasData(ctx context.Context, expr string) (bool, error) {
	query := url.Values{"query": {expr}, "step": {"2"}, "start": {fmt.Sprint(s.started.Unix())}, "end": {fmt.Sprint(time.Now().Unix())}}
	var answer struct {
		Error string
		Data  struct{ Result []json.RawMessage }
	}
	response, err := get(ctx, "http://"+s.prometheus+"/api/v1/query_range?"+query.Encode())
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return false, err
	}
	if answer.Error != "" {
		return false, fmt.Errorf("query %s: %s", expr, answer.Error)
	}
	return len(answer.Data.Result) > 0, nil
}

// Query returns what expr gives now.
func (s *Stack) Query(ctx context.Context, expr string) (model.Vector, error) {
	response, err := get(ctx, "http://"+s.prometheus+"/api/v1/query?"+url.Values{"query": {expr}}.Encode())
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result model.Vector }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return nil, err
	}
	if answer.Error != "" {
		return nil, fmt.Errorf("query %s: %s", expr, answer.Error)
	}
	return answer.Data.Result, nil
}

// spedUp returns a file with its durations divided by speedup.
func spedUp(t testing.TB, dir, name string, speedup int) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(dir, name))
	must(t, err)
	return regexp.MustCompile(`\b\d+[smhd]\b`).ReplaceAllStringFunc(string(content), func(text string) string {
		duration, err := model.ParseDuration(text)
		must(t, err)
		return (duration / model.Duration(speedup)).String()
	})
}

// run returns the address of a tool once it is ready.
func run(t testing.TB, dir, tool, config string, args ...string) string {
	t.Helper()
	path, err := lab.Tool(tool)
	must(t, err)
	port, err := lab.FreePort()
	must(t, err)
	address := fmt.Sprintf("127.0.0.1:%d", port)
	process, err := lab.StartProcess(lab.Command{
		Path: path, LogPath: filepath.Join(dir, tool+".log"),
		Args: append(args, "--web.listen-address="+address, "--config.file="+write(t, dir, tool+".yaml", config)),
	})
	must(t, err)
	t.Cleanup(process.Kill)
	must(t, process.WaitUntil(t.Context(), func(ctx context.Context) error {
		response, err := get(ctx, "http://"+address+"/-/ready")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answers %s", tool, response.Status)
		}
		return nil
	}))
	return address
}

func get(ctx context.Context, address string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	return http.DefaultClient.Do(request)
}

func write(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
