// Package openshift checks the signers, certificates and CA bundles that
// OpenShift's operators keep in the API for the control plane.
package openshift

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/object"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/openshiftapi"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/shell"
)

const concurrency = 8

// Check is an engine.Check.
type Check struct {
	client *kube.Client
	now    func() time.Time
}

// New returns the check.
func New(client *kube.Client, now func() time.Time) *Check {
	return &Check{client: client, now: now}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckOpenShift }

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	installed, err := openshiftapi.Installed(ctx, c.client)
	if err != nil {
		return report.Findings{Results: []report.Result{kube.Blind(report.ExporterKey(), err)}}
	}
	if !installed {
		return report.Findings{}
	}

	var results []report.Result
	var items []*item
	entries := catalog()
	for _, operand := range openshiftapi.Operands() {
		if !slices.Contains(p.Disabled, operand.Name) {
			result, needed := c.survey(ctx, operand, entries[operand.Name])
			results, items = append(results, result), append(items, needed...)
		}
	}

	closed := c.closedSecrets(ctx, items)
	parallel.For(len(items), concurrency, func(i int) { c.examine(ctx, items[i], closed[items[i].ref]) })

	findings := judge(items, p, c.now)
	findings.Results = append(findings.Results, results...)
	return findings
}

// survey asks an operand's operator what there is to examine.
func (c *Check) survey(ctx context.Context, operand openshiftapi.Operand, entries []entry) (report.Result, []*item) {
	key := report.Key{Check: report.CheckOpenShift, Component: operand.Name, Target: "operator"}
	revisions, err := operand.Revisions(ctx, c.client)
	if err != nil {
		return kube.Blind(key, err), nil
	}
	if revisions.Current == 0 {
		const why = "No node runs it: the control plane is hosted elsewhere, or is still being installed."
		return report.Result{Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible, Message: why}, nil
	}
	missing, err := operand.Missing(ctx, c.client)
	items := itemsOf(operand.Name, entries, revisions, missing)
	if err != nil {
		for _, it := range items {
			it.unheard = err
		}
		return kube.Blind(key, err), items
	}
	message := fmt.Sprintf("The current revision is %d, and the target revision %d.", revisions.Current, revisions.Target)
	return report.Result{Key: key, Status: report.OK, Message: message}, items
}

// closedSecrets asks before any is read, since a stream of refused requests
// for signing keys looks like an attack in an audit log.
func (c *Check) closedSecrets(ctx context.Context, items []*item) map[object.Ref]bool {
	var secrets []object.Ref
	var questions []review.Question
	for _, it := range items {
		if it.ref.Kind == object.Secret {
			secrets = append(secrets, it.ref)
			questions = append(questions, review.Question{Method: report.MethodCredential, Request: it.ref.Request()})
		}
	}
	closed := map[object.Ref]bool{}
	for i, answer := range review.NewPass(c.client).AskOnce(ctx, questions) {
		closed[secrets[i]] = answer.Err == nil && !answer.Allowed
	}
	return closed
}

// examine sets the item's result. The operator's word counts only where the
// object cannot be read, since it lags.
func (c *Check) examine(ctx context.Context, it *item, closed bool) {
	if !closed {
		values, err := object.Read(ctx, c.client, it.ref)
		it.result = object.Judge(it.key, it.ref, it.holds.keys(), values, err)
		it.certificates = values[it.holds.certificateKey()]
		closed = apierrors.IsForbidden(err)
	}
	switch {
	case closed && it.reported:
		it.result = object.Missing(it.key, it.ref)
		it.result.Message += " ClusterOperator " + it.key.Component + " is degraded for lack of it."
	case closed && it.unheard != nil:
		it.result = kube.Blind(it.key, it.unheard)
	case closed && it.ref.Kind == object.Secret:
		it.result = report.Result{
			Key: it.key, Status: report.Skipped, Reason: report.ReasonNotVisible,
			Message: "The exporter may not read " + it.ref.String() + ", and no operator reports it missing.",
		}
	}
	if it.result.Status.IsFault() {
		it.result.Impact, it.result.Fix = it.impact, it.restoration()
		if it.role != "" {
			it.result.Message += " It is the copy for the " + it.role + "."
		}
	}
}

func (it *item) restoration() string {
	describe := shell.Command("oc", "describe", "clusteroperator", it.key.Component)
	if it.role == "" {
		return "Its operator should make it again, or else restore it from a backup. See what stops the operator:\n" + describe
	}
	return "Restore it from a backup. Or make sure of the object that it was copied from, and start a new revision by setting " +
		"spec.forceRedeploymentReason in the operator's settings. See where the roll-out stands:\n" + describe
}
