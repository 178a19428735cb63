// Package binding finds bindings whose role does not exist.
package binding

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/rbacwatch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// maxWarnings bounds the results. One that explains a denial is reported all the same.
	maxWarnings = 50
	// maxAccounts bounds the accounts that are looked up from one Run to the next.
	maxAccounts = 100
)

// Check is an engine.Reactive.
type Check struct {
	fs      *host.FS
	client  *kube.Client
	watcher *rbacwatch.Watcher
	changed <-chan struct{}
	// exists holds the accounts that were looked up since the last Run, by user name.
	exists map[string]bool
}

// New returns the check. The caller runs or loads the watcher. Identities
// that are client certificates are read from fs.
func New(fs *host.FS, client *kube.Client, watcher *rbacwatch.Watcher) *Check {
	return &Check{fs: fs, client: client, watcher: watcher, changed: watcher.Subscribe(), exists: map[string]bool{}}
}

// Name returns report.CheckBinding.
func (c *Check) Name() string { return report.CheckBinding }

// Changed receives when roles or bindings have changed.
func (c *Check) Changed() <-chan struct{} { return c.changed }

// Run counts the broken bindings, and reports those that matter.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	clear(c.exists)
	return c.Refresh(ctx, p)
}

// Refresh is Run without looking up the same accounts again.
func (c *Check) Refresh(ctx context.Context, p *plan.Plan) report.Findings {
	policy, err := c.watcher.Policy(ctx)
	if err != nil {
		return report.Findings{Results: []report.Result{kube.Blind(report.ExporterKey(), err)}}
	}
	findings := report.Findings{Bindings: []report.Bindings{{Broken: len(policy.Broken())}}}
	// The permission check reports the identities that cannot be read.
	components, _ := access.Subjects(c.fs, p)
	var further []string
	for _, binding := range policy.Broken() {
		owner, matters := ownerOf(policy, binding, components, p.Nodes)
		if !matters || slices.Contains(p.Disabled, owner) {
			continue
		}
		if len(findings.Results) == maxWarnings {
			further = append(further, binding.String())
			continue
		}
		fault := report.BrokenBinding{Namespace: binding.Namespace, Name: binding.Name}
		if err == nil {
			fault.GoneAccounts, err = c.goneAccounts(ctx, binding.Users)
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
	if err != nil {
		findings.Results = append(findings.Results, kube.Blind(report.ExporterKey(), err))
	}
	return findings
}

// ownerOf returns the first component whose own user the binding names, or else
// the first that relies on it through a group. It also reports whether it concerns nodes, the control plane or any watched component.
func ownerOf(policy *rbac.Policy, binding *rbac.Binding, components []plan.Component, nodes []string) (owner string, matters bool) {
	owner = report.NoComponent
	matters = slices.Contains(binding.Groups, rbac.NodesGroup) || slices.ContainsFunc(binding.Users, rbac.IsControlPlane)
	for _, component := range components {
		if !component.Stock && !slices.ContainsFunc(component.Permissions, func(p plan.Permission) bool { return !p.Forbidden }) {
			continue
		}
		who := access.NewReview(component, nodes).Who
		if slices.Contains(binding.Users, who.User) || slices.ContainsFunc(nodes, func(node string) bool { return slices.Contains(binding.Users, who.OnNode(node).User) }) {
			return component.Name, true
		}
		if !slices.ContainsFunc(who.Groups, func(group string) bool { return slices.Contains(binding.Groups, group) }) {
			continue
		}
		node := cmp.Or(cmp.Or(nodes...), report.NodeName)
		if matters = true; owner == report.NoComponent && slices.ContainsFunc(component.Permissions, func(p plan.Permission) bool {
			return !p.Forbidden && policy.Explain(component.Name, who.OnNode(node), p.Request.ForNode(node)).Binding == binding
		}) {
			owner = component.Name
		}
	}
	return owner, matters
}

// goneAccounts returns the users that are service accounts and do not exist.
func (c *Check) goneAccounts(ctx context.Context, users []string) ([]string, error) {
	var gone []string
	for _, user := range users {
		namespace, name, isAccount := rbac.Subject{User: user}.ServiceAccount()
		if _, known := c.exists[user]; isAccount && !known && len(c.exists) < maxAccounts {
			// Discovery already needs to list accounts. The namespace goes in the
			// selector because nothing makes a subject's namespace fit for a path.
			selector := fields.Set{"metadata.namespace": namespace, "metadata.name": name}.AsSelector()
			var list metav1.PartialObjectMetadataList
			options := metav1.ListOptions{FieldSelector: selector.String(), ResourceVersion: "0"}
			if err := c.client.List(ctx, corev1.SchemeGroupVersion.WithResource("serviceaccounts"), "", options, &list); err != nil {
				return gone, err
			}
			c.exists[user] = len(list.Items) > 0
		}
		if exists, known := c.exists[user]; known && !exists {
			gone = append(gone, user)
		}
	}
	return gone, nil
}
