package credential

import (
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/certverdict"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kubeconfig"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// resultsAbout returns the keys under which other checks may judge source. A
// fault that they find there says more than the failed login that follows.
func (e examination) resultsAbout(source string) []report.Key {
	var keys []report.Key
	for _, component := range e.components {
		keys = append(keys,
			report.Key{Check: report.CheckRequired, Component: component.Name, Target: source},
			certverdict.CertificateKey(component.Name, source))
		for _, certificate := range component.Certificates {
			if certificate.TrustedBy != nil {
				keys = append(keys, certverdict.ChainKey(component.Name, source, e.trustLabel(*certificate.TrustedBy)))
			}
		}
	}
	return keys
}

// trustLabel is the name of trust in the key of a chain.
func (e examination) trustLabel(trust config.Source) string {
	if trust.Kubeconfig != "" {
		if loaded, err := kubeconfig.Load(e.fs, trust.Kubeconfig); err == nil {
			return loaded.CA().Source
		}
	}
	return certsource.Label(trust)
}

// isListed reports whether c is among the component's certificates, whose own
// check warns of their end.
func (e examination) isListed(c credential) bool {
	return c.isCertificate() && slices.ContainsFunc(e.owner().Certificates, func(listed config.Certificate) bool {
		return listed.Kubeconfig == e.owner().Identity.Kubeconfig || listed.File == c.source
	})
}

// linkSharedFaults makes the first of the credentials that fail for one cause
// the suspect of the others.
func linkSharedFaults(outcomes []*outcome) {
	// One API server goes by several addresses: its own, a load balancer's and
	// the Service's. While none of them answers, they are taken for one.
	someAnswer := slices.ContainsFunc(outcomes, func(o *outcome) bool { return o.server != "" && !o.outage })
	firsts := map[string]*outcome{}
	for _, o := range outcomes {
		fault := o.fault
		if o.outage && o.result.Status == report.Unknown {
			fault = "outage"
			if someAnswer {
				fault += " of " + o.server
			}
		}
		if fault == "" {
			continue
		}
		if first, seen := firsts[fault]; seen {
			o.result.Suspects = append(slices.Clip(o.result.Suspects), first.key())
		} else {
			firsts[fault] = o
		}
		if o.outage && !o.onHost {
			o.result.Suspects = append(slices.Clip(o.result.Suspects), report.ExporterKey())
		}
	}
}
