package pki_test

import (
	"crypto/x509"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func policyNow() pki.Policy { return pki.Policy{Now: time.Now(), Expiry: config.Default().Expiry} }

func holding(certs ...*pkitest.Cert) pki.Subject {
	return pki.Subject{Source: "file", Bundle: pki.Bundle{Certificates: plain(certs...)}, Fixes: report.SingleFix(report.Advise("Run renew."))}
}

// verdictOf is the status and the reason, and whether the subject's renewal is offered.
func verdictOf(findings report.Findings) string {
	result := findings.Results[0]
	verdict := strings.TrimSpace(fmt.Sprintf("%s %s", result.Status, result.Reason))
	if strings.Contains(result.Fix.String(), "Run renew.") {
		verdict += ", renew"
	}
	return verdict
}

func TestCertificates(t *testing.T) {
	ca := pkitest.NewCA(t, "kubernetes")
	leaf := ca.Issue(t, "leaf", pkitest.Usage(x509.ExtKeyUsageServerAuth), pkitest.Names("a"))
	ending := pkitest.NewCA(t, "kubernetes", pkitest.Life(-year, 5*day))
	living := func(start, end time.Duration) pki.Subject {
		return holding(ca.Issue(t, "leaf", pkitest.Life(start, end)))
	}
	with := func(edit func(*pki.Subject)) pki.Subject {
		s := holding(leaf)
		edit(&s)
		return s
	}
	for name, test := range map[string]struct {
		subject pki.Subject
		want    string
		faults  int
	}{
		"healthy": {with(func(s *pki.Subject) {
			s.Usage, s.Names, s.CommonNames = config.UsageServer, []string{"a"}, []string{"leaf"}
		}), "ok", 0},
		"expiring":                      {living(-year, 20*day), "warning expiring, renew", 1},
		"expired":                       {living(-year, -day), "failing expired, renew", 1},
		"early":                         {living(day, year), "failing not_yet_valid", 1},
		"its CA ends":                   {holding(ending.Issue(t, "leaf"), ending), "failing expiring", 1},
		"usage":                         {with(func(s *pki.Subject) { s.Usage = config.UsagePeer }), "failing wrong_usage, renew", 1},
		"names":                         {with(func(s *pki.Subject) { s.Names = []string{"a", "b", "c"} }), "failing name_mismatch, renew", 2},
		"common name":                   {with(func(s *pki.Subject) { s.CommonNames = []string{"proxy"} }), "failing name_mismatch, renew", 1},
		"another's key":                 {with(func(s *pki.Subject) { s.KeyErr = pki.MatchKey(leaf.Certificate, ca.KeyPEM(t)) }), "failing key_mismatch, renew", 1},
		"no key":                        {with(func(s *pki.Subject) { s.KeyErr = fs.ErrNotExist }), "failing missing, renew", 1},
		"a bad block":                   {with(func(s *pki.Subject) { s.Corrupt = []int{9} }), "warning malformed", 1},
		"no good block":                 {with(func(s *pki.Subject) { s.Certificates, s.Corrupt = nil, []int{1} }), "failing malformed, renew", 1},
		"a present failure comes first": {with(func(s *pki.Subject) { *s = living(-year, day); s.Names = []string{"b"} }), "failing name_mismatch, renew", 2},

		"a CA ends beside an unrelated one": {holding(ending, pkitest.NewCA(t, "front-proxy-ca")), "failing expiring, renew", 1},
		"beside a CA of the same name":      {holding(ending, ca), "ok", 0},
		"beside its next generation":        {holding(ending, pkitest.NewCA(t, "kubernetes-ca@2")), "ok", 0},
		"beside its key, renamed":           {holding(ending, ending.Renew(t, func(c *x509.Certificate) { c.Subject.CommonName = "other" })), "ok", 0},
	} {
		findings := policyNow().Certificates(report.Key{}, test.subject)
		if got, faults := verdictOf(findings), findings.Results[0].Faults; got != test.want || len(faults) != test.faults {
			t.Errorf("%s: got %s with %d faults, want %s with %d", name, got, len(faults), test.want, test.faults)
		}
		if len(findings.Certificates) != len(test.subject.Certificates) {
			t.Errorf("%s: %d certificates are observed", name, len(findings.Certificates))
		}
	}
}

func TestChain(t *testing.T) {
	ca, ending := pkitest.NewCA(t, "ca"), pkitest.NewCA(t, "ending", pkitest.Life(-9*year, 90*day))
	middle, ended := ca.Intermediate(t, "middle"), pkitest.NewCA(t, "ended", pkitest.Life(-year, -day))
	for name, test := range map[string]struct {
		subject    pki.Subject
		trusted    *pkitest.Cert
		unreadable bool
		want       string
		valid      string
	}{
		"through an intermediate": {holding(middle.Issue(t, "leaf"), middle), ca, false, "ok", "true"},
		"without it":              {holding(middle.Issue(t, "leaf")), ca, false, "failing unknown_authority, renew", "false"},
		"a CA of the same name":   {holding(ca.Issue(t, "leaf")), pkitest.NewCA(t, "ca"), false, "failing unknown_authority", "false"},
		"a part is unreadable":    {holding(ca.Issue(t, "leaf")), ending, true, "unknown unknown_authority, renew", ""},
		"the CA ends first":       {holding(ending.Issue(t, "leaf")), ending, false, "warning expiring", "true"},
		"the leaf ends first":     {holding(ending.Issue(t, "leaf", pkitest.Life(-day, 29*day))), ending, false, "ok", "true"},
		"the CA has ended":        {holding(ended.Issue(t, "leaf")), ended, false, "failing expired", "false"},
		"a server's certificate":  {holding(ca.Issue(t, "leaf", pkitest.Usage(x509.ExtKeyUsageServerAuth))), ca, false, "failing wrong_usage, renew", "false"},
	} {
		test.subject.Usage = config.UsageClient
		findings := policyNow().Chain(report.Key{}, test.subject, pki.Trust{Source: "ca.crt", Pool: pki.NewPool(plain(test.trusted)), Unreadable: test.unreadable})
		var valid string
		for _, chain := range findings.Chains {
			valid += strconv.FormatBool(chain.Valid)
		}
		if got := verdictOf(findings); got != test.want || valid != test.valid {
			t.Errorf("%s: got %s and valid %q, want %s and %q", name, got, valid, test.want, test.valid)
		}
	}
}

func TestServed(t *testing.T) {
	ca := pkitest.NewCA(t, "ca")
	current, ended := ca.Issue(t, "api"), ca.Issue(t, "api", pkitest.Life(-year, -day))
	for name, test := range map[string]struct {
		served, stored *pkitest.Cert
		refused        bool
		want           report.Status
		reason         report.Reason
	}{
		"loaded":                 {current, current, false, report.OK, ""},
		"old":                    {ca.Issue(t, "api", pkitest.Life(-day, year)), current, false, report.Warning, report.ReasonNotReloaded},
		"old and ended":          {ended, current, false, report.Failing, report.ReasonNotReloaded},
		"the file's own fault":   {ended, ended, false, report.OK, ""},
		"which a client refuses": {ended, ended, true, report.Failing, report.ReasonExpired},
		"another server":         {ca.Issue(t, "ingress"), current, false, report.Skipped, report.ReasonNotVisible},
	} {
		s := holding(test.served)
		s.ServedBy = "server"
		if got := policyNow().Served(report.Key{}, s, test.stored.Certificate, test.refused).Results[0]; got.Status != test.want || got.Reason != test.reason {
			t.Errorf("%s: got %s %s, want %s %s", name, got.Status, got.Reason, test.want, test.reason)
		}
	}
}

func TestReasonInReadsTheErrorsOfX509(t *testing.T) {
	ca, roots := pkitest.NewCA(t, "ca"), x509.NewCertPool()
	roots.AddCert(ca.Certificate)
	for _, test := range []struct {
		leaf *pkitest.Cert
		host string
		want report.Reason
	}{
		{ca.Issue(t, "a", pkitest.Life(-year, -day)), "", report.ReasonExpired},
		{ca.Issue(t, "a", pkitest.Life(day, year)), "", report.ReasonNotYetValid},
		{pkitest.SelfSigned(t, "a"), "", report.ReasonUnknownAuthority},
		{pkitest.NewCA(t, "ca").Issue(t, "a"), "", report.ReasonUnknownAuthority},
		{ca.Issue(t, "a", pkitest.Usage(x509.ExtKeyUsageClientAuth)), "", report.ReasonWrongUsage},
		{ca.Issue(t, "a"), "a", report.ReasonNameMismatch},
		{ca.Issue(t, "a"), "b", report.ReasonNameMismatch},
		{ca.Issue(t, "a"), "127.0.0.1", report.ReasonNameMismatch},
		{ca.Issue(t, "a", pkitest.Names("x509: certificate signed by unknown authority")), "b", report.ReasonNameMismatch},
		{ca.Issue(t, "a"), "", ""},
	} {
		_, err := test.leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: test.host})
		if got := pki.ReasonIn(fmt.Sprint("tls: failed to verify certificate: ", err)); got != test.want {
			t.Errorf("%v: got %q, want %q", err, got, test.want)
		}
	}
}
