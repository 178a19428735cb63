package discover

import (
	"context"
	"regexp"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/engine"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var revisionPattern = regexp.MustCompile(`(/static-pod-resources/[a-z-]+)-pod-\d+/`)

// WithoutRevisions keeps OpenShift's revision numbers out of the keys and
// labels of check, so that an alert outlasts a roll-out. Messages keep them.
func WithoutRevisions(check engine.Check) engine.Check { return unrevised{check} }

type unrevised struct{ engine.Check }

// Run implements engine.Check.
func (u unrevised) Run(ctx context.Context, p *plan.Plan) report.Findings {
	f := u.Check.Run(ctx, p)
	for i := range f.Results {
		r := &f.Results[i]
		r.Target, r.Suspects, r.Explains = unrevise(r.Target), unreviseKeys(r.Suspects), unreviseKeys(r.Explains)
	}
	for i := range f.Certificates {
		f.Certificates[i].Source = unrevise(f.Certificates[i].Source)
	}
	for i := range f.Chains {
		f.Chains[i].Source, f.Chains[i].Trust = unrevise(f.Chains[i].Source), unrevise(f.Chains[i].Trust)
	}
	return f
}

func unreviseKeys(keys []report.Key) []report.Key {
	keys = slices.Clone(keys)
	for i := range keys {
		keys[i].Target = unrevise(keys[i].Target)
	}
	return keys
}

func unrevise(label string) string {
	return revisionPattern.ReplaceAllString(label, "${1}"+profile.CurrentRevision)
}
