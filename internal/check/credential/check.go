// Package credential logs in with a component's own kubeconfig, which shows
// what no impersonation can: whether the API server still takes its certificate
// or token. It then asks what that credential may do.
package credential

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/hostfs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// workers is how many credentials are tested at once, well above what one host holds.
const workers = 64

// Check tests the credential of every component that has a kubeconfig. It
// keeps no file and no connection between runs: a client that does goes on
// succeeding long after its files are broken.
type Check struct {
	fs  *hostfs.FS
	now func() time.Time
}

// New returns a check that reads kubeconfigs from fs.
func New(fs *hostfs.FS, now func() time.Time) *Check {
	return &Check{fs: fs, now: now}
}

// NewPaced returns a check for an agent that runs on every node.
func NewPaced(fs *hostfs.FS, now func() time.Time) *Check {
	return New(fs, now)
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckCredential }

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	policy := pki.Policy{Now: c.now(), Expiry: p.Expiry, ValidFor: p.ValidFor}
	each := make([]report.Findings, len(p.Components))
	var group errgroup.Group
	group.SetLimit(workers)
	for i, component := range p.Components {
		if component.Identity == nil || component.Identity.Kubeconfig == "" {
			continue
		}
		group.Go(func() error {
			each[i] = examination{fs: c.fs, component: component, nodes: p.Nodes, policy: policy}.run(ctx)
			return nil
		})
	}
	_ = group.Wait() // Errors are results.

	var findings report.Findings
	for _, found := range each {
		findings.Add(found)
	}
	return findings
}

// examination is one run's work on one component.
type examination struct {
	fs        *hostfs.FS
	component plan.Component
	nodes     []string
	policy    pki.Policy
}

func (e examination) key() report.Key {
	return report.Key{Check: report.CheckCredential, Component: e.component.Name, Target: e.component.Identity.Kubeconfig}
}

func (e examination) run(ctx context.Context) report.Findings {
	setup, obstacle := e.read()
	if obstacle != nil {
		return e.conclude(*obstacle, e.unasked(*obstacle))
	}
	l := e.logIn(ctx, setup)
	defer l.close()

	var findings report.Findings
	if l.connection == nil {
		findings = e.unasked(l.result)
	} else {
		findings = e.ask(ctx, &l)
	}
	findings.Add(l.observations(e.component.Name))
	findings = e.conclude(l.result, findings)
	l.credential.redact(findings.Results)
	return findings
}

// conclude puts the verdict on the credential ahead of findings.
func (e examination) conclude(verdict report.Result, findings report.Findings) report.Findings {
	verdict.Key, verdict.Impact = e.key(), e.component.Impact
	findings.Results = append([]report.Result{verdict}, findings.Results...)
	return findings
}
