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
	applied, replaced, existing []string
	namespace, version, tool    string
	offline                     bool
}

func addPreflight(app *kingpin.Application) command {
	flags := addCommand(app, "preflight",
		"Predict what would break if manifests were applied or Kubernetes were upgraded. "+exitsLikeCheck,
		"helm template web ./web | %s preflight - --replaces=<(helm get manifest web)")
	c, out := &preflightCommand{}, addOutput(flags, formatMarkdown, formatGitHub)
	out.text.Detail, out.text.Accept = true, true
	flags.Flag("replaces", "The manifests that are installed now. "+
		"Objects that appear only in them count as removed. May be repeated.").
		PlaceHolder("FILE|DIR").StringsVar(&c.replaced)
	flags.Flag("namespace", "The namespace for objects that set none. The default is the context's namespace.").
		Short('n').PlaceHolder("NAME").StringVar(&c.namespace)
	flags.Flag("offline", "Use no cluster. Start from Kubernetes' default RBAC policy, --replaces and --existing.").
		BoolVar(&c.offline)
	flags.Flag("existing", "With --offline, the cluster's other objects, as kubectl get prints them. May be repeated.").
		PlaceHolder("FILE|DIR").StringsVar(&c.existing)
	flags.Flag("applied-by", "The tool that applies the manifests, which decides how hooks and pruning work: "+
		"helm, argocd, flux or kubectl. By default, the annotations of Helm, Argo CD and Flux all count.").
		PlaceHolder("TOOL").EnumVar(&c.tool,
		string(manifest.Helm), string(manifest.ArgoCD), string(manifest.Flux), string(manifest.Kubectl))
	flags.Flag("kubernetes.version", "The Kubernetes version that the cluster will be upgraded to. "+
		"With --offline, the version whose default RBAC policy to start from; the default is the newest known.").
		PlaceHolder("1.N").StringVar(&c.version)
	flags.Arg("manifests", "The files and directories to be applied. "+
		"The default is standard input, unless only an upgrade is checked.").
		StringsVar(&c.applied)
	return out.command(c.run)
}

func (c *preflightCommand) run(ctx context.Context, o *options) (*report.Report, error) {
	minor, err := c.validate(o)
	if err != nil {
		return nil, err
	}
	if len(c.applied) == 0 && (!c.isUpgrade() || len(c.replaced) > 0) {
		c.applied = []string{"-"}
	}
	installed := slices.Concat(c.replaced, c.existing)
	if slices.ContainsFunc(c.applied, isStandardInput) && slices.ContainsFunc(installed, isStandardInput) {
		return nil, errors.New("standard input can give only one of the manifests, --replaces and --existing")
	}
	// The manifests are read first, so that a mistake in them is not reported as a failure of each cluster.
	inputs := inputCache{}
	change, err := c.read(ctx, o, inputs)
	if err != nil {
		return nil, err
	}
	if !o.isFleet() {
		return c.predict(ctx, o, change, minor)
	}
	return forEachContext(ctx, o, func(ctx context.Context, o *options) (*report.Report, error) {
		// They are parsed again for each context, because its default namespace may differ.
		own, err := c.read(ctx, o, maps.Clone(inputs))
		if err != nil {
			return nil, err
		}
		return c.predict(ctx, o, own, minor)
	})
}

func (c *preflightCommand) isUpgrade() bool { return c.version != "" && !c.offline }

// predict reports what change would break in the one cluster that o names.
func (c *preflightCommand) predict(
	ctx context.Context, o *options, change compare.Change, minor config.Minor,
) (*report.Report, error) {
	distributions, err := profile.Distributions()
	if err != nil {
		return nil, err
	}
	change.Watch, change.Now = o.settings.Watch(), time.Now()

	var views cluster.Source
	var present *checkedScope
	switch {
	case c.isUpgrade():
		if present, err = checkOnce(ctx, o, nil); err != nil {
			return nil, err
		}
		change.Client, views = present.client, present.cluster
	case !c.offline:
		if change.Client, err = o.open(); err != nil {
			return nil, fmt.Errorf("%w; with no cluster, use --offline", err)
		}
		views = startCluster(ctx, o, change.Client, 0, o.settings)
	}
	planner := discover.NewCluster(change.Client, views, distributions, o.fixedSettings)
	change.Plan = planner.Predict
	if c.offline {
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
	change.Minor = planner.Minor()
	switch {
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
	found.Cluster = o.nameOf(change.Client)
	if views != nil {
		found.History = views.View(ctx).HistorySource
	}
	return found, nil
}

// read parses the manifests. The applied ones come first, because a Helm release among them sets the
// namespace and the tool for the others.
func (c *preflightCommand) read(ctx context.Context, o *options, inputs inputCache) (compare.Change, error) {
	var change compare.Change
	change.Applied = manifest.NewSet(cmp.Or(c.namespace, kube.ContextNamespace(o.kubeconfig, o.context)))
	change.Applied.Tool = manifest.Tool(c.tool)
	err := inputs.readManifests(ctx, change.Applied, c.applied)
	change.Replaced = manifest.NewSet(change.Applied.Namespace)
	change.Existing = manifest.NewSet(change.Applied.Namespace)
	change.Replaced.Tool, change.Existing.Tool = change.Applied.Tool, manifest.Kubectl
	return change, errors.Join(err, inputs.readManifests(ctx, change.Replaced, c.replaced),
		inputs.readManifests(ctx, change.Existing, c.existing))
}

// validate checks the flags, and returns the minor version that --kubernetes.version names or defaults to.
func (c *preflightCommand) validate(o *options) (config.Minor, error) {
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
		return 0, errors.New("--existing needs --offline, because otherwise the existing objects are read from the cluster")
	case err != nil || parsed.Major() != 1 || parsed.Minor() == 0:
		return 0, fmt.Errorf("--kubernetes.version: expected a version such as 1.%d, got %q", newest, c.version)
	case !c.offline && parsed.Minor() > uint(newest):
		return 0, fmt.Errorf("--kubernetes.version: this release knows Kubernetes up to 1.%d, so it cannot check 1.%d",
			newest, parsed.Minor())
	}
	return config.Minor(parsed.Minor()), nil
}
