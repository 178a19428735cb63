// Package binding finds bindings whose role does not exist.
// It may import the layers from facts down, and no other check.
package binding

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxWarnings bounds the results. A binding past the limit is still reported if it is the cause of a denial.
const maxWarnings = 50

// Check is an engine.Reactive.
type Check struct {
	fs      *host.FS
	views   cluster.Source
	changed <-chan struct{}
}

// New returns the check. Identities that are client certificates are read from fs.
func New(fs *host.FS, views cluster.Source) *Check {
	return &Check{fs: fs, views: views, changed: views.Subscribe()}
}

// Name returns report.CheckBinding.
func (c *Check) Name() string { return report.CheckBinding }

// Changed receives when roles or bindings have changed.
func (c *Check) Changed() <-chan struct{} { return c.changed }

// Run counts the broken bindings, and reports those that matter.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	return c.Refresh(ctx, p)
}

// Refresh is the same as Run, since neither sends a request to the API server.
func (c *Check) Refresh(ctx context.Context, p *plan.Plan) report.Findings {
	v := c.views.View(ctx)
	if v.Policy == nil {
		return report.Findings{Results: []report.Result{kube.RequestFailed(report.ExporterKey(), v.PolicyErr)}}
	}
	// The permission check reports the identities that cannot be read.
	components, _ := access.Subjects(c.fs, p)
	return Find(v, p, components)
}

// Find reports the broken bindings in v. components are those of p whose identities are known.
func Find(v *cluster.View, p *plan.Plan, components []plan.Component) report.Findings {
	platform, broken := needs.PlatformOf(p, v), v.Policy.Broken()
	findings := report.Findings{Bindings: []report.Bindings{{Broken: len(broken)}}}
	components = slices.Clip(components)
	home := map[string][]plan.Component{}
	for _, account := range platform.Accounts {
		namespace := account.Workloads[0].Namespace
		components = append(components, account.Component)
		home[namespace] = append(home[namespace], account.Component)
	}
	var further []string
	for _, binding := range report.Prefer(broken, func(b *rbac.Binding) bool { return platform.Trusts(b.Namespace) }) {
		// A tenant can bind anyone, so in a tenant's namespace only that namespace's own accounts count.
		owner, _ := ownerOf(v.Policy, binding, home[binding.Namespace], nil)
		matters := owner != report.NoComponent
		if platform.Trusts(binding.Namespace) {
			owner, matters = ownerOf(v.Policy, binding, components, p.Nodes)
		}
		if !matters || slices.Contains(p.Disabled, owner) {
			continue
		}
		if len(findings.Results) == maxWarnings {
			further = append(further, binding.String())
			continue
		}
		fault := report.BrokenBinding{Namespace: binding.Namespace, Name: binding.Name}
		for _, user := range binding.Users {
			_, _, isAccount := rbac.Subject{User: user}.ServiceAccount()
			if isAccount && v.Inventory != nil && !v.HasAccount(user) {
				fault.GoneAccounts = append(fault.GoneAccounts, user)
			}
		}
		findings.Results = append(findings.Results, report.Result{
			Key:    report.Key{Check: report.CheckBinding, Component: owner, Target: binding.String()},
			Status: report.Warning, Reason: report.ReasonRoleMissing,
			Message: binding.DescribeBroken() + ".", Faults: report.Faults(fault),
		})
	}
	if len(further) > 0 {
		findings.Results = append(findings.Results, report.Result{
			Key:    report.Key{Check: report.CheckBinding, Component: report.NoComponent, Target: "further bindings"},
			Status: report.Warning, Reason: report.ReasonRoleMissing,
			Message: fmt.Sprintf("%d more bindings name a role that does not exist: %s.", len(further), report.Join(further)),
			Fix:     report.Advise("Fix the other bindings, and these are shown in their place."),
		})
	}
	return findings
}

// ownerOf returns the first component whose own user the binding names, or else the first that is in one of
// its groups and lacks a permission. matters is set if the binding concerns nodes, the control plane or any component.
func ownerOf(
	policy *rbac.Policy, binding *rbac.Binding, components []plan.Component, nodes []string,
) (owner string, matters bool) {
	owner = report.NoComponent
	matters = slices.Contains(binding.Groups, rbac.NodesGroup) || slices.ContainsFunc(binding.Users, rbac.IsControlPlane)
	for _, component := range components {
		if component.Workload == "" && component.OnlyForbids() {
			continue
		}
		who := component.Identity.Who()
		isNamedOn := func(node string) bool { return slices.Contains(binding.Users, who.OnNode(node).User) }
		if slices.Contains(binding.Users, who.User) || slices.ContainsFunc(nodes, isNamedOn) {
			return component.Name, true
		}
		if !slices.ContainsFunc(who.Groups, func(group string) bool { return slices.Contains(binding.Groups, group) }) {
			continue
		}
		matters = true
		node := cmp.Or(cmp.Or(nodes...), report.NodeName)
		isDenied := func(p plan.Permission) bool {
			question := access.Question{As: who.OnNode(node), Request: p.Request.ForNode(node)}
			return !p.Forbidden && !access.ByPolicy(policy, question).Allowed
		}
		if owner == report.NoComponent && slices.ContainsFunc(component.Permissions, isDenied) {
			owner = component.Name
		}
	}
	return owner, matters
}
