package refusal

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const operator = "system:serviceaccount:kube-system:operator"

func testPlatform() *needs.Platform {
	return needs.PlatformOf(&plan.Plan{Watch: plan.Watch{Include: []string{"kube-*"}}, Refusals: plan.Refusals{RecurFor: 30 * time.Second, ForgetAfter: 10 * time.Minute}}, nil)
}

type testTracker struct {
	*AuditTracker
	clock time.Time
}

func newTestTracker() *testTracker {
	b := &testTracker{clock: time.Now()}
	b.AuditTracker = NewAuditTracker(func() time.Time { return b.clock })
	b.recurring(testPlatform())
	return b
}

// repeat logs lines three times in a minute.
func (b *testTracker) repeat(lines ...string) {
	for range minRepeats {
		b.clock = b.clock.Add(20 * time.Second)
		b.Read(strings.NewReader(strings.Join(lines, "\n")))
	}
}

func (b *testTracker) requests() (requests []string) {
	for _, r := range b.recurring(testPlatform()) {
		requests = append(requests, r.covering.String())
	}
	return requests
}

func forbidden(user, resource, name string) string {
	return fmt.Sprintf(`{"auditID":"1","requestURI":"/","verb":"get","user":{"username":%q},"objectRef":{"resource":%q,"name":%q},"annotations":{"authorization.k8s.io/decision":"forbid"}}`, user, resource, name)
}

func TestAFloodEvictsNothing(t *testing.T) {
	b := newTestTracker()
	b.repeat(forbidden(operator, "nodes", "a"))
	var flood []string
	for i := range 2 * maxEntries {
		flood = append(flood, forbidden(operator, fmt.Sprint("things", i), ""), forbidden(fmt.Sprint("tenant", i), "nodes", ""), forbidden(operator, "nodes", fmt.Sprint(i)))
	}
	b.repeat(flood...)
	b.repeat(forbidden("system:kube-scheduler", "pods", ""))
	got := b.requests()
	if len(got) != maxPerOwner+1 || got[0] != "get nodes" || got[maxPerOwner] != "get pods" {
		t.Errorf("want the first, for any name, then one identity's limit, then another's; got %d: %v", len(got), got)
	}
	if tenants := b.counts[report.AuditCount{Outcome: "forbidden"}]; tenants != minRepeats*2*maxEntries {
		t.Errorf("counted %d of the tenants'", tenants)
	}
}

func TestAnEntryMustRecurAndThenExpires(t *testing.T) {
	b, line := newTestTracker(), forbidden("system:node:n1", "nodes", "n1")
	if b.Read(strings.NewReader(strings.Repeat(line+"\n", 100))); len(b.requests()) != 0 {
		t.Error("one burst counts as recurring")
	}
	if b.repeat(line); fmt.Sprint(b.requests()) != "[get nodes "+report.NodeName+"]" {
		t.Errorf("got %v", b.requests())
	}
	if b.clock = b.clock.Add(11 * time.Minute); len(b.requests()) != 0 || len(b.perOwner) != 0 {
		t.Error("it outlasts its refusals")
	}
}

func TestALogThatSaysNothingIsUnknown(t *testing.T) {
	b := newTestTracker()
	b.clock = b.clock.Add(time.Hour)
	b.Read(strings.NewReader("not an event\n" + forbidden(operator, "pods", "")[:150] + `"forbid` + "\n" + strings.Repeat(forbidden(operator, "pods", ""), refusal.MaxLine/50)))
	if got := b.health(time.Minute); got.Results[0].Reason != report.ReasonUnreadable || got.Audited[report.AuditCount{Outcome: "skipped"}] != 3 {
		t.Errorf("once it has ended: %+v", got)
	}
	if b.SetFailure(nil); b.health(time.Minute).Results[0].Reason != report.ReasonEmpty {
		t.Errorf("got %+v", b.health(time.Minute).Results)
	}
}

func TestAHalfWrittenEventCostsNoOther(t *testing.T) {
	b := newTestTracker()
	event := `{"kind":"Event","apiVersion":"audit.k8s.io/v1",` + forbidden(operator, "nodes", "a")[1:]
	for cut := range len(event) {
		b.Read(strings.NewReader(event[:cut] + event + "\n"))
	}
	if got := b.counts[report.AuditCount{Outcome: "forbidden", Followed: true}]; got != len(event) {
		t.Errorf("counted %d of %d", got, len(event))
	}
}

// The lab has only loopback, so other addresses are tried here.
func TestA401IsTracedOnlyToThePlatform(t *testing.T) {
	pod := func(namespace, name string, hostNetwork bool) []*corev1.Pod {
		p := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n1", ServiceAccountName: name, HostNetwork: hostNetwork}}
		p.Namespace, p.Name = namespace, name+"-x1"
		return []*corev1.Pod{p}
	}
	for _, test := range []struct {
		program, source string
		pods            []*corev1.Pod
		want            string
	}{
		{"kubelet", "203.0.113.9", nil, ""},
		{"curl", "10.255.0.9", nil, ""},
		{"kubelet", "10.255.0.9", pod("shop", "web", false), ""},
		{"curl", "10.255.0.9", pod("kube-system", "agent", true), ""},
		{"kubelet", "10.255.0.9", nil, "kubelet"},
		{"kubelet", "203.0.113.9", pod("kube-system", "agent", true), "kubelet (Node n1)"},
		{"Go-http-client", "10.255.0.9", pod("kube-system", "dns", false), "kube-system/dns (pod kube-system/dns-x1)"},
		{"agent", "10.255.0.9", pod("kube-system", "agent", true), "kube-system/agent (pod kube-system/agent-x1)"},
	} {
		got := ""
		if found, ok := trace(testPlatform(), entry{entryKey: entryKey{program: test.program, source: netip.MustParseAddr(test.source)}}, test.pods); ok {
			got = found.component.Name + found.place
		}
		if got != test.want {
			t.Errorf("%s from %s: got %q, want %q", test.program, test.source, got, test.want)
		}
	}
}

func FuzzAuditTracker(f *testing.F) {
	f.Add(forbidden(operator, "pods", "a"))
	f.Add(`{"auditID":"1","responseStatus":{"code":401},"sourceIPs":["10.0.0.1"],"userAgent":"kubelet/1"}`)
	f.Fuzz(func(t *testing.T, line string) {
		b := newTestTracker()
		b.repeat(line)
		for _, r := range b.recurring(testPlatform()) {
			if text := fmt.Sprint(r.user, r.covering, r.pod, r.program, r.refusedBy, r.nodes); len(text) > 8<<10 || strings.ContainsAny(text, "\x1b\n") {
				t.Errorf("kept %q", text)
			}
		}
	})
}
