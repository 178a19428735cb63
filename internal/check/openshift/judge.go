package openshift

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// propagation is how long a new signer may take to reach the bundles that must
// trust it. Its operator allows about five minutes before putting it to use.
const propagation = 10 * time.Minute

// judge returns the results of the examined items, and the verdicts on their certificates.
func judge(items []*item, policy pki.Policy) report.Findings {
	bundles := map[*item]pki.Bundle{}
	trusts := map[string]pki.Trust{}
	for _, it := range items {
		parsed, ok := it.parse()
		if !ok {
			continue
		}
		bundles[it] = parsed
		if it.Holds == profile.Bundle && len(parsed.Certificates) > 0 {
			trust := pki.Trust{Source: it.source(), Pool: pki.NewPool(parsed.Certificates)}
			if len(parsed.Corrupt) > 0 {
				trust.Damaged = it.source()
			}
			trusts[it.ref.Target()] = trust
		}
	}
	var findings report.Findings
	for _, it := range items {
		findings.Results = append(findings.Results, it.result)
		parsed, ok := bundles[it]
		if !ok {
			continue
		}
		subject := pki.Subject{
			Component: it.key.Component, Source: it.source(), Path: it.ref.Target() + "#" + it.Holds.CertificateKey(),
			Bundle: parsed, Usage: it.Usage, Impact: it.Impact,
			Cures: report.Advised(report.Advise("An operator manages this, so see `oc get clusteroperators`.")),
		}
		chained := subject
		if it.Holds == profile.Bundle {
			subject.Certificates = lastToEnd(parsed.Certificates)
			chained.Certificates = lastToEnd(settled(parsed.Certificates, policy.Now))
		}
		findings.Add(policy.Certificates(subject.Key(), subject))
		if trust, ok := trusts[it.TrustedBy]; ok && len(chained.Certificates) > 0 {
			trust.Via = it.Via
			findings.Add(policy.Chain(chained.ChainKey(trust.Source), chained, trust))
		}
	}
	return findings
}

// parse returns the item's certificates. If it should have some and has none,
// that becomes its result.
func (it *item) parse() (pki.Bundle, bool) {
	if it.result.Status != report.OK || it.Holds.CertificateKey() == "" {
		return pki.Bundle{}, false
	}
	parsed, err := pki.Parse(it.certificates)
	if err != nil {
		it.result = report.Result{
			Key: it.key, Status: report.Failing, Reason: pki.ReasonFor(err), Impact: it.Impact, Fix: it.restoration(),
			Source: it.ref.Target(), Faults: report.Faults(report.Unusable{Source: it.ref.Target(), CopyOf: it.CopyOf}),
			Message: fmt.Sprintf("Key %s of %s cannot be used: %v.", it.Holds.CertificateKey(), it.ref, err),
		}
	}
	return parsed, err == nil
}

func lastToEnd(certs []*x509.Certificate) []*x509.Certificate {
	if len(certs) == 0 {
		return nil
	}
	return []*x509.Certificate{slices.MaxFunc(certs, pki.EndsFirst)}
}

// settled leaves out the certificates that are too new to be trusted
// everywhere, and the expired ones that they replace.
func settled(certs []*x509.Certificate, now time.Time) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(certs), func(cert *x509.Certificate) bool {
		return now.Sub(cert.NotBefore) < propagation || now.After(cert.NotAfter)
	})
}
