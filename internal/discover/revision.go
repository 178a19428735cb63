package discover

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/engine"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var revisionPattern = regexp.MustCompile(`(/static-pod-resources/[a-z-]+)-pod-\d+/`)

// atCurrentRevision returns a component's certificates with their paths in the
// OpenShift revision that its manifest runs. Directories of other revisions,
// older or not yet rolled out, are not in use.
func (h *host) atCurrentRevision(p presence) []profile.HostCertificate {
	var dir string
	if pod := h.staticPod(p.Name, p.Revision); pod != nil {
		if revision, err := strconv.ParseUint(pod.labels["revision"], 10, 32); err == nil {
			dir = "-pod-" + strconv.FormatUint(revision, 10) + "/"
		}
	}
	var certificates []profile.HostCertificate
	for _, c := range p.Certificates {
		if dir != "" || !strings.Contains(c.File, profile.CurrentRevision) {
			c.File = strings.Replace(c.File, profile.CurrentRevision, dir, 1)
			c.Key = strings.Replace(c.Key, profile.CurrentRevision, dir, 1)
			certificates = append(certificates, c)
		}
	}
	return certificates
}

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
