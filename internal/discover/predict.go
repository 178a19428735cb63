package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// Current returns the live cluster's grants and workloads, for Predict to start from.
func (c *Cluster) Current(ctx context.Context) (cluster.Objects, error) {
	if err := c.discoverVersion(ctx); err != nil {
		return cluster.Objects{}, err
	}
	v := c.views.View(ctx)
	return v.Objects, cmp.Or(c.discoverNodes(ctx), c.discoverRenewal(v), v.InventoryErr)
}

// Stock replaces Current when there is no cluster. It returns Kubernetes 1.minor
// as it ships, with all of its controllers running.
func (c *Cluster) Stock(minor config.Minor) (cluster.Objects, error) {
	if err := c.loadStock(minor); err != nil {
		return cluster.Objects{}, err
	}
	inventory := &watch.Inventory{Accounts: map[rbac.Ref]*kube.Account{}}
	for _, name := range c.known.stock.Controllers() {
		inventory.Accounts[rbac.Ref{Namespace: "kube-system", Name: name}] = &kube.Account{}
	}
	return cluster.Objects{Policy: rbac.NewPolicy(nil, nil).Reconciled(c.known.stock), Inventory: inventory}, nil
}

// Minor returns the version that Current found, or that Stock or Predict was last given.
func (c *Cluster) Minor() config.Minor { return c.known.minor }

// Predict returns the plan that the cluster would have at version 1.minor, with the objects of v.
func (c *Cluster) Predict(ctx context.Context, v *cluster.View, minor config.Minor) (*plan.Plan, error) {
	settings := c.settings()
	if err := errors.Join(c.loadStock(minor), c.discoverWorkloads(ctx, settings, v)); err != nil {
		return nil, err
	}
	p, _ := c.planOf(settings)
	if c.client == nil {
		p.Scope = fmt.Sprintf("the stock policy of Kubernetes 1.%d", c.known.stock.Minor)
	}
	return p, nil
}
