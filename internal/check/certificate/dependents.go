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

// dependents returns what depends on each CA that shares a bundle. overlap already has the bundles of entries.
// To save memory no certificate is kept from the first pass: files are read again if a bundle has several CAs.
func dependents(
	ctx context.Context, reader *certsource.Reader, p *plan.Plan, entries []*entry, overlap *pki.Overlap, now time.Time,
) []report.Authority {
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
			source := config.Source{Kubeconfig: identity.Kubeconfig}
			others = append(others, &entry{Certificate: config.Certificate{Source: source}})
		}
	}
	sources := report.GroupBy(slices.Concat(entries, others), (*entry).sourceID)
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

// placeOf returns the label of content. A kubeconfig's CA gets the kubeconfig's path, even if it is in another file.
func placeOf(e *entry, content certsource.Content) string {
	if content.TrustOnly {
		return e.Kubeconfig
	}
	return e.subject(content).Source
}
