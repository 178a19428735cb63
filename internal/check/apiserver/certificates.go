package apiserver

import (
	"crypto/x509"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// sourcePrefix starts the source label of what one server presents.
const sourcePrefix = "apiserver/"

// judgeCertificates judges what each server presents to pods, and to itself.
func judgeCertificates(policy pki.Policy, usual connection, servers []*server) report.Findings {
	trust, trustKnown := usual.podTrust(policy.Now)
	var findings report.Findings
	for _, s := range filter(servers, func(s *server) bool { return s.err == nil }) {
		findings.Add(judgeLoopback(policy, s))
		// Unless our usual address passes names on, pods may be served something else.
		if s.origin == dialled && s.loopback == nil {
			continue
		}
		subject := pki.Subject{
			Component: component, Source: sourcePrefix + s.address, ServedBy: s.address,
			Bundle: pki.Bundle{Certificates: s.served.Chain}, Usage: config.UsageServer, Names: []string{certsource.ServiceName},
			Impact: "Pods that reach this API server cannot verify it, so add-ons and operators fail some or all of their requests.",
		}
		findings.Add(policy.Certificates(keyOf(s.address+" certificate"), subject))
		if trustKnown && s.origin != dialled {
			findings.Add(policy.Chain(keyOf(s.address+" chain"), subject, trust))
		}
	}
	return findings
}

func judgeLoopback(policy pki.Policy, s *server) report.Findings {
	key := keyOf(s.address + " loopback certificate")
	if s.loopback == nil {
		message := s.address + " serves no certificate for " + loopbackName + ", so a proxy does not pass the name on."
		if s.loopbackErr != nil {
			message = "Asking for " + loopbackName + " failed, as it does behind a proxy that routes by name: " + s.loopbackErr.Error() + "."
		}
		return report.Findings{Results: []report.Result{skipped(key, report.ReasonNotVisible, message)}}
	}
	findings := policy.Certificates(key, pki.Subject{
		Component: component, Source: sourcePrefix + s.address + "#loopback", ServedBy: s.address,
		Bundle: pki.Bundle{Certificates: []*x509.Certificate{s.loopback}},
		Impact: "The API server can no longer call itself, so its caches go stale, and admission and token checks fail.",
	})
	if result := &findings.Results[0]; result.Status.IsFault() && result.Reason != report.ReasonNotYetValid {
		result.Fix = report.Advise("Restart the API server at " + s.address + ". It makes this certificate in memory when it starts, so no file holds it and no renewal reaches it.")
	}
	return findings
}
