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
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

type preflightCommand struct {
	out                         *output
	applied, replaced, existing []string
	namespace, version, tool    string
	offline                     bool
}

func addPreflight(app *kingpin.Application) command {
	flags := app.Command("preflight", withExample(app, "Say what manifests or a newer Kubernetes would break, beforehand. Exits as check does.",
		"helm template web ./web | %s preflight - --replaces=<(helm get manifest web)"))
	c := &preflightCommand{out: addOutput(flags, formatMarkdown, formatGitHub)}
	c.out.text.Detail, c.out.text.Accept = true, true
	flags.Flag("replaces", "The manifests that are installed now. What only they have is taken to be removed. May be repeated.").PlaceHolder("FILE|DIR").StringsVar(&c.replaced)
	flags.Flag("namespace", "The namespace of objects that name none. Defaults to the context's.").Short('n').PlaceHolder("NAME").StringVar(&c.namespace)
	flags.Flag("offline", "Use no cluster, and start from the stock policy and --replaces.").BoolVar(&c.offline)
	flags.Flag("existing", "With --offline, what else the cluster has, as kubectl get prints it. May be repeated.").
		PlaceHolder("FILE|DIR").StringsVar(&c.existing)
	flags.Flag("applied-by", "The tool whose hooks and pruning count: helm, argocd, flux or kubectl. By default, each one's annotations do.").
		PlaceHolder("TOOL").EnumVar(&c.tool, string(manifest.Helm), string(manifest.ArgoCD), string(manifest.Flux), string(manifest.Kubectl))
	flags.Flag("kubernetes.version", "The version that the cluster is to be upgraded to. "+
		"With --offline, the one whose stock policy to start from, which defaults to the newest that is known.").PlaceHolder("1.N").StringVar(&c.version)
	flags.Arg("manifests", "Files and directories to be applied. Standard input by default, unless a cluster's upgrade is tried.").StringsVar(&c.applied)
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
	isUpgrade := c.version != "" && !c.offline
	if len(c.applied) == 0 && (!isUpgrade || len(c.replaced) > 0) {
		c.applied = []string{"-"}
	}
	change := compare.Change{Watch: settings.Watch(), Now: time.Now()}
	if err := c.read(ctx, o, &change); err != nil {
		return exitUnknown, err
	}

	var views cluster.Source
	var present *round
	switch {
	case isUpgrade:
		if present, err = checkOnce(ctx, o, settings, nil); err != nil {
			return exitUnknown, err
		}
		change.Client, views = present.client, present.cluster
	case !c.offline:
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
	if views != nil {
		change.Outsiders = views.View(ctx).Outsiders
	}
	var found *report.Report
	switch change.Minor = planner.Minor(); {
	case !isUpgrade:
		found, err = change.Preflight(ctx)
	case minor < change.Minor:
		err = fmt.Errorf("--kubernetes.version: 1.%d is older than the cluster's 1.%d", minor, change.Minor)
	default:
		found, err = change.Upgrade(ctx, minor, present.report)
	}
	if err != nil {
		return exitUnknown, err
	}
	logPanics(o, found)
	if found.Cluster = o.nameOf(change.Client); views != nil {
		found.History = views.View(ctx).Recalled
	}
	return c.out.write(found)
}

// read fills in the manifests. A Helm release among the new ones says how to read the others.
func (c *preflightCommand) read(ctx context.Context, o *options, change *compare.Change) error {
	change.Applied = manifest.NewSet(cmp.Or(c.namespace, kube.ContextNamespace(o.kubeconfig, o.context)))
	change.Applied.Tool = manifest.Tool(c.tool)
	err := readManifests(ctx, change.Applied, c.applied)
	change.Replaced, change.Existing = manifest.NewSet(change.Applied.Namespace), manifest.NewSet(change.Applied.Namespace)
	change.Replaced.Tool, change.Existing.Tool = change.Applied.Tool, manifest.Kubectl
	return errors.Join(err, readManifests(ctx, change.Replaced, c.replaced), readManifests(ctx, change.Existing, c.existing))
}

// minor also checks the other flags.
func (c *preflightCommand) minor(o *options) (config.Minor, error) {
	newest, err := profile.NewestMinor()
	if err != nil {
		return 0, err
	}
	parsed, err := version.ParseGeneric(cmp.Or(c.version, fmt.Sprint("1.", newest)))
	switch {
	case o.scope == scopeNode:
		return 0, errors.New("preflight needs --scope=cluster")
	case len(c.existing) > 0 && !c.offline:
		return 0, errors.New("--existing needs --offline, since a cluster shows what it has")
	case err != nil || parsed.Major() != 1 || parsed.Minor() == 0:
		return 0, fmt.Errorf("--kubernetes.version: expected one such as 1.%d, got %q", newest, c.version)
	case !c.offline && parsed.Minor() > uint(newest):
		return 0, fmt.Errorf("--kubernetes.version: this release knows Kubernetes up to 1.%d, so it cannot foresee 1.%d", newest, parsed.Minor())
	}
	return config.Minor(parsed.Minor()), nil
}
