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
	keys := []report.Key{
		{Check: report.CheckRequired, Component: e.component.Name, Target: source},
		certverdict.CertificateKey(e.component.Name, source),
	}
	for _, certificate := range e.component.Certificates {
		if certificate.TrustedBy != nil {
			keys = append(keys, certverdict.ChainKey(e.component.Name, source, e.trustLabel(*certificate.TrustedBy)))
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
	return c.isCertificate() && slices.ContainsFunc(e.component.Certificates, func(listed config.Certificate) bool {
		return listed.Kubeconfig == e.component.Identity.Kubeconfig || listed.File == c.source
	})
}
