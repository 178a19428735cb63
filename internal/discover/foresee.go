package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// Current returns the live cluster's grants and workloads, for Foresee to start from.
func (c *Cluster) Current(ctx context.Context) (cluster.Objects, error) {
	if err := c.learnVersion(ctx); err != nil {
		return cluster.Objects{}, err
	}
	v := c.views.View(ctx)
	return v.Objects, cmp.Or(c.learnNodes(ctx), c.learnRenewal(v), v.InventoryErr)
}

// Stock replaces Current when there is no cluster. It returns Kubernetes 1.minor
// as it ships, with all of its controllers running.
func (c *Cluster) Stock(minor config.Minor) (cluster.Objects, error) {
	recorded, err := profile.StockOf(int(minor))
	if err = errors.Join(err, c.learnStock(minor)); err != nil {
		return cluster.Objects{}, err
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
	return cluster.Objects{Policy: rbac.NewPolicy(roles, bindings), Inventory: inventory}, nil
}

// Foresee returns the plan that the cluster would have if it were as in v.
func (c *Cluster) Foresee(ctx context.Context, v *cluster.View) (*plan.Plan, error) {
	settings := c.settings()
	if err := c.learnWorkloads(ctx, settings, v); err != nil {
		return nil, err
	}
	p, _ := c.planOf(settings)
	if c.client == nil {
		p.Scope = fmt.Sprintf("the stock policy of Kubernetes 1.%d", c.known.stockMinor)
	}
	return p, nil
}
