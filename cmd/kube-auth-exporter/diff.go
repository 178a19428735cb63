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
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/snapshot"
)

type diffCommand struct {
	out    *output
	before string
	// after is a list so that none can be told from standard input.
	after []string
}

func addDiff(app *kingpin.Application) command {
	flags := app.Command("diff", withExample(app, "Compare a snapshot with another, or with how things are now. Exits as check does.", "%s diff before.json"))
	c := &diffCommand{out: addOutput(flags)}
	c.out.text.Detail = true
	flags.Arg("before", "The earlier snapshot, or - for standard input.").Required().StringVar(&c.before)
	flags.Arg("after", "The later snapshot. Without it, one is taken now.").StringsVar(&c.after)
	return c.run
}

func (c *diffCommand) run(ctx context.Context, o *options) (exitStatus, error) {
	if len(c.after) > 1 {
		return exitUnknown, errors.New("diff takes one snapshot or two")
	}
	settings, err := loadSettings(o)
	if err != nil {
		return exitUnknown, err
	}
	before, err := readSnapshot(ctx, c.before)
	if err != nil {
		return exitUnknown, err
	}
	var after *snapshot.Snapshot
	var live *compare.Live
	if len(c.after) == 1 {
		after, err = readSnapshot(ctx, c.after[0])
	} else {
		after, live, err = takeSnapshot(ctx, o, settings, before)
	}
	if err != nil {
		return exitUnknown, err
	}
	changes, err := compare.Diff(before, after, live, &plan.Plan{Watch: settings.Watch(), Accept: settings.Config.Accept}, time.Now())
	if err != nil {
		return exitUnknown, err
	}
	logPanics(o, changes)
	changes.Cluster = cmp.Or(o.clusterName, after.Cluster)
	return c.out.write(o, changes)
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
