package discover

import (
	"context"
	"errors"
	"fmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// Current returns the live cluster's grants and workloads, for Foresee to start from.
func (c *Cluster) Current(ctx context.Context) (*rbac.Policy, *watch.Inventory, error) {
	for _, step := range []func(context.Context, *Settings) error{c.learnVersion, c.learnNodes, c.learnRenewal} {
		if err := step(ctx, c.settings()); err != nil {
			return nil, nil, err
		}
	}
	policy, policyErr := c.watcher.Policy(ctx)
	inventory, err := c.watcher.Inventory(ctx)
	return policy, inventory, errors.Join(policyErr, err)
}

// Stock replaces Current when there is no cluster. It returns Kubernetes 1.minor
// as it ships, with all of its controllers running.
func (c *Cluster) Stock(minor config.Minor) (*rbac.Policy, *watch.Inventory, error) {
	recorded, err := profile.StockOf(int(minor))
	if err = errors.Join(err, c.learnStock(minor)); err != nil {
		return nil, nil, err
	}
	c.known.minor = minor
	var roles []*rbac.Role
	var bindings []*rbac.Binding
	for _, r := range recorded.Roles {
		if !r.Kubeadm {
			roles = append(roles, rbac.NewRole(&r, r.Rules, r.AggregationRule))
		}
	}
	for _, b := range recorded.Bindings {
		if !b.Kubeadm {
			bindings = append(bindings, rbac.NewBinding(&b, b.RoleRef, b.Subjects))
		}
	}
	inventory := &watch.Inventory{Accounts: map[rbac.Ref]bool{}}
	for _, name := range c.known.stock.Controllers() {
		inventory.Accounts[rbac.Ref{Namespace: "kube-system", Name: name}] = true
	}
	return rbac.NewPolicy(roles, bindings), inventory, nil
}

// Foresee returns the plan that the cluster would have with these workloads and
// grants. A workload for which declared is true is watched in any namespace.
func (c *Cluster) Foresee(ctx context.Context, inventory *watch.Inventory, policy *rbac.Policy, declared func(*kube.Workload) bool) (*plan.Plan, error) {
	settings := c.settings()
	if err := c.learnInstalls(ctx, settings, inventory, policy, declared); err != nil {
		return nil, err
	}
	p, _ := c.planOf(settings)
	if c.client == nil {
		p.Scope = fmt.Sprintf("the stock policy of Kubernetes 1.%d", c.known.stockMinor)
	}
	return p, nil
}
