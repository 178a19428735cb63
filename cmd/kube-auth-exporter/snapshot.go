package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/alecthomas/kingpin/v2"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/snapshot"
)

func addSnapshot(app *kingpin.Application) command {
	flags := app.Command("snapshot", withExample(app, "Write what is granted, trusted and found to standard output, for diff. Exits 0 once it is written.", "%s snapshot > before.json"))
	flags.Flag("output", "A snapshot is always JSON.").Short('o').Hidden().Enum(formatJSON)
	return func(ctx context.Context, o *options) (exitStatus, error) {
		settings, err := loadSettings(o)
		if err != nil {
			return exitUnknown, err
		}
		taken, _, err := takeSnapshot(ctx, o, settings, nil)
		if err != nil {
			return exitUnknown, err
		}
		for _, result := range taken.Results {
			if result.IsRootProblem() && result.Status == report.Unknown {
				o.logger.Warn("The snapshot has a gap", "result", result.String(), "detail", result.Message)
			}
		}
		return exitHealthy, render.Indented(os.Stdout, taken)
	}
}

// takeSnapshot returns no Live in the node scope.
func takeSnapshot(ctx context.Context, o *options, settings *discover.Settings, earlier *snapshot.Snapshot) (*snapshot.Snapshot, *snapshot.Live, error) {
	checked, err := checkOnce(ctx, o, settings, nil)
	if err != nil {
		return nil, nil, err
	}
	if o.scope == scopeNode {
		return snapshot.OfNode(checked.plan, checked.report), nil, nil
	}
	// A snapshot without the grants would later read as their loss, or hide it.
	policy, err := checked.watcher.Policy(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("read the cluster's grants: %w", err)
	}
	inventory, err := checked.watcher.Inventory(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("read the cluster's workloads: %w", err)
	}
	var watched []string
	for _, account := range checked.roster.Accounts(checked.plan, inventory, policy) {
		watched = append(watched, account.Identity.User)
	}
	taken, err := snapshot.OfCluster(ctx, checked.client, policy, checked.plan, watched, checked.report, earlier)
	if err != nil {
		return nil, nil, fmt.Errorf("read the cluster's accounts: %w", err)
	}
	pass := access.NewPass(checked.client)
	ask := func(questions []access.Question) []access.Answer { return pass.Ask(ctx, questions) }
	return taken, &snapshot.Live{Ask: ask, Policy: policy, Node: cmp.Or(cmp.Or(checked.plan.Nodes...), "any-node")}, nil
}
