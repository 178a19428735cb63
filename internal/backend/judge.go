package backend

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/certverdict"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const injectorHint = "If an injector or operator keeps the caBundle, see that it runs; if the server's Secret is already right, restart its pods."

// judge returns exactly one result about b, with the observations behind it.
func (v *Verifier) judge(p *plan.Plan, b Backend, seen *sighting) report.Findings {
	ledger := certverdict.NewLedger(p, v.now)
	record(ledger, b, seen)
	findings := ledger.Findings()

	result := findings.Results[0]
	for _, other := range findings.Results[1:] {
		if other.Status.IsFault() && (!result.Status.IsFault() || other.Status.WorseThan(result.Status)) {
			result = other
		}
	}
	result.Key, result.Suspects = b.Key, nil
	if result.Status.IsFault() {
		result.Impact = b.Impact
		result.Fix += " " + injectorHint
		if result.Status.WorseThan(b.Severity) {
			result.Status = b.Severity
		}
	}
	findings.Results = []report.Result{result}
	return findings
}

// record puts first the result that stands if no other is a worse fault.
func record(ledger *certverdict.Ledger, b Backend, seen *sighting) {
	if len(b.CABundle) == 0 {
		ledger.Add(skipped(report.ReasonNotVisible, "There is no caBundle, so the API server verifies %s against its own system roots, which cannot be seen.", b.Server), "")
		return
	}
	bundle, err := pki.Parse(b.CABundle)
	if pki.ReasonFor(err) == report.ReasonTooLarge {
		ledger.Add(skipped(report.ReasonTooLarge, "%s is not judged: %v.", b.Source, err), "")
		return
	}
	// The API server is stricter than pki.Parse: it takes no DER, and no indented PEM.
	if err != nil || !x509.NewCertPool().AppendCertsFromPEM(b.CABundle) {
		ledger.Add(report.Result{
			Status: report.Failing, Reason: report.ReasonMalformed,
			Message: fmt.Sprintf("%s holds no PEM certificate that the API server can load.", b.Source),
			Fix:     "Set it to the CA's PEM, encoded in base64 once.",
		}, "")
		return
	}

	trusted := certverdict.Subject{Component: b.Key.Component, Source: b.Source, Bundle: bundle}
	switch {
	case seen.chain == nil:
		ledger.Add(seen.instead, "")
		ledger.Certificates(trusted)
	case !seen.certain && !belongs(seen.chain, b.Server, bundle):
		ledger.Add(skipped(report.ReasonNotVisible, "What answers for %s from here has neither that name nor a CA of the caBundle, so it may be another server: it presents %s.",
			b.Server, pki.Describe(seen.chain[0])), "")
		ledger.Certificates(trusted)
	default:
		served := certverdict.Subject{
			Component: b.Key.Component, Source: b.Server.String(), ServedBy: b.Server.String(),
			Bundle: pki.Bundle{Certificates: seen.chain}, Usage: config.UsageServer, Names: []string{b.Server.host},
		}
		ledger.Chain(served, certverdict.Trust{Source: b.Source, Pool: pki.NewPool(bundle.Certificates)})
		ledger.Corruption(trusted)
		// The chain has judged the CA in use, and no other can break anything.
		ledger.Unjudged(trusted, "")
		ledger.Unjudged(served, "")
	}
}

// belongs reports whether chain has anything to do with server. Names prove no
// trust, only that this is the server meant.
func belongs(chain []*x509.Certificate, server Server, bundle pki.Bundle) bool {
	if leaf := chain[0]; leaf.VerifyHostname(server.host) == nil || leaf.Subject.CommonName == server.host {
		return true
	}
	return slices.ContainsFunc(chain, func(cert *x509.Certificate) bool {
		return slices.ContainsFunc(bundle.Certificates, func(ca *x509.Certificate) bool {
			return ca.Equal(cert) || bytes.Equal(ca.RawSubject, cert.RawIssuer)
		})
	})
}
