// Package identitymap checks that EKS's aws-auth ConfigMap still maps the nodes' IAM roles
// to node users. Access entries do the same and are not visible in the Kubernetes API,
// so a missing mapping is a fault only if nodes have also stopped reporting.
// It may import the layers from facts down, and no other check.
package identitymap

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	component = "aws-auth"
	// suspectFor is how long after its removal a mapping counts as the cause of nodes that
	// stop reporting. A node's token lasts 15 minutes.
	suspectFor = time.Hour
	// nodeSample is how many Nodes are read to find one that still reports.
	nodeSample = 10
)

// Check is an engine.Check.
type Check struct {
	client *kube.Client
	now    func() time.Time
	// seen holds the node mappings that have been seen, by role ARN.
	seen map[string]seenMapping
	// began is the time of the first run. isExplained is set while no group has been silent since before then.
	began       time.Time
	isExplained bool
}

type seenMapping struct {
	mapping
	last time.Time
}

// New returns the check. A continuous check allows for a mapping that was removed before a restart.
func New(client *kube.Client, continuous bool, now func() time.Time) *Check {
	return &Check{client: client, now: now, seen: map[string]seenMapping{}, isExplained: !continuous}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckIdentityMap }

func keyOf(target string) report.Key {
	return report.Key{Check: report.CheckIdentityMap, Component: component, Target: target}
}

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	if p.Provider != "EKS" || slices.Contains(p.Disabled, component) {
		return report.Findings{}
	}
	return report.Findings{Results: []report.Result{c.judge(ctx)}}
}

func (c *Check) judge(ctx context.Context) report.Result {
	ref := ConfigMap()
	key := keyOf(ref.Target())
	values, err := c.client.Values(ctx, ref)
	exists := err == nil
	if !exists && !apierrors.IsNotFound(err) {
		return kube.SkipIfForbidden(key, err)
	}
	mapped, parses := nodeMappings(values["mapRoles"])
	now := c.now()
	c.began = cmp.Or(c.began, now)
	for _, m := range mapped {
		c.seen[m.RoleARN] = seenMapping{m, now}
	}
	healthy := report.Result{Key: key, Status: report.OK}
	healthy.Message = fmt.Sprintf("%s maps %s to nodes.", ref, report.Count(len(mapped), "role"))
	if !exists {
		healthy.Message = ref.String() + " does not exist, and a cluster on access entries needs none."
	}
	// Unless a mapping was lost, the only fault left is that no node reports at all.
	nothingLost := c.isExplained && parses && len(c.seen) == len(mapped)
	if nothingLost && (len(mapped) > 0 || !exists || anySampledNodeReports(ctx, c.client)) {
		return healthy
	}

	groups, err := readGroups(ctx, c.client)
	if err != nil {
		return kube.SkipIfForbidden(key, err)
	}
	lost, silent := c.losses(now, groups)
	unexplained := slices.DeleteFunc(slices.Clone(groups), func(g group) bool {
		return g.reports() || g.silentSince.After(c.began)
	})
	c.isExplained = len(unexplained) == 0
	if len(mapped) == 0 && exists && !slices.ContainsFunc(groups, group.reports) {
		silent = groups
	}
	result := report.Result{
		Key: key, Status: report.Failing, Reason: report.ReasonMissing, Impact: nodesImpact,
		Fix: report.Advise("Under mapRoles, map each node role to the username system:node:{{EC2PrivateDNSName}} " +
			"and the groups system:bootstrappers and system:nodes, or give it an access entry."),
	}
	switch {
	case !parses:
		result.Reason = report.ReasonMalformed
		result.Message = "mapRoles in " + ref.String() + " is not a YAML list of mappings, so it maps no role."
	case len(silent) == 0 && !c.isExplained:
		return report.Result{
			Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible, Faults: report.Faults(report.APIUnavailable{}),
			Message: fmt.Sprintf("Every node of %s had stopped reporting before this process began, "+
				"so it is not known whether %s has lost their role.", report.List(unexplained, group.String), ref),
		}
	case len(silent) == 0:
		return healthy
	case len(lost) == 0:
		result.Message = ref.String() + " maps no role to the group system:nodes."
	default:
		result.Message = fmt.Sprintf("%s no longer maps %s to nodes.", ref, listARNs(lost))
	}
	if len(silent) == 0 {
		result.Status = report.Warning
	} else {
		result.Message += fmt.Sprintf("\nEvery node has stopped reporting in: %s.", report.List(silent, group.String))
	}
	if len(lost) > 0 {
		entries, _ := json.Marshal(lost) // They hold only strings.
		result.Fix = result.Fix.And(report.Advise("These entries were there before: " + string(entries)))
	}
	return result
}

// nodeMappings returns the entries of mapRoles that map to nodes, by role ARN.
func nodeMappings(mapRoles []byte) (mapped map[string]mapping, parses bool) {
	all, parses := parse(mapRoles)
	mapped = map[string]mapping{}
	for _, m := range all {
		if m.isNode() {
			mapped[m.RoleARN] = m
		}
	}
	return mapped, parses
}

// losses returns the mappings that are gone, and the groups that stopped reporting
// soon after. It removes from c.seen a mapping that has proved unneeded.
func (c *Check) losses(now time.Time, groups []group) (lost []mapping, silent []group) {
	follows := func(g group, s seenMapping) bool {
		// A condition's time is cut to a whole second.
		return !g.silentSince.Before(s.last.Truncate(time.Second)) && g.silentSince.Sub(s.last) < suspectFor
	}
	var gone []seenMapping
	for _, role := range slices.Sorted(maps.Keys(c.seen)) {
		switch s := c.seen[role]; {
		case s.last.Equal(now):
		case now.Sub(s.last) > suspectFor && !slices.ContainsFunc(groups, func(g group) bool { return follows(g, s) }):
			delete(c.seen, role)
		default:
			gone, lost = append(gone, s), append(lost, s.mapping)
		}
	}
	return lost, slices.DeleteFunc(slices.Clone(groups), func(g group) bool {
		return !slices.ContainsFunc(gone, func(s seenMapping) bool { return follows(g, s) })
	})
}

// group is a node group, whose nodes are taken to share a role.
type group struct {
	name string
	// silentSince is when its last node stopped reporting, and zero while any node reports.
	silentSince time.Time
}

func (g group) String() string { return g.name }

func (g group) reports() bool { return g.silentSince.IsZero() }

// anySampledNodeReports looks for a reporting node among the first few, so that a healthy
// cluster's Nodes are not all listed. If it fails, the full list shows why.
func anySampledNodeReports(ctx context.Context, client *kube.Client) bool {
	var sample corev1.NodeList
	resource := corev1.SchemeGroupVersion.WithResource("nodes")
	err := client.List(ctx, resource, "", metav1.ListOptions{Limit: nodeSample}, &sample)
	return err == nil && slices.ContainsFunc(sample.Items, func(node corev1.Node) bool {
		return !node.Spec.Unschedulable && wentSilent(&node).IsZero()
	})
}

// wentSilent returns when node stopped reporting, or zero if it has not.
func wentSilent(node *corev1.Node) time.Time {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionUnknown {
			return condition.LastTransitionTime.Time
		}
	}
	return time.Time{}
}

func readGroups(ctx context.Context, client *kube.Client) ([]group, error) {
	silentSince := map[string]time.Time{}
	listing := kube.Listing{Resource: corev1.SchemeGroupVersion.WithResource("nodes")}
	err := kube.Each(ctx, client, listing, &corev1.NodeList{}, func(node *corev1.Node) {
		if node.Spec.Unschedulable {
			return // A node that was drained is being retired, and its mapping with it.
		}
		name := cmp.Or(node.Labels["eks.amazonaws.com/nodegroup"], node.Labels["alpha.eksctl.io/nodegroup-name"],
			node.Labels["karpenter.sh/nodepool"], node.Labels["eks.amazonaws.com/compute-type"], "the nodes of no group")
		since := wentSilent(node)
		if earlier, known := silentSince[name]; !known || since.IsZero() || (!earlier.IsZero() && since.After(earlier)) {
			silentSince[name] = since
		}
	})
	var groups []group
	for _, name := range slices.Sorted(maps.Keys(silentSince)) {
		groups = append(groups, group{name, silentSince[name]})
	}
	return groups, err
}
