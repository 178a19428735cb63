// Package binding finds bindings whose role does not exist.
package binding

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxWarnings bounds the results. A further binding that explains a denial is still reported, as its cause.
const maxWarnings = 50

// Check is an engine.Reactive.
type Check struct {
	fs      *host.FS
	roster  *discover.Roster
	watcher *watch.Watcher
	changed <-chan struct{}
}

// New returns the check. The caller runs or loads the watcher. Identities
// that are client certificates are read from fs.
func New(fs *host.FS, watcher *watch.Watcher, roster *discover.Roster) *Check {
	return &Check{fs: fs, roster: roster, watcher: watcher, changed: watcher.Subscribe()}
}

// Name returns report.CheckBinding.
func (c *Check) Name() string { return report.CheckBinding }

// Changed receives when roles or bindings have changed.
func (c *Check) Changed() <-chan struct{} { return c.changed }

// Run counts the broken bindings, and reports those that matter.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	return c.Refresh(ctx, p)
}

// Refresh is Run, since that asks the API server nothing.
func (c *Check) Refresh(ctx context.Context, p *plan.Plan) report.Findings {
	policy, err := c.watcher.Policy(ctx)
	if err != nil {
		return report.Findings{Results: []report.Result{kube.RequestFailed(report.ExporterKey(), err)}}
	}
	broken := policy.Broken()
	findings := report.Findings{Bindings: []report.Bindings{{Broken: len(broken)}}}
	// The permission check reports the identities that cannot be read.
	components, _ := access.Subjects(c.fs, p)
	// Discovery reports a failure to list workloads. Only the planned components are then known.
	inventory, _ := c.watcher.Inventory(ctx)
	home := map[string]string{}
	if inventory != nil && len(broken) > 0 {
		for _, account := range c.roster.Accounts(p, inventory, policy) {
			home[account.Identity.User] = account.Workloads[0].Namespace
			components = append(components, account.Component)
		}
	}
	var further []string
	for _, binding := range broken {
		// A tenant may bind whomever they like in their own namespace.
		isOwn := func(user string) bool { return home[user] == binding.Namespace }
		if binding.Namespace != "" && !p.Watch.Trusts(binding.Namespace) && !slices.ContainsFunc(binding.Users, isOwn) {
			continue
		}
		owner, matters := ownerOf(policy, binding, components, p.Nodes)
		if !matters || slices.Contains(p.Disabled, owner) {
			continue
		}
		if len(findings.Results) == maxWarnings {
			further = append(further, binding.String())
			continue
		}
		fault := report.BrokenBinding{Namespace: binding.Namespace, Name: binding.Name}
		for _, user := range binding.Users {
			if _, _, isAccount := (rbac.Subject{User: user}).ServiceAccount(); isAccount && inventory != nil && !inventory.HasAccount(user) {
				fault.GoneAccounts = append(fault.GoneAccounts, user)
			}
		}
		findings.Results = append(findings.Results, report.Result{
			Key:    report.Key{Check: report.CheckBinding, Component: owner, Target: binding.String()},
			Status: report.Warning, Reason: report.ReasonRoleMissing, Message: binding.Breakage() + ".", Faults: report.Faults(fault),
		})
	}
	if len(further) > 0 {
		findings.Results = append(findings.Results, report.Result{
			Key:    report.Key{Check: report.CheckBinding, Component: report.NoComponent, Target: "further bindings"},
			Status: report.Warning, Reason: report.ReasonRoleMissing,
			Message: fmt.Sprintf("%d more bindings name a role that does not exist: %s.", len(further), report.Join(further)),
			Fix:     report.Advise("Mend the other bindings, and these are shown in their place."),
		})
	}
	return findings
}

// ownerOf returns the first component whose own user the binding names, or else
// the first that relies on it through a group. matters is set if the binding
// concerns nodes, the control plane or any watched component.
func ownerOf(policy *rbac.Policy, binding *rbac.Binding, components []plan.Component, nodes []string) (owner string, matters bool) {
	owner = report.NoComponent
	matters = slices.Contains(binding.Groups, rbac.NodesGroup) || slices.ContainsFunc(binding.Users, rbac.IsControlPlane)
	for _, component := range components {
		if !component.Stock && component.Workload == "" && !slices.ContainsFunc(component.Permissions, func(p plan.Permission) bool { return !p.Forbidden }) {
			continue
		}
		who := access.NewReview(component, nodes).Who
		if slices.Contains(binding.Users, who.User) || slices.ContainsFunc(nodes, func(node string) bool { return slices.Contains(binding.Users, who.OnNode(node).User) }) {
			return component.Name, true
		}
		if !slices.ContainsFunc(who.Groups, func(group string) bool { return slices.Contains(binding.Groups, group) }) {
			continue
		}
		matters = true
		node := cmp.Or(cmp.Or(nodes...), report.NodeName)
		if owner == report.NoComponent && slices.ContainsFunc(component.Permissions, func(p plan.Permission) bool {
			return !p.Forbidden && policy.Explain(component.Name, who.OnNode(node), p.Request.ForNode(node)).Binding == binding
		}) {
			owner = component.Name
		}
	}
	return owner, matters
}
