package permission

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// fixture is a check whose server can change at an exact moment, as a real one cannot.
type fixture struct {
	*Check
	view atomic.Pointer[cluster.View]
	// bound is whether jane has her binding. beforeReply runs once a review is decided.
	bound, roleGone, down atomic.Bool
	beforeReply           func()
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	s := &fixture{beforeReply: func() {}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		question, _ := io.ReadAll(r.Body)
		switch {
		case s.down.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case r.Method == http.MethodPost:
			allowed := s.bound.Load() && !s.roleGone.Load() && bytes.Contains(question, []byte("jane"))
			s.beforeReply()
			fmt.Fprintf(w, `{"spec":{"resourceAttributes":{}},"status":{"allowed":%t}}`, allowed)
		default:
			fmt.Fprint(w, `{"metadata":{"resourceVersion":"1"}}`)
		}
	}))
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL}, 0)
	if err != nil {
		t.Fatal(err)
	}
	s.Check = New(host.New(t.TempDir()), client, s, false)
	s.bind(true)
	return s
}

func (s *fixture) View(context.Context) *cluster.View { return s.view.Load() }

func (s *fixture) Subscribe() chan struct{} { return make(chan struct{}, 1) }

func (s *fixture) bind(bound bool) {
	s.bound.Store(bound)
	var roles []*rbac.Role
	var bindings []*rbac.Binding
	if !s.roleGone.Load() {
		roles = []*rbac.Role{{Ref: rbac.Ref{Name: "r"}, Rules: rbac.RulesFor([]report.Request{{Verb: "get", Resource: "pods"}})}}
	}
	if bound {
		bindings = []*rbac.Binding{{Ref: rbac.Ref{Name: "b"}, Role: rbac.Ref{Name: "r"}, Users: []string{"jane"}}}
	}
	s.view.Store(&cluster.View{Objects: cluster.Objects{Policy: rbac.NewPolicy(roles, bindings), Inventory: &watch.Inventory{}}, Settling: true})
}

func (s *fixture) diagnosed(t *testing.T, p *plan.Plan) []report.Result {
	findings := s.Run(t.Context(), p)
	return diagnose.Case{Findings: findings, Policy: s.Policy()}.Report().Results
}

func follows(effect, cause report.Result) bool {
	return effect.CausedBy != nil && *effect.CausedBy == cause.Key
}

func planFor(identity plan.Identity) *plan.Plan {
	identity.Method = report.MethodSubject
	return &plan.Plan{Components: []plan.Component{{
		Name: "c", Identity: &identity,
		Permissions: []plan.Permission{{Request: report.Request{Verb: "get", Resource: "pods"}, Severity: report.Failing}},
	}}}
}

func requireStatus(t *testing.T, findings report.Findings, want report.Status) {
	t.Helper()
	if got := findings.Results[0]; got.Status != want {
		t.Fatalf("got %+v, want %s", got, want)
	}
}

func TestChangeDuringARunIsNotMissed(t *testing.T) {
	s, p := newFixture(t), planFor(plan.Identity{User: "jane"})
	s.Run(t.Context(), p)
	s.Refresh(t.Context(), p) // The follow-up, which would hide the mistake.

	s.beforeReply = func() { s.bind(false) }
	requireStatus(t, s.Run(t.Context(), p), report.OK)
	requireStatus(t, s.Refresh(t.Context(), p), report.Failing)
}

func TestFollowUpCorrectsAnOldAnswer(t *testing.T) {
	s, p := newFixture(t), planFor(plan.Identity{User: "jane"})
	s.Run(t.Context(), p)
	s.bind(false)
	s.bound.Store(true) // The authorizer lags behind the watch.
	requireStatus(t, s.Refresh(t.Context(), p), report.OK)
	s.bound.Store(false)
	requireStatus(t, s.Refresh(t.Context(), p), report.Failing)
	// With nothing changed since, it asks no more and cannot notice this.
	s.down.Store(true)
	requireStatus(t, s.Refresh(t.Context(), p), report.Failing)
}

func TestRefreshRetriesWhatIsUnknown(t *testing.T) {
	s, p := newFixture(t), planFor(plan.Identity{User: "jane"})
	s.Run(t.Context(), p)
	s.Refresh(t.Context(), p)
	s.down.Store(true)
	failed := s.Run(t.Context(), p)
	requireStatus(t, failed, report.Unknown)
	if len(failed.Permissions) > 0 {
		t.Errorf("want no observation, got %v", failed.Permissions)
	}
	s.down.Store(false)
	requireStatus(t, s.Refresh(t.Context(), p), report.OK)
}

func TestNodesShareOneResult(t *testing.T) {
	s, p := newFixture(t), planFor(plan.Identity{User: "system:node:" + report.NodeName})
	requireStatus(t, s.Run(t.Context(), p), report.Skipped)

	p.Nodes = []string{"jane", "other"}
	findings := s.Refresh(t.Context(), p)
	requireStatus(t, findings, report.Failing)
	if len(findings.Permissions) != 1 || findings.Identities[0].User != "system:node:"+report.NodeName {
		t.Errorf("want one observation, under the placeholder; got %+v", findings)
	}
}

func TestKubeconfigsAreLeftAlone(t *testing.T) {
	if findings := newFixture(t).Run(t.Context(), planFor(plan.Identity{Kubeconfig: "/a"})); len(findings.Results) > 0 {
		t.Errorf("got %+v", findings)
	}
}

func TestCertificateIsReviewedAsItsSubject(t *testing.T) {
	s, p, root := newFixture(t), planFor(plan.Identity{Certificate: "/client.crt"}), t.TempDir()
	s.fs = host.New(root)
	if got := s.diagnosed(t, p); len(got) != 2 || got[0].Reason != report.ReasonMissing || !follows(got[1], got[0]) {
		t.Fatalf("got %+v", got)
	}
	for user, want := range map[string]report.Status{"jane": report.OK, "other": report.Failing} {
		if err := os.WriteFile(path.Join(root, "client.crt"), pkitest.NewCA(t, "ca").Issue(t, user).PEM(), 0o600); err != nil {
			t.Fatal(err)
		}
		requireStatus(t, s.Run(t.Context(), p), want)
	}
}

func TestDenialComesWithTheBindingThatCausesIt(t *testing.T) {
	s := newFixture(t)
	s.roleGone.Store(true)
	s.bind(true)
	results := s.diagnosed(t, planFor(plan.Identity{User: "jane"}))
	if cause, denial := results[0], results[1]; cause.Reason != report.ReasonRoleMissing || !follows(denial, cause) {
		t.Errorf("got %+v", results)
	}
}
