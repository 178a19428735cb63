//go:build e2e

package browser

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/engine"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/server"
)

var quiet = slog.New(slog.DiscardHandler)

func routes(t *testing.T, current func() *report.Report, reloadError func() error) http.Handler {
	t.Helper()
	handler, err := server.Handler(server.Options{
		TelemetryPath: "/metrics", Gatherer: server.NewRegistry(), Logger: quiet, Report: current, ReloadError: reloadError,
		Ready: func() bool { return current() != nil }, Reload: func() error { return nil },
	})
	must(t, err)
	return handler
}

func listen(t *testing.T, handler http.Handler) *httptest.Server {
	s := httptest.NewServer(handler)
	t.Cleanup(s.Close)
	return s
}

// serve returns the address of the status page of r.
func serve(t *testing.T, r *report.Report) string {
	return listen(t, routes(t, func() *report.Report { return r }, nil)).URL + "/status"
}

func reportOf(results ...report.Result) *report.Report {
	return &report.Report{Time: time.Now(), Cluster: "production", Scope: "cluster production", Findings: report.Findings{Results: results}}
}

func lostBinding() report.Result {
	return report.Result{
		Key:    report.Key{Check: report.CheckPermission, Component: "kube-scheduler", Target: "list nodes"},
		Status: report.Failing, Reason: report.ReasonDenied,
		Message: "No binding grants the ClusterRole system:kube-scheduler to the user system:kube-scheduler.",
		Impact:  "New pods stay Pending.",
		Fix: report.Advise("Bind the role again.",
			report.NewCommand("kubectl", "create", "clusterrolebinding", "system:kube-scheduler", "--clusterrole=system:kube-scheduler", "--user=system:kube-scheduler"),
			report.Command{Line: "echo '<done>' && true"}),
	}
}

// steered is a planner and a check, whose one result a test sets.
type steered struct {
	result  atomic.Pointer[report.Result]
	changed chan struct{}
}

// startEngine runs a real engine whose interval never comes.
func startEngine(t *testing.T, first report.Result) (*steered, *engine.Engine) {
	s := &steered{changed: make(chan struct{})}
	s.result.Store(&first)
	e := engine.New(engine.Options{Planner: s, Checks: []engine.Check{s}, Interval: time.Hour, Now: time.Now, Logger: quiet, Cluster: "production"})
	go e.Run(t.Context())
	awaitVerdict(t, e, first.Status)
	return s, e
}

func awaitVerdict(t *testing.T, e *engine.Engine, want report.Status) {
	t.Helper()
	for began := time.Now(); !e.Ready() || e.Report().Verdict() != want; time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatalf("want %s, got %+v", want, e.Report())
		}
	}
}

func (*steered) Name() string               { return report.CheckPermission }
func (s *steered) Changed() <-chan struct{} { return s.changed }

func (*steered) Plan(context.Context) (*plan.Plan, report.Findings) {
	return &plan.Plan{}, report.Findings{}
}

func (s *steered) Run(context.Context, *plan.Plan) report.Findings {
	return report.Findings{Results: []report.Result{*s.result.Load()}}
}

func (s *steered) Refresh(ctx context.Context, p *plan.Plan) report.Findings { return s.Run(ctx, p) }
