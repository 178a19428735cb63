// Package join checks each step of kubeadm join with a bootstrap token. Every
// fault is a warning, since it harms no node that has already joined.
// It may import the layers from facts down, and no other check.
package join

import (
	"context"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	component = "node-join"
	// bootstrappers is the group of the tokens that kubeadm makes.
	bootstrappers = "system:bootstrappers:kubeadm:default-node-token"
)

// Check is an engine.Check.
type Check struct {
	client  *kube.Client
	views   cluster.Source
	now     func() time.Time
	changed <-chan struct{}

	// last holds the findings of the last run, and granted what grants returned then.
	last    report.Findings
	granted []bool
}

// New returns the check.
func New(client *kube.Client, views cluster.Source, now func() time.Time) *Check {
	return &Check{client: client, views: views, now: now, changed: views.Subscribe()}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckJoin }

func keyOf(target string) report.Key {
	return report.Key{Check: report.CheckJoin, Component: component, Target: target}
}

func passed(key report.Key, message string) report.Result {
	return report.Result{Key: key, Status: report.OK, Message: message}
}

func skipped(key report.Key, message string) report.Result {
	return report.Result{Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible, Message: message}
}

func warning(key report.Key, reason report.Reason, message string, fix report.Fix) report.Result {
	return report.Result{
		Key: key, Status: report.Warning, Reason: reason, Message: message, Impact: stopsAt("discovery"), Fix: fix,
	}
}

func stopsAt(step string) string { return "New nodes cannot join: they stop at " + step + "." }

// Changed receives when roles or bindings have changed.
func (c *Check) Changed() <-chan struct{} { return c.changed }

// Refresh asks nothing unless the change concerns a step of joining.
func (c *Check) Refresh(ctx context.Context, p *plan.Plan) report.Findings {
	if policy := c.views.View(ctx).Policy; policy != nil && slices.Equal(c.granted, grants(p, policy)) {
		return c.last
	}
	return c.Run(ctx, p)
}

// grants returns whether policy allows each of the requests of a joining node.
func grants(p *plan.Plan, policy *rbac.Policy) []bool {
	granted := []bool{policy.Allows(rbac.Subject{User: rbac.Anonymous}.LoggedIn(), clusterInfo().Request())}
	holder := tokenHolder(p)
	for _, permission := range holder.Permissions {
		granted = append(granted, policy.Allows(rbac.Subject{Groups: holder.Identity.Groups}.LoggedIn(), permission.Request))
	}
	return granted
}

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	c.last, c.granted = report.Findings{}, nil
	if slices.Contains(p.Disabled, component) {
		return report.Findings{}
	}
	v := c.views.View(ctx)
	policy := v.Policy
	if policy == nil {
		return report.Findings{Results: []report.Result{kube.SkipIfForbidden(keyOf("discovery"), v.PolicyErr)}}
	}
	c.granted = grants(p, policy)
	// Unless a binding names the group of kubeadm's tokens, nodes join in another way.
	isBootstrapper := func(who rbac.Subject) bool { return slices.Contains(who.Groups, bootstrappers) }
	if slices.ContainsFunc(policy.Bound(), isBootstrapper) {
		c.last.Results = slices.Concat(c.discovery(ctx, p, policy), c.review(ctx, p))
	}
	return c.last
}

// tokenHolder returns a joining node as a component, with the requests that it makes after discovery.
func tokenHolder(p *plan.Plan) plan.Component {
	identity := &plan.Identity{Groups: []string{bootstrappers, "system:bootstrappers"}}
	holder := plan.Component{Name: component, Check: report.CheckJoin, Identity: identity}
	need := func(step string, request report.Request) {
		permission := plan.Permission{Request: request, Evidence: report.Shipped, Impact: stopsAt(step)}
		holder.Permissions = append(holder.Permissions, permission)
	}
	for _, name := range settings(p.Stock) {
		configMap := kube.Ref{Kind: kube.ConfigMap, Namespace: "kube-system", Name: name}
		need("reading the cluster's settings", configMap.Request())
	}
	need("looking for a Node of their name", report.Request{Verb: "get", Resource: "nodes"})
	const group, requests = "certificates.k8s.io", "certificatesigningrequests"
	for _, verb := range []string{"create", "list", "watch"} {
		need("the request for a certificate", report.Request{Verb: verb, APIGroup: group, Resource: requests})
	}
	need("the approval of their certificate, unless someone approves each by hand",
		report.Request{Verb: "create", APIGroup: group, Resource: requests + "/nodeclient"})
	return holder
}

func (c *Check) review(ctx context.Context, p *plan.Plan) []report.Result {
	pass := access.NewPass(c.client)
	reviews := report.Request{Verb: "create", APIGroup: "authorization.k8s.io", Resource: "subjectaccessreviews"}
	if answer := pass.May(ctx, reviews); !answer.Allowed && (answer.Err == nil || apierrors.IsForbidden(answer.Err)) {
		return []report.Result{kube.NotPermitted(keyOf("permissions"), reviews)}
	}
	return access.NewReview(tokenHolder(p), nil).Run(pass.Asker(ctx)).Results
}

// settings names the ConfigMaps that a node reads. The kubelet's had the version in its name until 1.24.
func settings(stock *rbac.Stock) []string {
	names := []string{"kubeadm-config"}
	if stock != nil {
		for _, grant := range stock.Grants {
			if strings.HasPrefix(grant.Role.Name, "kubeadm:kubelet-config") {
				names = append(names, strings.TrimPrefix(grant.Role.Name, "kubeadm:"))
			}
		}
	}
	return names
}
