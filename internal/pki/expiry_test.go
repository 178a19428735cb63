package pki_test

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const day, year = pkitest.Day, pkitest.Year

func TestExpiryIsJudgedAgainstLifetime(t *testing.T) {
	now := time.Now()
	life := func(whole, left time.Duration, ca bool) pki.Life {
		return pki.Life{Validity: report.Validity{NotBefore: now.Add(left - whole), NotAfter: now.Add(left)}, CA: ca}
	}
	for name, test := range map[string]struct {
		life     pki.Life
		validFor time.Duration
		status   report.Status
		reason   report.Reason
	}{
		"30 days at day 15":      {life(30*day, 15*day, false), 0, report.OK, ""},
		"30 days at 90%":         {life(30*day, 3*day, false), 0, report.OK, ""},
		"30 days at day 28":      {life(30*day, 2*day, false), 0, report.Warning, report.ReasonExpiring},
		"a day's last minutes":   {life(day, 30*time.Minute, false), 0, report.Failing, report.ReasonExpiring},
		"a leaf with 100 days":   {life(10*year, 100*day, false), 0, report.OK, ""},
		"a CA with 100 days":     {life(10*year, 100*day, true), 0, report.Warning, report.ReasonExpiring},
		"a CA with 20 days":      {life(10*year, 20*day, true), 0, report.Failing, report.ReasonExpiring},
		"ended":                  {life(year, -time.Second, false), 0, report.Failing, report.ReasonExpired},
		"not begun":              {life(year, year+time.Hour, false), 0, report.Failing, report.ReasonNotYetValid},
		"shorter than asked for": {life(30*day, 15*day, false), 20 * day, report.Failing, report.ReasonExpiring},
		"no known start":         {pki.Life{Validity: report.Validity{NotAfter: now.Add(20 * day)}}, 0, report.Warning, report.ReasonExpiring},
		"no end":                 {pki.Life{Validity: report.Validity{NotBefore: now, NotAfter: now.AddDate(7000, 0, 0)}}, 0, report.OK, ""},
	} {
		policy := pki.Policy{Now: now, Expiry: config.Default().Expiry, ValidFor: test.validFor}
		if status, reason := policy.Judge(test.life); status != test.status || reason != test.reason {
			t.Errorf("%s: got %s %s, want %s %s", name, status, reason, test.status, test.reason)
		}
	}
}

func plain(certs ...*pkitest.Cert) []*x509.Certificate {
	var all []*x509.Certificate
	for _, cert := range certs {
		all = append(all, cert.Certificate)
	}
	return all
}

func TestInUseLeavesOutWhatRotationsLeave(t *testing.T) {
	ended, fresh, ancient := pkitest.Life(-year, -day), pkitest.Life(-2*day, year), pkitest.Life(-5*year, 5*year)
	ca := func(name string, life pkitest.Option) *pkitest.Cert { return pkitest.NewCA(t, name, life) }
	old, current := ca("old", ended), ca("new", fresh)
	middle := old.Intermediate(t, "middle", fresh)
	oldLeaf, newLeaf := current.Issue(t, "leaf", ended), current.Issue(t, "leaf", fresh)

	for name, test := range map[string]struct {
		certs []*x509.Certificate
		want  string
	}{
		"a successor with another name":   {plain(old, current), "new"},
		"a successor to an expiring CA":   {plain(current, ca("old", pkitest.Life(-year, day))), "new"},
		"a backdated successor":           {plain(ca("signer@1", ended), ca("signer@2", ancient)), "signer@2"},
		"an older CA succeeds nothing":    {plain(old, ca("other", ancient)), "old other"},
		"nor does one that has ended":     {plain(old, ca("later", pkitest.Life(-9*day, -time.Hour))), "old later"},
		"nor one that has not begun":      {plain(old, ca("next", pkitest.Life(day, year))), "old next"},
		"the next CA, put there early":    {plain(current, ca("next", pkitest.Life(day, 2*year))), "new"},
		"a leaf needs its issuer":         {plain(old.Issue(t, "leaf"), old, current), "leaf old new"},
		"an intermediate needs its root":  {plain(middle, old), "middle old"},
		"but not a root that was renewed": {plain(old.Issue(t, "leaf"), old, old.Renew(t)), "leaf old"},
		"an old leaf below its renewal":   {plain(newLeaf, oldLeaf), "leaf"},
		"an old leaf that is still first": {plain(oldLeaf, newLeaf), "leaf leaf"},
	} {
		if got := names(pki.InUse(test.certs, time.Now())); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
	if got := names(pki.Leaves(plain(old, middle), time.Now())); got != "middle" {
		t.Errorf("the leaves of a bundle of CAs are %q", got)
	}
}
