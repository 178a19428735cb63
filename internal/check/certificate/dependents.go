package certificate

import (
	"context"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// dependents completes overlap, which has the bundles of entries. Files are read
// again only if a bundle has several CAs, so that none need be kept until then.
func dependents(ctx context.Context, reader *certsource.Reader, p *plan.Plan, entries []*entry, overlap *pki.Overlap, now time.Time) []report.Authority {
	listed := len(groupBySource(entries))
	var others []*entry
	for _, e := range entries {
		if e.TrustedBy != nil {
			others = append(others, &entry{Certificate: config.Certificate{Source: *e.TrustedBy}})
		}
	}
	// A network plugin's kubeconfig is in no list of certificates.
	for _, component := range p.Components {
		if identity := component.Identity; identity != nil && identity.Kubeconfig != "" {
			others = append(others, &entry{Certificate: config.Certificate{Source: config.Source{Kubeconfig: identity.Kubeconfig}}})
		}
	}
	sources := report.GroupBy(slices.Concat(entries, others), func(e *entry) sourceID { return idOf(e.Source, e.ServerName) })
	for _, group := range sources[listed:] {
		for content := range reader.Read(ctx, group[0].Source, "") {
			overlap.AddBundle(placeOf(group[0], content), content.Certificates)
		}
	}
	if overlap.IsEmpty() {
		return nil
	}
	for _, group := range sources {
		for content := range reader.Read(ctx, group[0].Source, group[0].ServerName) {
			overlap.AddDependent(placeOf(group[0], content), content.Certificates, now)
		}
	}
	return overlap.Authorities()
}

// placeOf names a kubeconfig for its CA, even one that it keeps in another file.
func placeOf(e *entry, content certsource.Content) string {
	if content.TrustOnly {
		return e.Kubeconfig
	}
	return e.subject(content).Source
}
