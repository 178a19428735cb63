package diagnose

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestABatchCoversOnlyWhatItRenews(t *testing.T) {
	now, batch := time.Now(), &report.Batch{Name: "control-plane", Fix: report.Advise("Renew all.")}
	ending := func(name string, left time.Duration, batch *report.Batch, more ...report.Fault) report.Result {
		id := report.Fingerprint{name[0]}
		dates := report.OutOfDate{Certificate: id, Leaf: id, Validity: report.Validity{NotAfter: now.Add(left)}, Batch: batch}
		result := faulty(name, report.Warning, append(more, dates)...).Renewable(report.Advise("Renew " + name + "."))
		if result.Check, result.Reason = report.CheckCertificate, report.ReasonExpiring; left < 0 {
			result.Status, result.Reason = report.Failing, report.ReasonExpired
		}
		return result
	}
	a, b := ending("a", time.Hour, batch), ending("b", time.Hour, batch)
	const all = "certificates warning expiring: Renew all."
	for name, test := range map[string]struct {
		results []report.Result
		want    []string
	}{
		"one alone":     {[]report.Result{a}, []string{"a warning expiring: Renew a."}},
		"two":           {[]report.Result{a, b}, []string{all}},
		"one has ended": {[]report.Result{a, ending("b", -time.Hour, batch)}, []string{"certificates failing expired: Renew all."}},
		"the kubelet's": {[]report.Result{a, b, ending("kubelet", time.Hour, nil)}, []string{all, "kubelet warning expiring: Renew kubelet."}},
		"another fault": {[]report.Result{a, b, ending("c", time.Hour, batch, report.Unsuitable{})}, []string{"c warning expiring: Renew c.", all}},
		"a copy":        {[]report.Result{a, b, ending("a's copy", time.Hour, nil)}, []string{all + "\nRenew a's copy."}},
	} {
		var got []string
		for _, r := range (Case{Findings: report.Findings{Results: test.results}, Now: now}).Report().Results {
			if r.IsRootProblem() {
				got = append(got, fmt.Sprintf("%s %s %s: %s", r.Target, r.Status, r.Reason, r.Fix))
			}
		}
		if slices.Sort(got); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
