package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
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
	if len(c.applied) == 0 && (!c.isUpgrade() || len(c.replaced) > 0) {
		c.applied = []string{"-"}
	}
	if slices.ContainsFunc(c.applied, isStandardInput) && slices.ContainsFunc(slices.Concat(c.replaced, c.existing), isStandardInput) {
		return exitUnknown, errors.New("standard input can give only one of the manifests, --replaces and --existing")
	}
	// A mistake in the manifests is no cluster's. They are read for each context, whose namespace may differ.
	inputs := recorded{}
	change, err := c.read(ctx, o, inputs)
	if err != nil {
		return exitUnknown, err
	}
	found, err := forEachContext(ctx, o, settings, func(ctx context.Context, o *options) (*report.Report, error) {
		if !o.isFleet() {
			return c.foresee(ctx, o, settings, change, minor)
		}
		own, err := c.read(ctx, o, maps.Clone(inputs))
		if err != nil {
			return nil, err
		}
		return c.foresee(ctx, o, settings, own, minor)
	})
	if err != nil {
		return exitUnknown, err
	}
	return c.out.write(o, found)
}

func (c *preflightCommand) isUpgrade() bool { return c.version != "" && !c.offline }

// foresee tries change on the one cluster of o.
func (c *preflightCommand) foresee(
	ctx context.Context, o *options, settings *discover.Settings, change compare.Change, minor config.Minor,
) (*report.Report, error) {
	distributions, err := profile.Distributions()
	if err != nil {
		return nil, err
	}
	change.Watch, change.Now = settings.Watch(), time.Now()

	var views cluster.Source
	var present *round
	switch {
	case c.isUpgrade():
		if present, err = checkOnce(ctx, o, settings, nil); err != nil {
			return nil, err
		}
		change.Client, views = present.client, present.cluster
	case !c.offline:
		if change.Client, err = o.open(); err != nil {
			return nil, fmt.Errorf("%w; with no cluster, use --offline", err)
		}
		views = follow(ctx, o, change.Client, 0, settings)
	}
	planner := discover.NewCluster(change.Client, views, distributions, func() *discover.Settings { return settings })
	if change.Plan = planner.Predict; c.offline {
		change.Today, err = planner.Stock(minor)
	} else {
		change.Today, err = planner.Current(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("read the cluster's grants and workloads: %w", err)
	}
	if views != nil {
		change.ExternalUsers = views.View(ctx).ExternalUsers
	}

	var found *report.Report
	switch change.Minor = planner.Minor(); {
	case !c.isUpgrade():
		found, err = change.Preflight(ctx)
	case minor < change.Minor:
		err = fmt.Errorf("--kubernetes.version: 1.%d is older than the cluster's 1.%d", minor, change.Minor)
	default:
		found, err = change.Upgrade(ctx, minor, present.report)
	}
	if err != nil {
		return nil, err
	}
	logPanics(o, found)
	if found.Cluster = o.nameOf(change.Client); views != nil {
		found.History = views.View(ctx).HistorySource
	}
	return found, nil
}

// read returns the manifests. A Helm release among the new ones says how to read the others.
func (c *preflightCommand) read(ctx context.Context, o *options, inputs recorded) (change compare.Change, err error) {
	change.Applied = manifest.NewSet(cmp.Or(c.namespace, kube.ContextNamespace(o.kubeconfig, o.context)))
	change.Applied.Tool = manifest.Tool(c.tool)
	err = inputs.readManifests(ctx, change.Applied, c.applied)
	change.Replaced, change.Existing = manifest.NewSet(change.Applied.Namespace), manifest.NewSet(change.Applied.Namespace)
	change.Replaced.Tool, change.Existing.Tool = change.Applied.Tool, manifest.Kubectl
	return change, errors.Join(err, inputs.readManifests(ctx, change.Replaced, c.replaced),
		inputs.readManifests(ctx, change.Existing, c.existing))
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
	case c.offline && o.isFleet():
		return 0, errors.New("--offline uses no cluster, so it takes no contexts")
	case len(c.existing) > 0 && !c.offline:
		return 0, errors.New("--existing needs --offline, since a cluster shows what it has")
	case err != nil || parsed.Major() != 1 || parsed.Minor() == 0:
		return 0, fmt.Errorf("--kubernetes.version: expected one such as 1.%d, got %q", newest, c.version)
	case !c.offline && parsed.Minor() > uint(newest):
		return 0, fmt.Errorf("--kubernetes.version: this release knows Kubernetes up to 1.%d, so it cannot foresee 1.%d", newest, parsed.Minor())
	}
	return config.Minor(parsed.Minor()), nil
}
