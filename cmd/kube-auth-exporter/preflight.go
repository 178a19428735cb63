package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/alecthomas/kingpin/v2"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/compare"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
)

type preflightCommand struct {
	out                *output
	applied, replaced  []string
	namespace, version string
	offline            bool
}

func addPreflight(app *kingpin.Application) command {
	flags := app.Command("preflight", withExample(app, "Say what manifests would break, before they are applied. Exits as check does.",
		"helm template web ./web | %s preflight - --replaces=<(helm get manifest web)"))
	c := &preflightCommand{out: addOutput(flags)}
	c.out.text.Detail = true
	flags.Flag("replaces", "The manifests that are installed now. What only they have is taken to be removed. May be repeated.").PlaceHolder("FILE|DIR").StringsVar(&c.replaced)
	flags.Flag("namespace", "The namespace of objects that name none. Defaults to the context's.").Short('n').PlaceHolder("NAME").StringVar(&c.namespace)
	flags.Flag("offline", "Use no cluster, and start from the stock policy and --replaces.").BoolVar(&c.offline)
	flags.Flag("kubernetes.version", "The version whose stock policy --offline starts from. Defaults to the newest that is known.").PlaceHolder("1.N").StringVar(&c.version)
	flags.Arg("manifests", "Files and directories to be applied. Standard input by default.").Default("-").StringsVar(&c.applied)
	return c.run
}

func (c *preflightCommand) run(ctx context.Context, o *options) (exitStatus, error) {
	minor, err := c.minor(o)
	if err != nil {
		return exitUnknown, err
	}
	settings, err := loadSettings(o)
	if err != nil {
		return exitUnknown, err
	}
	distributions, err := profile.Distributions()
	if err != nil {
		return exitUnknown, err
	}
	namespace := cmp.Or(c.namespace, kube.ContextNamespace(o.kubeconfig, o.context))
	change := compare.Change{Watch: settings.Watch(), Applied: manifest.NewSet(namespace), Replaced: manifest.NewSet(namespace), Now: time.Now()}
	if err := errors.Join(readManifests(ctx, change.Applied, c.applied), readManifests(ctx, change.Replaced, c.replaced)); err != nil {
		return exitUnknown, err
	}

	var views cluster.Source
	if !c.offline {
		if change.Client, err = kube.Open(o.kubeconfig, o.context, o.qps); err != nil {
			return exitUnknown, fmt.Errorf("%w; with no cluster, use --offline", err)
		}
		views = follow(ctx, o, change.Client, 0, settings)
	}
	planner := discover.NewCluster(change.Client, views, distributions, func() *discover.Settings { return settings })
	if change.Plan = planner.Foresee; c.offline {
		change.Today, err = planner.Stock(minor)
	} else {
		change.Today, err = planner.Current(ctx)
	}
	if err != nil {
		return exitUnknown, fmt.Errorf("read the cluster's grants and workloads: %w", err)
	}
	found, err := change.Preflight(ctx)
	if err != nil {
		return exitUnknown, err
	}
	logPanics(o, found)
	if found.Cluster = o.nameOf(change.Client); views != nil {
		found.History = views.View(ctx).Recalled
	}
	return c.out.write(found)
}

// minor also checks the other flags.
func (c *preflightCommand) minor(o *options) (config.Minor, error) {
	const newest = "1.999" // The nearest one that is known stands in.
	parsed, err := version.ParseGeneric(cmp.Or(c.version, newest))
	switch {
	case o.scope == scopeNode:
		return 0, errors.New("preflight needs --scope=cluster")
	case c.version != "" && !c.offline:
		return 0, errors.New("--kubernetes.version needs --offline, since a cluster says its own")
	case err != nil || parsed.Major() != 1 || parsed.Minor() == 0:
		return 0, fmt.Errorf("--kubernetes.version: expected one such as 1.34, got %q", c.version)
	}
	return config.Minor(parsed.Minor()), nil
}
