// Package agents asks the chart's node agents, through the API server's pod proxy,
// for the certificates and tokens that they see.
// It may import the layers from facts down, and no other check.
package agents

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	selector    = "app.kubernetes.io/name=kube-auth-exporter,app.kubernetes.io/component notin (cluster,test)"
	concurrency = 32
	// maxDuration bounds the wait for a whole cluster, where a firewall drops every request.
	maxDuration = time.Minute
)

// Check is an engine.Check.
type Check struct {
	client *kube.Client
	views  cluster.Source
	now    func() time.Time
}

// New returns the check.
func New(client *kube.Client, views cluster.Source, now func() time.Time) *Check {
	return &Check{client: client, views: views, now: now}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckAgents }

func keyOf(target string) report.Key {
	return report.Key{Check: report.CheckAgents, Component: report.ExporterKey().Component, Target: target}
}

func notSeen(why string) report.Findings {
	return report.Findings{Results: []report.Result{{
		Key: keyOf("nodes' files"), Status: report.Skipped, Reason: report.ReasonNotVisible,
		Message: "Nodes' files were not seen, since " + why + ". On a node, --scope=node lists them.",
	}}}
}

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	v := c.views.View(ctx)
	if v.Policy == nil {
		return notSeen("the ClusterRole that says where the chart is cannot be read")
	}
	// Only an administrator can annotate a ClusterRole, while a tenant can label any pod.
	namespace, _, isInstalled := strings.Cut(v.Policy.HistoryName(), "/")
	if !isInstalled {
		return notSeen("the chart is not installed")
	}
	pass := access.NewPass(c.client)
	for _, need := range []report.Request{{Verb: "list", Resource: "pods"}, {Verb: "get", Resource: "pods/proxy"}} {
		need.Namespace = namespace
		if answer := pass.May(ctx, need); answer == (access.Answer{}) {
			return notSeen("the caller may not " + need.String())
		}
	}
	agents, err := c.list(ctx, namespace)
	if err != nil {
		return report.Findings{Results: []report.Result{kube.RequestFailed(keyOf("nodes' files"), err)}}
	} else if len(agents) == 0 {
		return notSeen("no agent of the chart is running")
	}

	bounded, cancel := context.WithTimeout(ctx, maxDuration)
	defer cancel()
	parallel.For(concurrency, len(agents), func(i int) { agents[i].read(bounded, c.client) })
	findings := judge(agents, p.At(c.now()))
	findings.Results = slices.Concat(findings.Results, c.uncovered(ctx, agents), unanswered(agents))
	return findings
}

func (c *Check) list(ctx context.Context, namespace string) (agents []*agent, err error) {
	listing := kube.Listing{
		Resource: corev1.SchemeGroupVersion.WithResource("pods"), Namespace: namespace, LabelSelector: selector,
	}
	err = kube.Each(ctx, c.client, listing, &corev1.PodList{}, func(pod *corev1.Pod) {
		if a := agentIn(pod); a != nil {
			agents = append(agents, a)
		}
	})
	slices.SortFunc(agents, func(a, b *agent) int { return cmp.Compare(a.node, b.node) })
	return agents, err
}

// uncovered reports the nodes that have no agent, or whose agent can read nothing.
func (c *Check) uncovered(ctx context.Context, agents []*agent) []report.Result {
	covered := map[string]bool{}
	for _, a := range agents {
		covered[a.node] = covered[a.node] || a.err != nil || len(a.expiries) > 0
	}
	var nodes []string
	listing := kube.Listing{Resource: corev1.SchemeGroupVersion.WithResource("nodes")}
	empty := &metav1.PartialObjectMetadataList{}
	err := kube.Each(ctx, c.client, listing, empty, func(node *metav1.PartialObjectMetadata) {
		if !covered[node.Name] {
			nodes = append(nodes, node.Name)
		}
	})
	switch {
	case err != nil:
		return []report.Result{kube.SkipIfForbidden(keyOf("nodes' files"), err)}
	case len(nodes) > 0:
		return notSeen("no agent reads any on " + report.Join(nodes)).Results
	}
	return nil
}

// unanswered returns one result for all agents whose metrics could not be used.
func unanswered(agents []*agent) []report.Result {
	failed := slices.DeleteFunc(slices.Clone(agents), func(a *agent) bool { return a.err == nil })
	if len(failed) == 0 {
		return nil
	}
	return []report.Result{{
		Key: keyOf("agents"), Status: report.Unknown, Reason: kube.ReasonFor(failed[0].err),
		Message: fmt.Sprintf("The files of %s were not seen: %s.\nOn %s: %.300v", report.Count(len(failed), "node"),
			report.List(failed, func(a *agent) string { return a.node }), failed[0].node, failed[0].err),
		Impact: "A certificate that expires there goes unreported.",
		Fix: report.Advise("Check that the agents run, and that the API server can reach their port. " +
			"On a node, --scope=node lists its files."),
	}}
}
