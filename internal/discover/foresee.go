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
	if err := c.learnStock(minor); err != nil {
		return cluster.Objects{}, err
	}
	inventory := &watch.Inventory{Accounts: map[rbac.Ref]*kube.Account{}}
	for _, name := range c.known.stock.Controllers() {
		inventory.Accounts[rbac.Ref{Namespace: "kube-system", Name: name}] = &kube.Account{}
	}
	return cluster.Objects{Policy: rbac.NewPolicy(nil, nil).Reconciled(c.known.stock), Inventory: inventory}, nil
}

// Minor returns the version that Current found, or that Stock or Foresee were last given.
func (c *Cluster) Minor() config.Minor { return c.known.minor }

// Predict returns the plan that the cluster would have at a version, if it were as in v.
func (c *Cluster) Predict(ctx context.Context, v *cluster.View, minor config.Minor) (*plan.Plan, error) {
	settings := c.settings()
	if err := errors.Join(c.learnStock(minor), c.learnWorkloads(ctx, settings, v)); err != nil {
		return nil, err
	}
	p, _ := c.planOf(settings)
	if c.client == nil {
		p.Scope = fmt.Sprintf("the stock policy of Kubernetes 1.%d", c.known.stock.Minor)
	}
	return p, nil
}
