package diagnose

import (
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// withDependents gives each CA that shares a bundle what other checks found to depend on it.
func withDependents(f report.Findings) []report.Authority {
	// The lists are a check's own, and are never null in JSON.
	merge := func(a, b []string) []string {
		return append([]string{}, slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))...)
	}
	all := slices.Clone(f.Authorities)
	for i := range all {
		ca := &all[i]
		ca.NotCounted = f.NotCounted
		for _, found := range f.Dependents {
			if found.KeyID == ca.KeyID && found.Subject == ca.Subject {
				ca.Credentials = merge(ca.Credentials, found.Credentials)
				ca.TrustedAloneBy = merge(ca.TrustedAloneBy, found.TrustedAloneBy)
			}
		}
	}
	return all
}
