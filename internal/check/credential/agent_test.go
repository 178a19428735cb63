package credential

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// agent is an agent's check with a clock that moves a minute between runs, which
// a real API server's cannot.
type agent struct {
	*machine
	check *Check
	plan  *plan.Plan

	mu     sync.Mutex
	now    time.Time
	behind time.Duration
	denied []string
	// status, unless zero, answers everything.
	status     int
	retryAfter string
	asked      map[string]time.Time
}

func newAgent(t *testing.T, rules int) *agent {
	a := &agent{machine: newMachine(t), now: time.Now(), asked: map[string]time.Time{}}
	a.component.Permissions = nil
	for i := range rules {
		request := report.Request{Verb: "get", Resource: fmt.Sprintf("rule%02d", i)}
		a.component.Permissions = append(a.component.Permissions, plan.Permission{Request: request, Severity: report.Failing})
	}
	a.plan = a.machine.plan()
	a.check = NewForAgent(host.New(a.root), func() time.Time { return a.now })
	a.handler = func(w http.ResponseWriter, r *http.Request) {
		a.mu.Lock()
		defer a.mu.Unlock()
		w.Header().Set("Date", a.now.Add(-a.behind).UTC().Format(http.TimeFormat))
		if a.status != 0 {
			w.Header().Set("Retry-After", a.retryAfter)
			w.WriteHeader(a.status)
			return
		}
		body, _ := io.ReadAll(r.Body)
		a.asked[string(regexp.MustCompile(`rule\d\d`).Find(body))] = a.now
		denied := slices.ContainsFunc(a.denied, func(rule string) bool { return bytes.Contains(body, []byte(rule)) })
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"spec":{"resourceAttributes":{}},"status":{"allowed":%t}}`, !denied)
	}
	return a
}

// minute is one run.
type minute struct {
	report.Findings
	requests int
	roots    []report.Result
}

func (a *agent) tick() minute {
	a.mu.Lock()
	a.now = a.now.Add(time.Minute)
	a.mu.Unlock()
	m := minute{Findings: a.check.Run(a.Context(), a.plan)}
	m.requests = int(a.requests.Swap(0))
	m.roots = slices.DeleteFunc(diagnose.Case{Findings: m.Findings, Now: a.now}.Report().Results, func(r report.Result) bool { return !r.IsRootProblem() })
	return m
}

func (a *agent) require(m minute, requests int, reasons ...report.Reason) {
	a.Helper()
	var got []report.Reason
	for _, root := range m.roots {
		got = append(got, root.Reason)
	}
	if m.requests != requests || !slices.Equal(got, reasons) {
		a.Fatalf("want %d requests and %v, got %d and %+v", requests, reasons, m.requests, m.roots)
	}
}

func TestRulesRotate(t *testing.T) {
	for rules, perMinute := range map[int]int{3: 1, 14: 1, 24: 2} {
		a := newAgent(t, rules)
		a.require(a.tick(), 1+rules)
		for range 31 {
			m := a.tick()
			a.require(m, perMinute)
			if len(m.Permissions) != rules {
				t.Fatalf("%d of %d rules have an answer", len(m.Permissions), rules)
			}
			for _, permission := range a.component.Permissions {
				if age := a.now.Sub(a.asked[permission.Request.Resource]); age >= maxAge {
					t.Fatalf("the answer to %s is %s old", permission.Request, age)
				}
			}
		}
	}
}

func TestWhatMakesEveryRuleDue(t *testing.T) {
	a := newAgent(t, 10)
	a.tick()
	a.denied = []string{"rule00", "rule09"}
	a.require(a.tick(), 1+10+1+2, report.ReasonDenied) // With /readyz and two confirmations.
	a.tick()
	a.require(a.tick(), 1+2, report.ReasonDenied)
	a.denied = nil
	a.require(a.tick(), 1+2+10)

	a.issue()
	a.require(a.tick(), 1)
	a.issue(pkitest.Groups("other"))
	a.require(a.tick(), 1+10)
	a.plan.Components[0].Permissions = a.component.Permissions[:9]
	a.require(a.tick(), 1+9)
	a.now = a.now.Add(maxAge)
	a.require(a.tick(), 9)

	a.status = http.StatusUnauthorized
	if m := a.tick(); len(m.Permissions) > 0 {
		t.Error("answers outlive a failed login")
	}
	a.status = 0
	a.require(a.tick(), 1+9)
}

func TestOutage(t *testing.T) {
	a := newAgent(t, 2)
	a.plan.Components = append(a.plan.Components, a.another("second"))
	a.tick()
	a.status = http.StatusServiceUnavailable
	skips, skippedLast := 0, false
	for range 30 {
		m := a.tick()
		if len(m.roots) != 1 || len(m.Permissions)+len(m.Credentials) > 0 || (skippedLast && m.requests == 0) {
			t.Fatalf("got %+v", m)
		}
		if skippedLast = m.requests == 0; skippedLast {
			skips++
		}
	}
	if skips < 8 {
		t.Errorf("it skipped %d of 30 runs", skips)
	}
	a.status = 0
	a.tick()
	if m := a.tick(); len(m.roots) > 0 {
		t.Errorf("two runs after the outage: %+v", m.roots)
	}
}

func TestRetryAfter(t *testing.T) {
	a := newAgent(t, 2)
	a.status, a.retryAfter = http.StatusTooManyRequests, "190"
	a.require(a.tick(), 1, report.ReasonThrottled)
	a.status = 0
	for range 3 {
		a.require(a.tick(), 0, report.ReasonThrottled)
	}
	a.require(a.tick(), 3)

	a.status = http.StatusTooManyRequests
	a.tick()
	a.must(os.Remove(a.path("client.key")))
	a.require(a.tick(), 0, report.ReasonMissing)
}

func TestOneFaultIsOneProblem(t *testing.T) {
	a := newAgent(t, 2)
	a.plan.Components[0].Renewal = report.Advise("Run renew.")
	sharer := a.component
	sharer.Name = "cni"
	a.plan.Components = append(a.plan.Components, sharer, a.another("second"))
	a.tick()
	a.require(a.tick(), 2)

	a.status = http.StatusUnauthorized
	m := a.tick()
	a.require(m, 2, report.ReasonUnauthenticated)
	if !strings.HasSuffix(m.roots[0].Fix.String(), "Run renew.") || len(m.Credentials) != 3 {
		t.Errorf("got %+v", m)
	}
	a.write("ca.crt", string(pkitest.NewCA(t, "other").PEM()))
	m = a.tick()
	a.require(m, 0, report.ReasonUnknownAuthority)
	if strings.Contains(m.roots[0].Fix.String(), "Run renew.") {
		t.Error("renewal is offered for the server's fault")
	}
}

func TestClusterScopeReportsItsOwnFailedRequest(t *testing.T) {
	h := newMachine(t)
	h.server.Close()
	found := NewInCluster(host.New(h.root), time.Now).Run(t.Context(), h.plan()).Results
	found = append(found, report.Result{Key: report.ExporterKey(), Status: report.Unknown, Faults: report.Faults(report.RequestFailed{})})
	for _, result := range (diagnose.Case{Findings: report.Findings{Results: found}, Now: time.Now()}).Report().Results {
		if result.IsRootProblem() != (result.Key == report.ExporterKey()) {
			t.Errorf("got %+v", result)
		}
	}
}

func TestClockSkew(t *testing.T) {
	a := newAgent(t, 0)
	a.behind = 50 * time.Second
	m := a.tick()
	a.require(m, 1)
	if got := m.Clocks[0].Skew; (got - a.behind).Abs() > time.Second {
		t.Errorf("the skew is %s", got)
	}
	a.behind = -time.Hour
	a.issue(pkitest.Life(30*time.Minute, pkitest.Year))
	a.require(a.tick(), 1, report.ReasonClockSkew)

	a.behind, a.status = time.Hour, http.StatusUnauthorized
	a.issue(pkitest.Life(-time.Minute, pkitest.Year))
	a.require(a.tick(), 1, report.ReasonClockSkew)
	a.issue(pkitest.Life(-pkitest.Day, pkitest.Year))
	a.require(a.tick(), 1, report.ReasonUnauthenticated, report.ReasonClockSkew)
}
