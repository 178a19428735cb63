package certificate_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/certificate"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestAFileIsJudgedAgainOnlyWhenItsVerdictMayDiffer(t *testing.T) {
	const half = 12 * time.Hour // No count of days turns during the test.
	ca := pkitest.NewCA(t, "ca", pkitest.Life(-year, 5*year+half))
	issue := func(name string, left time.Duration) []byte {
		return ca.Issue(t, name, pkitest.Life(-year, left+half)).PEM()
	}
	root := rootWith(t, files{"ca": ca.PEM(), "a.crt": issue("a", 40*day), "b.crt": issue("b", year), "c.crt": issue("c", -day)})
	write := func(name string, data []byte) { must(t, os.WriteFile(filepath.Join(root, name), data, 0o600)) }
	planOf := func(impact string) *plan.Plan {
		return &plan.Plan{Expiry: config.Default().Expiry, Components: []plan.Component{{Name: "app", Impact: impact, Certificates: entries{trusted("/*.crt", "/ca")}}}}
	}
	p, now := planOf("It stops."), time.Now()
	clock := func() time.Time { return now }
	check := certificate.New(host.New(root), nil, clock)

	var last report.Findings
	for _, step := range []struct {
		name   string
		change func()
		parsed string
	}{
		{"the first run", func() {}, "abc"},
		{"a minute later", func() { now = now.Add(time.Minute) }, ""},
		{"a file is replaced", func() { write("b.crt", issue("b", 2*year)) }, "b"},
		{"a file is removed and another added", func() { must(t, os.Remove(filepath.Join(root, "c.crt"))); write("0.crt", issue("0", year)) }, "0"},
		{"one begins to expire", func() { now = now.Add(20 * day) }, "0ab"},
		{"it goes on expiring", func() { now = now.Add(time.Minute) }, "a"},
		{"it is renewed", func() { write("a.crt", issue("a", year)) }, "a"},
		{"the plan changes", func() { p = planOf("It fails.") }, "0ab"},
		{"the CA is replaced", func() { write("ca", pkitest.NewCA(t, "ca", pkitest.Life(-year, 5*year+half)).PEM()) }, "0ab"},
		{"nothing changes", func() {}, ""},
		{"the CA is damaged", func() { write("ca", append(ca.PEM(), corrupt...)) }, "0ab"},
		{"the first file goes", func() { must(t, os.Remove(filepath.Join(root, "0.crt"))) }, "ab"},
	} {
		step.change()
		got, parsed := check.Run(t.Context(), p), ""
		for _, cert := range got.Certificates {
			if !slices.Contains(last.Certificates, cert) {
				parsed += cert.SubjectCN
			}
		}
		if last = got; parsed != step.parsed {
			t.Errorf("%s: it parsed %q, want %q", step.name, parsed, step.parsed)
		}
		if diff := cmp.Diff(certificate.New(host.New(root), nil, clock).Run(t.Context(), p), got); diff != "" {
			t.Errorf("%s: (-afresh +got):\n%s", step.name, diff)
		}
	}
}
