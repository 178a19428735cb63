package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/alecthomas/kingpin/v2"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/compare"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/snapshot"
)

type diffCommand struct {
	before string
	// after is a list, so that a missing argument differs from "-", which kingpin passes on as an empty string.
	after []string
}

func addDiff(app *kingpin.Application) command {
	flags := addCommand(app, "diff",
		"Compare a snapshot with a later snapshot, or with the current state. "+exitsLikeCheck, "%s diff before.json")
	c, out := &diffCommand{}, addOutput(flags)
	out.text.Detail = true
	flags.Arg("before", "The earlier snapshot, or - for standard input.").Required().StringVar(&c.before)
	flags.Arg("after", "The later snapshot. By default, a new snapshot is taken.").StringsVar(&c.after)
	return out.command(c.run)
}

func (c *diffCommand) run(ctx context.Context, o *options) (*report.Report, error) {
	if len(c.after) > 1 {
		return nil, errors.New("diff takes one snapshot or two")
	}
	before, err := readSnapshot(ctx, c.before)
	if err != nil {
		return nil, err
	}
	var after *snapshot.Snapshot
	var live *compare.Live
	if len(c.after) == 1 {
		after, err = readSnapshot(ctx, c.after[0])
	} else {
		after, live, err = takeSnapshot(ctx, o, before)
	}
	if err != nil {
		return nil, err
	}
	configured := &plan.Plan{Watch: o.settings.Watch(), Accept: o.settings.Config.Accept}
	changes, err := compare.Diff(before, after, live, configured, time.Now())
	if err != nil {
		return nil, err
	}
	logPanics(o, changes)
	changes.Cluster = cmp.Or(o.clusterName, after.Cluster)
	return changes, nil
}

func readSnapshot(ctx context.Context, path string) (*snapshot.Snapshot, error) {
	var read *snapshot.Snapshot
	err := readInput(ctx, path, func(r io.Reader) (err error) {
		read, err = snapshot.Read(r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return read, nil
}
