package openshift

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/certverdict"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/object"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// propagation is how long a new signer may take to reach the bundles that must
// trust it. Its operator allows about five minutes before putting it to use.
const propagation = 10 * time.Minute

// judge returns the results of the examined items, and the verdicts on their certificates.
func judge(items []*item, p *plan.Plan, now func() time.Time) report.Findings {
	keys := map[object.Ref]report.Key{}
	bundles := map[object.Ref]pki.Bundle{}
	trusts := map[object.Ref]certverdict.Trust{}
	for _, it := range items {
		keys[it.ref] = it.key
		parsed, ok := it.parse()
		if !ok {
			continue
		}
		bundles[it.ref] = parsed
		if it.holds == bundle && len(parsed.Certificates) > 0 {
			trust := certverdict.Trust{Source: it.source(), Pool: pki.NewPool(parsed.Certificates)}
			if len(parsed.Corrupt) > 0 {
				trust.Gaps = []report.Key{certverdict.CertificateKey(it.key.Component, it.source())}
			}
			trusts[it.ref] = trust
		}
	}

	ledger := certverdict.NewLedger(p, now)
	for _, it := range items {
		if source, ok := keys[it.copyOf]; ok && it.result.Status.IsFault() {
			it.result.Suspects = []report.Key{source}
		}
		ledger.Add(it.result, "")
		parsed, ok := bundles[it.ref]
		if !ok {
			continue
		}
		subject := certverdict.Subject{
			Component: it.key.Component, Source: it.source(), Bundle: parsed, Usage: it.usage, Impact: it.impact,
			Fix: "An operator manages this, so see `oc get clusteroperators`.",
		}
		chained := subject
		if it.holds == bundle {
			subject.Certificates = lastToEnd(parsed.Certificates)
			chained.Certificates = lastToEnd(settled(parsed.Certificates, now()))
		}
		ledger.Certificates(subject)
		if trust, ok := trusts[it.trustedBy]; ok && len(chained.Certificates) > 0 {
			if via, ok := keys[it.via]; ok {
				trust.Gaps = append(slices.Clip(trust.Gaps), via)
			}
			ledger.Chain(chained, trust)
		}
	}
	return withRealNames(ledger.Findings(), items)
}

// parse returns the item's certificates. If it should have some and has none,
// that becomes its result.
func (it *item) parse() (pki.Bundle, bool) {
	if it.result.Status != report.OK || it.holds.certificateKey() == "" {
		return pki.Bundle{}, false
	}
	parsed, err := pki.Parse(it.certificates)
	if err != nil {
		it.result = report.Result{
			Key: it.key, Status: report.Failing, Reason: pki.ReasonFor(err), Impact: it.impact, Fix: it.restoration(),
			Message: fmt.Sprintf("Key %s of %s cannot be used: %v.", it.holds.certificateKey(), it.ref, err),
		}
	}
	return parsed, err == nil
}

func lastToEnd(certs []*x509.Certificate) []*x509.Certificate {
	if len(certs) == 0 {
		return nil
	}
	return []*x509.Certificate{slices.MaxFunc(certs, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })}
}

// settled leaves out the certificates that are too new to be trusted
// everywhere, and the expired ones that they replace.
func settled(certs []*x509.Certificate, now time.Time) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(certs), func(cert *x509.Certificate) bool {
		return now.Sub(cert.NotBefore) < propagation || now.After(cert.NotAfter)
	})
}

// withRealNames names the copies of a revision in text for people. Keys go on
// saying only which role the revision has.
func withRealNames(findings report.Findings, items []*item) report.Findings {
	var pairs []string
	for _, it := range items {
		if it.role != "" {
			pairs = append(pairs, it.key.Target, it.ref.Target())
		}
	}
	names := strings.NewReplacer(pairs...)
	for i := range findings.Results {
		result := &findings.Results[i]
		result.Message, result.Fix = names.Replace(result.Message), names.Replace(result.Fix)
	}
	return findings
}
