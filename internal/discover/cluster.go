package discover

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// nodeSample is how many nodes are reviewed. All nodes have the same grants, so more would only cost reviews.
const nodeSample = 3

// Cluster plans the cluster scope.
type Cluster struct {
	client        *kube.Client
	views         cluster.Source
	distributions []profile.Distribution
	settings      func() *Settings

	known facts
	// unservedResults are the results about resources that the settings spellChecked name, and the cluster does not serve.
	spellChecked    *Settings
	unservedResults []report.Result
}

// NewCluster returns a planner that follows the current settings.
func NewCluster(
	client *kube.Client, views cluster.Source, distributions []profile.Distribution, settings func() *Settings,
) *Cluster {
	c := &Cluster{client: client, views: views, distributions: distributions, settings: settings}
	for i := range distributions {
		c.known.kubeletFiles = append(c.known.kubeletFiles, kubeletOf(&distributions[i]).Identity.Kubeconfig)
	}
	return c
}

// Plan implements engine.Planner.
func (c *Cluster) Plan(ctx context.Context) (*plan.Plan, report.Findings) {
	settings := c.settings()
	c.client.Reopen()
	results := c.updateFacts(ctx, settings)
	c.known.complete = c.known.complete || len(results) == 0
	if len(results) == 0 && (c.spellChecked != settings || len(c.unservedResults) > 0) {
		c.unservedResults, c.spellChecked = c.unserved(ctx, settings), settings
	}
	results = slices.Concat(results, c.unservedResults, c.known.unknownNames(settings))
	// Package diagnose replaces this result if any of the exporter's own requests failed.
	results = append(results, report.Result{
		Key: report.ExporterKey(), Status: report.OK, Message: "The API server answers the exporter.",
	})
	p, matchResults := c.planOf(settings)
	results = append(results, c.known.stockNotice()...)
	return p, report.Findings{Results: append(results, settings.presenceInCluster(p, c.known, matchResults)...)}
}

// planOf makes the plan from the known facts. It also returns the results of
// matching components to workloads.
func (c *Cluster) planOf(settings *Settings) (*plan.Plan, []report.Result) {
	matched := matchWorkloads(settings, c.known)
	if user := c.known.traits.KubeletUser; user != "" {
		settings.setKubeletUser(matched.components, user)
	}
	if c.known.bindsKubeletClient {
		assumeKubeletClient(matched.components)
	}
	p := build(settings, append(matched.components, c.known.unlistedControllers(settings.Components)...), c.known)
	p.Watch.Exclude = slices.Concat(p.Watch.Exclude, matched.disabled)
	if c.client != nil {
		p.Scope, p.Connection = "cluster "+c.client.Name(), c.client.Generation()
	}
	return p, matched.results
}

// updateFacts updates the facts that it can, and returns a result for each failure.
func (c *Cluster) updateFacts(ctx context.Context, settings *Settings) []report.Result {
	var failures []report.Result
	for _, step := range []func() error{
		func() error { return c.discoverVersion(ctx) },
		func() error { return c.discoverNodes(ctx) },
		func() error { return c.discoverOpenShift(ctx, settings) },
		func() error { return c.discoverWorkloads(ctx, settings, c.views.View(ctx)) },
		func() error { return c.discoverRenewal(c.views.View(ctx)) },
		func() error { return c.discoverKubeletClient(ctx, c.views.View(ctx).Policy) },
	} {
		err := step()
		if err == nil {
			continue
		}
		failures = append(failures, kube.RequestFailed(report.ExporterKey(), err))
		if !apierrors.IsForbidden(err) {
			break // The next request would fail too, and checks that need no API server are waiting.
		}
	}
	return failures
}

func (c *Cluster) discoverVersion(ctx context.Context) error {
	info, err := kube.GetJSON[version.Info](ctx, c.client, "/version")
	if err != nil {
		return err
	}
	parsed, err := utilversion.ParseGeneric(info.GitVersion)
	if err != nil {
		return fmt.Errorf("read the API server's version: %w", err)
	}
	minor := config.Minor(parsed.Minor())
	// A server that emulates an older version has that version's policy.
	if emulated, err := strconv.Atoi(info.EmulationMinor); err == nil {
		minor = config.Minor(emulated)
	}
	if err := c.loadStock(minor); err != nil {
		return err
	}
	c.known.version = parsed
	c.detectDistribution(info.GitVersion, metav1.ObjectMeta{})
	return nil
}

// discoverNodes reads the first page of nodes. They are sorted by name, so the sample is stable, and it costs
// the same in a cluster of any size.
func (c *Cluster) discoverNodes(ctx context.Context) error {
	var list metav1.PartialObjectMetadataList
	nodes := corev1.SchemeGroupVersion.WithResource("nodes")
	if err := c.client.List(ctx, nodes, "", metav1.ListOptions{Limit: nodeSample}, &list); err != nil {
		return err
	}
	c.known.nodes = nil
	for _, node := range list.Items[:min(len(list.Items), nodeSample)] {
		c.known.nodes = append(c.known.nodes, node.Name)
		c.detectDistribution("", node.ObjectMeta)
	}
	return nil
}

// discoverRenewal looks for any binding that TLS bootstrapping needs. Once one has been seen, nodesRenew stays
// set, since the loss of those bindings is the fault to catch.
func (c *Cluster) discoverRenewal(v *cluster.View) error {
	if v.PolicyErr != nil {
		return v.PolicyErr
	}
	c.known.nodesRenew = c.known.nodesRenew || slices.ContainsFunc([]string{
		"system:node-bootstrapper",
		"system:certificates.k8s.io:certificatesigningrequests:nodeclient",
		"system:certificates.k8s.io:certificatesigningrequests:selfnodeclient",
	}, v.Policy.HasBindingTo)
	return nil
}

// detectDistribution records the traits of the distribution that a version or a Node identifies. They are kept even
// when the nodes are gone.
func (c *Cluster) detectDistribution(gitVersion string, node metav1.ObjectMeta) {
	for _, distribution := range c.distributions {
		traits := distribution.Cluster
		if (traits.Version != "" && strings.Contains(gitVersion, traits.Version)) ||
			slices.ContainsFunc(traits.NodeLabels, func(key string) bool { return metav1.HasLabel(node, key) }) ||
			slices.ContainsFunc(traits.NodeAnnotations, func(key string) bool { return metav1.HasAnnotation(node, key) }) {
			c.known.traits = traits
		}
	}
}

// discoverOpenShift detects OpenShift with one request, which every user may make.
func (c *Cluster) discoverOpenShift(ctx context.Context, settings *Settings) error {
	_, err := c.client.GetPath(ctx, "/apis/operator.openshift.io/v1")
	if apierrors.IsNotFound(err) {
		c.known.openShift = nil
		return nil
	} else if err != nil {
		return err
	}
	operands, err := profile.Operands()
	c.known.openShift = slices.DeleteFunc(operands, func(o profile.Operand) bool { return settings.disables(o.Name) })
	return err
}

// setKubeletUser gives the kubelet component the one user that all kubelets log in as on this
// distribution, unless the configuration gives it an identity.
func (s *Settings) setKubeletUser(components []config.Component, user string) {
	setsIdentity := func(c config.Component) bool { return c.Name == kubelet && c.Identity != nil }
	if slices.ContainsFunc(s.Config.Components, setsIdentity) {
		return
	}
	for i, component := range components {
		if component.Name == kubelet {
			components[i].Identity = &config.Identity{User: user, Groups: component.Identity.Groups}
		}
	}
}
