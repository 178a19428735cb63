package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/alecthomas/kingpin/v2"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/compare"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/snapshot"
)

func addSnapshot(app *kingpin.Application) command {
	flags := addCommand(app, "snapshot",
		"Print the current grants, trusted CAs and results as JSON, for a later diff. Exits 0 even if there are problems.",
		"%s snapshot > before.json")
	flags.Flag("output", "A snapshot is always JSON.").Short('o').Hidden().Enum(formatJSON)
	return func(ctx context.Context, o *options) (status exitStatus, err error) {
		if o.settings, err = loadSettings(o); err != nil {
			return exitUnknown, err
		}
		taken, _, err := takeSnapshot(ctx, o, nil)
		if err != nil {
			return exitUnknown, err
		}
		for _, result := range taken.Results {
			if result.IsRootProblem() && result.Status == report.Unknown {
				o.logger.Warn("The snapshot is incomplete", "result", result.String(), "detail", result.Message)
			}
		}
		return exitHealthy, render.Indented(os.Stdout, taken)
	}
}

// takeSnapshot checks the scope once and records the outcome. The Live is nil in the node scope.
func takeSnapshot(
	ctx context.Context, o *options, earlier *snapshot.Snapshot,
) (*snapshot.Snapshot, *compare.Live, error) {
	checked, err := checkOnce(ctx, o, nil)
	if err != nil {
		return nil, nil, err
	}
	if o.scope == scopeNode {
		return snapshot.OfNode(checked.plan, checked.report), nil, nil
	}
	// If a snapshot lacked the grants, a later diff would report them all as lost, or miss a real loss.
	v := checked.cluster.View(ctx)
	if err := cmp.Or(v.PolicyErr, v.InventoryErr, v.NamespacesErr); err != nil {
		return nil, nil, fmt.Errorf("read the cluster's grants and workloads: %w", err)
	}
	o.logger.Info("Read the cluster", "history", v.HistorySource)
	live := &compare.Live{View: v, Plan: checked.plan, Ask: access.NewPass(checked.client).Asker(ctx)}
	return snapshot.OfCluster(needs.PlatformOf(checked.plan, v), checked.report, earlier), live, nil
}
