package collector_test

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/collector"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var update = flag.Bool("update", false, "rewrite the golden file")

func of(r *report.Report) prometheus.Collector {
	return collector.New(func() *report.Report { return r })
}

// everything has a series in every family, and each case that must have none.
func everything() *report.Report {
	at := func(seconds int64) time.Time { return time.Unix(1_800_000_000+seconds, 0) }
	lease := report.Request{Verb: "update", APIGroup: "coordination.k8s.io", Resource: "leases", Namespace: "kube-system", Name: "kube-scheduler"}
	pods := report.Request{Verb: "list", Resource: "pods", FieldSelector: "spec.nodeName=" + report.NodeName}
	denied := report.Key{Check: report.CheckPermission, Component: "kube-scheduler", Target: lease.String()}
	permission := func(target string) report.Key {
		return report.Key{Check: report.CheckPermission, Component: "kubelet", Target: target}
	}
	signer := report.Key{Check: report.CheckCertificate, Component: "signer", Target: "/tls.crt"}
	return &report.Report{
		Scope: "cluster lab", Owners: map[string]string{"signer": "pki-team"},
		Problems: []report.Problem{
			{Root: denied, Result: report.Result{Key: denied, Status: report.Failing, Reason: report.ReasonDenied}},
			{Root: permission("slow"), Result: report.Result{Key: permission("slow"), Status: report.Unknown, Reason: report.ReasonTimeout}},
			{Root: signer, Result: report.Result{Key: signer, Status: report.Warning, Reason: report.ReasonExpiring}},
		},
		Findings: report.Findings{
			Results: []report.Result{
				{Key: denied, Status: report.Failing, Reason: report.ReasonDenied},
				{Key: permission("consequence"), Status: report.Failing, Reason: report.ReasonDenied, CausedBy: &denied},
				{Key: permission("slow"), Status: report.Unknown, Reason: report.ReasonTimeout},
				{Key: permission("accepted"), Status: report.Accepted, Reason: report.ReasonDenied},
				{Key: permission("skipped"), Status: report.Skipped, Reason: report.ReasonExecPlugin},
				{Key: permission(pods.String()), Status: report.OK},
				{Key: signer, Status: report.Warning, Reason: report.ReasonExpiring},
			},
			Permissions: []report.Permission{
				{Component: "kube-scheduler", Request: lease},
				{Component: "kubelet", Request: pods, Allowed: true},
				{Component: "anonymous", Request: report.Request{Verb: "get", Resource: "/metrics"}, Forbidden: true},
			},
			Bindings:    []report.Bindings{{Broken: 2}},
			Coverage:    &report.Coverage{Workloads: 9, Watched: []report.Watched{{Depth: report.DepthHistory}}},
			Audited:     map[report.AuditCount]int{{Outcome: "forbidden", Followed: true}: 3},
			Identities:  []report.Identity{{Component: "kubelet", User: "system:node:" + report.NodeName, Method: report.MethodSubject}},
			Credentials: []report.Credential{{Key: report.Key{Component: "kubelet"}, Accepted: true}, {Key: report.Key{Component: "legacy-cni"}}},
			Certificates: []*report.Certificate{
				{Component: "signer", Source: "/tls.crt", SubjectCN: "leaf", IssuerCN: "root", NotBefore: at(-100), NotAfter: at(100), Lifetime: report.OK, Renewer: report.Renewer{Name: "cert-manager", Automatic: true}},
				{Component: "signer", Source: "/tls.crt", Lifetime: report.Skipped, Index: 1, SubjectCN: "root", IssuerCN: "root", NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)},
			},
			Chains: []report.Chain{
				{Component: "signer", Source: "/tls.crt", Trust: "/ca.crt", Valid: true, NotAfter: at(100)},
				{Component: "signer", Source: "/tls.crt", Trust: "/other.crt"},
			},
			Tokens:        []report.Token{{Component: "legacy-cni", Source: "/cni.conf#token", Expires: at(200), Issuer: "kubernetes", Lifetime: report.Warning}, {Component: "endless", Source: "/token", Lifetime: report.OK}},
			RequestCounts: []report.RequestCount{{Signer: "other", State: "pending", Count: 2, Oldest: at(-60)}, {Signer: "other", State: "denied"}},
			Authorities:   []report.Authority{{Subject: "kubernetes", KeyID: "0A:1B", Credentials: []string{"/a.crt", "/b.crt"}}},
			Clocks:        []report.Clock{{Skew: -90 * time.Second}},
		},
		Episodes:    []report.Episode{{Key: denied, Start: at(-30)}},
		Unconfirmed: []report.Key{{Check: "permission", Component: "coredns", Target: "list services"}},
		Runs: []report.Run{
			{Check: report.CheckPermission, Finished: at(0), Duration: 250 * time.Millisecond},
			{Check: report.CheckRequired, Finished: at(1)},
		},
		RecentFaults: []report.RecentFault{{Key: denied, LastSeen: at(0), Episodes: 2}},
	}
}

func TestGolden(t *testing.T) {
	const golden = "testdata/metrics.prom"
	var names []string
	for _, family := range collector.Families() {
		names = append(names, family.Name)
	}
	got, err := testutil.CollectAndFormat(of(everything()), expfmt.TypeTextPlain, names...)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		if !strings.Contains(string(got), "# TYPE "+name+" ") {
			t.Errorf("the test's report gives %s no series", name)
		}
	}
	if *update {
		if err := os.WriteFile(golden, got, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(golden)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), string(got)); diff != "" {
		t.Errorf("metrics differ; if that is meant, run with -update (-want +got):\n%s", diff)
	}
}

func TestLint(t *testing.T) {
	problems, err := testutil.CollectAndLint(of(everything()))
	if err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, error %v", problems, err)
	}
}

func TestNoLabelClashesWithATargetLabel(t *testing.T) {
	reserved := []string{"namespace", "pod", "node", "job", "instance", "service", "container", "endpoint", "cluster"}
	for _, family := range collector.Families() {
		for _, label := range family.Labels {
			if slices.Contains(reserved, label) {
				t.Errorf("%s has the label %s, which Prometheus would rename", family.Name, label)
			}
		}
	}
}

func TestNothingBeforeTheFirstReport(t *testing.T) {
	if n := testutil.CollectAndCount(of(nil)); n != 0 {
		t.Errorf("got %d series, want none", n)
	}
}

func TestAScrapeReadsOneReport(t *testing.T) {
	reads := 0
	testutil.CollectAndCount(collector.New(func() *report.Report { reads++; return everything() }))
	if reads != 1 {
		t.Errorf("read the report %d times, want once", reads)
	}
}

func TestOddLabelsDoNotSpoilAScrape(t *testing.T) {
	r := &report.Report{Findings: report.Findings{Credentials: []report.Credential{
		{Key: report.Key{Component: "twice"}},
		{Key: report.Key{Component: "twice"}, Accepted: true},
		// These two become one series.
		{Key: report.Key{Component: "caf\xe9"}, Accepted: true},
		{Key: report.Key{Component: `caf\xe9`}},
		{Key: report.Key{Component: "a\"\nb"}, Accepted: true},
		{Key: report.Key{Component: "red\x1b[31m\u202e\u009b"}, Accepted: true},
		{Key: report.Key{Component: "zoë 証"}, Accepted: true},
	}}}
	got, err := testutil.CollectAndFormat(of(r), expfmt.TypeTextPlain, "kubeauth_credential_accepted")
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		`kubeauth_credential_accepted{component="a\"\\nb"} 1`,
		`kubeauth_credential_accepted{component="caf\\xe9"} 1`,
		`kubeauth_credential_accepted{component="red\\x1b[31m\\u202e\\u009b"} 1`,
		`kubeauth_credential_accepted{component="twice"} 0`,
		`kubeauth_credential_accepted{component="zoë 証"} 1`,
	}
	if diff := cmp.Diff(want, strings.Split(strings.TrimSpace(string(got)), "\n")[2:]); diff != "" {
		t.Error(diff)
	}
}
