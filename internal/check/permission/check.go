// Package permission asks the API server, with the exporter's own credential,
// whether each component may do what it must, and nothing that it must not.
package permission

import (
	"context"
	"reflect"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/hostfs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbacwatch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

// Check is an engine.Reactive.
type Check struct {
	fs      *hostfs.FS
	client  *kube.Client
	watcher *rbacwatch.Watcher
	changed <-chan struct{}

	reviewed   map[string]*outcome
	authorizer report.Result
}

// outcome is a component's last review.
type outcome struct {
	basis     basis
	findings  report.Findings
	refusedOn map[int]string
	// provisional is set when the grants had only just changed, so that the
	// API server may have answered from the old ones.
	provisional bool
}

// basis is what a review depended on, as far as we can see.
type basis struct {
	component plan.Component
	nodes     []string
	// grants has an element for each node, and none if the policy was not known.
	grants [][]rbac.Grant
}

// New returns the check. The caller runs or loads the watcher. Identities
// that are client certificates are read from fs.
func New(fs *hostfs.FS, client *kube.Client, watcher *rbacwatch.Watcher) *Check {
	return &Check{fs: fs, client: client, watcher: watcher, changed: watcher.Subscribe()}
}

// Name returns report.CheckPermission.
func (c *Check) Name() string { return report.CheckPermission }

// Changed receives when roles or bindings have changed.
func (c *Check) Changed() <-chan struct{} { return c.changed }

// Run reviews every component that has no credential of its own to ask with.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	return c.examine(ctx, p, true)
}

// Refresh reviews the components whose grants changed. It also retries those
// that we could not review, since the change may be to our own grants.
func (c *Check) Refresh(ctx context.Context, p *plan.Plan) report.Findings {
	return c.examine(ctx, p, false)
}

func (c *Check) examine(ctx context.Context, p *plan.Plan, everything bool) report.Findings {
	components, findings := review.Subjects(c.fs, p)
	if len(components) == 0 {
		return findings
	}
	// The policy is read before the reviews, so that a change that lands among
	// them is a difference at the next Refresh.
	policy, policyErr := c.watcher.Policy(ctx)
	settling := c.watcher.Settling()

	outcomes := make(map[string]*outcome, len(components))
	var due []*job
	for _, component := range components {
		j := newJob(component, p.Nodes)
		now := &outcome{basis: basis{component: component, nodes: j.nodes, grants: j.grants(policy)}}
		last := c.reviewed[component.Name]
		changed := last == nil || !reflect.DeepEqual(last.basis, now.basis)
		if everything || changed || last.provisional || slices.ContainsFunc(last.findings.Results, isBlind) {
			now.provisional = settling && (changed || (everything && last.provisional))
			due = append(due, j)
		} else {
			now.findings, now.refusedOn = last.findings, last.refusedOn
		}
		outcomes[component.Name] = now
	}

	pass := review.NewPass(c.client)
	reviewAll(ctx, pass, due)
	for _, j := range due {
		now := outcomes[j.component.Name]
		now.findings, now.refusedOn = j.findings()
	}
	// A restart, which may bring other authorizers, interrupts the watch and so
	// makes every component due.
	if everything || len(due) == len(components) || c.authorizer.Blind {
		c.authorizer = judgeAuthorizer(ctx, pass)
	}
	c.reviewed = outcomes

	causes := explainer{policy: policy}
	if policy != nil {
		causes.broken = review.BrokenBindings(policy, components, p.Nodes)
	}
	for _, component := range components {
		findings.Add(causes.explained(outcomes[component.Name]))
	}
	findings.Results = append(findings.Results, causes.bindings()...)
	findings.Results = append(findings.Results, explaining(c.authorizer, findings.Results))
	if policyErr != nil {
		findings.Results = append(findings.Results, unwatched(policyErr))
	}
	return findings
}

func isBlind(result report.Result) bool { return result.Blind }

func unwatched(err error) report.Result {
	result := kube.Blind(report.Key{Check: report.CheckPermission, Component: report.ExporterKey().Component, Target: "RBAC objects"}, err)
	result.Impact = "A change to roles or bindings is noticed only at the next interval."
	return result
}
