package apiserver

import (
	"crypto/x509"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/certverdict"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// sourcePrefix starts the source label of what one server presents.
const sourcePrefix = "apiserver/"

// judgeCertificates enters the usual connection in the ledger first, so that a
// fault which the built-in results have too is laid at their door. Those
// entries are then dropped: the certificate check reports them.
func (c *Check) judgeCertificates(p *plan.Plan, usual connection, servers []*server) report.Findings {
	ledger := certverdict.NewLedger(p, c.now)
	usual.enter(ledger)
	trust, trustKnown := usual.podTrust(c.now())

	var findings report.Findings
	keys := map[report.Key]report.Key{}
	suspects := map[report.Key][]report.Key{}
	for _, s := range filter(servers, func(s *server) bool { return s.err == nil }) {
		findings.Add(c.judgeLoopback(p, s))
		// Unless our usual address passes names on, pods may be served something else.
		if s.origin == dialled && s.loopback == nil {
			continue
		}
		subject := certverdict.Subject{
			Component: component, Source: sourcePrefix + s.address, ServedBy: s.address,
			Bundle: pki.Bundle{Certificates: s.served.Chain},
			Impact: "Pods that reach this API server cannot verify it, so add-ons and operators fail some or all of their requests.",
		}
		certificate, chain := keyOf(s.address+" certificate"), keyOf(s.address+" chain")
		keys[certverdict.CertificateKey(component, subject.Source)] = certificate
		keys[certverdict.ChainKey(component, subject.Source, trust.Source)] = chain
		suspects[certificate] = usual.resultsAbout(s.served.Chain[0])
		suspects[chain] = suspects[certificate]

		subject.Usage, subject.Names = config.UsageServer, []string{certsource.ServiceName}
		ledger.Certificates(subject)
		if trustKnown && s.origin != dialled {
			ledger.Chain(subject, trust)
		}
	}

	entered := ledger.Findings()
	for _, result := range entered.Results {
		key, isOurs := keys[result.Key]
		if !isOurs {
			continue
		}
		causes := slices.Clone(result.Suspects)
		for i, cause := range causes {
			if renamed, ok := keys[cause]; ok {
				causes[i] = renamed
			}
		}
		result.Key, result.Suspects = key, slices.Concat(causes, suspects[key])
		findings.Results = append(findings.Results, result)
	}
	findings.Add(report.Findings{
		Certificates: slices.DeleteFunc(entered.Certificates, func(c report.Certificate) bool { return !strings.HasPrefix(c.Source, sourcePrefix) }),
		Chains:       slices.DeleteFunc(entered.Chains, func(c report.Chain) bool { return !strings.HasPrefix(c.Source, sourcePrefix) }),
	})
	return findings
}

func (c connection) enter(ledger *certverdict.Ledger) {
	subjectOf := func(content certsource.Content) certverdict.Subject {
		return certverdict.Subject{Component: component, Source: content.Label, Bundle: content.Bundle, ServedBy: content.ServedBy}
	}
	for _, content := range []certsource.Content{c.server, c.ca, c.service, c.podCA} {
		if len(content.Certificates) > 0 {
			ledger.Certificates(subjectOf(content))
		}
	}
	for _, pair := range c.pairs() {
		if len(pair.served.Certificates) > 0 && len(pair.ca.Certificates) > 0 {
			ledger.Chain(subjectOf(pair.served), trustOf(pair.ca))
		}
	}
}

// pairing is a served certificate, and the CA that a built-in result verifies it against.
type pairing struct{ served, ca certsource.Content }

func (c connection) pairs() []pairing {
	return []pairing{{c.server, c.ca}, {c.service, c.podCA}}
}

// resultsAbout returns the built-in results that judge the chain of this very leaf.
func (c connection) resultsAbout(leaf *x509.Certificate) []report.Key {
	var keys []report.Key
	for _, pair := range c.pairs() {
		if len(pair.served.Certificates) > 0 && pair.served.Certificates[0].Equal(leaf) {
			keys = append(keys, certverdict.ChainKey(component, pair.served.Label, pair.ca.Label))
		}
	}
	return keys
}

func (c *Check) judgeLoopback(p *plan.Plan, s *server) report.Findings {
	key := keyOf(s.address + " loopback certificate")
	if s.loopback == nil {
		message := s.address + " serves no certificate for " + loopbackName + ", so a proxy does not pass the name on."
		if s.loopbackErr != nil {
			message = "Asking for " + loopbackName + " failed, as it does behind a proxy that routes by name: " + s.loopbackErr.Error() + "."
		}
		return report.Findings{Results: []report.Result{skipped(key, report.ReasonNotVisible, message)}}
	}
	ledger := certverdict.NewLedger(p, c.now)
	ledger.Certificates(certverdict.Subject{
		Component: component, Source: sourcePrefix + s.address + "#loopback", ServedBy: s.address,
		Bundle: pki.Bundle{Certificates: []*x509.Certificate{s.loopback}},
		Impact: "The API server can no longer call itself, so its caches go stale, and admission and token checks fail.",
	})
	findings := ledger.Findings()
	result := &findings.Results[0]
	result.Key = key
	if result.Reason == report.ReasonNotYetValid {
		result.Suspects = []report.Key{keyOf(targetClocks)}
	} else if result.Status.IsFault() {
		result.Fix = "Restart the API server at " + s.address + ". It makes this certificate in memory when it starts, so no file holds it and no renewal reaches it."
	}
	return findings
}
