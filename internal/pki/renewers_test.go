package pki_test

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestARenewerIsHeldToItsOwnSchedule(t *testing.T) {
	const day, olm, eck, kyverno = pkitest.Day, "olm-selfsigned-5bb81b5e", "elastic-webhook-ca", "*.kyverno.svc"
	for name, test := range map[string]struct {
		issuer               string
		life, left, validFor time.Duration
		want                 report.Status
	}{
		"OLM, just due":           {olm, 730 * day, 23 * time.Hour, 0, report.OK},
		"OLM, late":               {olm, 730 * day, 11 * time.Hour, 0, report.Warning},
		"OLM, nearly out of time": {olm, 730 * day, 5 * time.Hour, 0, report.Failing},
		"OLM, expired":            {olm, 730 * day, -time.Hour, 0, report.Failing},
		"OLM, asked to last":      {olm, 730 * day, 2 * day, 3 * day, report.OK},
		"by hand, asked to last":  {olm, 800 * day, 300 * day, 301 * day, report.Failing},
		"ECK, not yet due":        {eck, 365 * day, 2 * day, 0, report.OK},
		"Kyverno, just due":       {kyverno, 365*day + time.Hour, 14 * day, 0, report.OK},
		"Kyverno, late":           {kyverno, 365*day + time.Hour, 7 * day, 0, report.Warning},
		"Kyverno's name, by hand": {kyverno, 1024 * day, 5 * day, 0, report.Failing},
		"another issuer":          {"ca", 365 * day, 2 * day, 0, report.Failing},
	} {
		life := pkitest.Life(test.left-test.life, test.left)
		ca := pkitest.NewCA(t, test.issuer, life)
		policy := policyNow()
		policy.ValidFor = test.validFor
		for _, cert := range []*x509.Certificate{ca.Certificate, ca.Issue(t, "webhook", life).Certificate} {
			subject := pki.Subject{Bundle: pki.Bundle{Certificates: []*x509.Certificate{cert}}}
			found := policy.Certificates(report.Key{}, subject)
			found.Add(policy.Chain(report.Key{}, subject, pki.Trust{Pool: pki.NewPool([]*x509.Certificate{ca.Certificate})}))
			for _, got := range []report.Status{found.Results[0].Status, found.Results[1].Status, found.Certificates[0].Lifetime} {
				if got != test.want {
					t.Errorf("%s: %s is %s, want %s", name, cert.Subject, got, test.want)
				}
			}
		}
	}
}
