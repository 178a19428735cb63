// Package openshift checks the signers, certificates and CA bundles that
// OpenShift's operators keep in the API for the control plane.
// It may import the layers from facts down, and no other check.
package openshift

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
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
	var results []report.Result
	var items []*item
	for _, operand := range p.OpenShift {
		result, needed := c.readOperator(ctx, operand)
		results, items = append(results, result), append(items, needed...)
	}

	forbidden := c.forbiddenSecrets(ctx, items)
	parallel.For(concurrency, len(items), func(i int) { c.examine(ctx, items[i], forbidden[items[i].ref]) })

	findings := judge(items, p.At(c.now()))
	findings.Results = append(findings.Results, results...)
	return findings
}

// readOperator returns the result about an operand's operator, and the objects that the operand needs.
func (c *Check) readOperator(ctx context.Context, operand profile.Operand) (report.Result, []*item) {
	key := report.Key{Check: report.CheckOpenShift, Component: operand.Name, Target: "operator"}
	revisions, err := readRevisions(ctx, c.client, operand)
	if err != nil {
		return kube.RequestFailed(key, err), nil
	}
	if revisions.current == 0 {
		const why = "No node runs it: the control plane is hosted elsewhere, or is still being installed."
		return report.Result{Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible, Message: why}, nil
	}
	missing, err := readMissing(ctx, c.client, operand)
	items := itemsOf(operand, revisions, missing)
	if err != nil {
		for _, it := range items {
			it.operatorErr = err
		}
		return kube.RequestFailed(key, err), items
	}
	message := fmt.Sprintf("The current revision is %d, and the target revision %d.", revisions.current, revisions.target)
	return report.Result{Key: key, Status: report.OK, Message: message}, items
}

// forbiddenSecrets returns the Secrets that the exporter may not read. It asks first,
// since a stream of refused requests for signing keys looks like an attack in an audit log.
func (c *Check) forbiddenSecrets(ctx context.Context, items []*item) map[kube.Ref]bool {
	var secrets []kube.Ref
	var questions []access.Question
	for _, it := range items {
		if it.ref.Kind == kube.Secret {
			secrets = append(secrets, it.ref)
			questions = append(questions, access.Question{Method: report.MethodCredential, Request: it.ref.Request()})
		}
	}
	forbidden := map[kube.Ref]bool{}
	for i, answer := range access.NewPass(c.client).AskOnce(ctx, questions) {
		forbidden[secrets[i]] = answer.Err == nil && !answer.Allowed
	}
	return forbidden
}

// examine sets the item's result. The operator's condition lags behind, so it
// counts only where the object cannot be read.
func (c *Check) examine(ctx context.Context, it *item, forbidden bool) {
	if !forbidden {
		values, err := c.client.Values(ctx, it.ref)
		it.result = it.ref.Judge(it.key, it.Holds.Keys(), values, err)
		it.certificates = values[it.Holds.CertificateKey()]
		forbidden = apierrors.IsForbidden(err)
	}
	switch {
	case forbidden && it.reportedMissing:
		it.result = it.ref.Missing(it.key)
		it.result.Message += " ClusterOperator " + it.key.Component + " is degraded for lack of it."
	case forbidden && it.operatorErr != nil:
		it.result = kube.RequestFailed(it.key, it.operatorErr)
	case forbidden && it.ref.Kind == kube.Secret:
		it.result = report.Result{
			Key: it.key, Status: report.Skipped, Reason: report.ReasonNotVisible,
			Message: "The exporter may not read " + it.ref.String() + ", and no operator reports it missing.",
		}
	}
	if it.result.Status.IsFault() {
		it.result.Impact, it.result.Fix = it.Impact, it.restoreFix()
		it.result.Faults = report.Faults(report.Unusable{Source: it.ref.Target(), CopyOf: it.CopyOf})
		if it.role != "" {
			it.result.Message += " It is the copy for the " + it.role + "."
		}
	}
}

// restoreFix says how to get a missing or damaged object back.
func (it *item) restoreFix() report.Fix {
	describe := report.NewCommand("oc", "describe", "clusteroperator", it.key.Component)
	if it.role == "" {
		return report.Advise("Its operator should create it again, or else restore it from a backup. "+
			"See what stops the operator:", describe)
	}
	return report.Advise("Restore it from a backup. Or check the object that it was copied from, "+
		"and start a new revision by setting spec.forceRedeploymentReason in the operator's settings. "+
		"See the state of the roll-out:", describe)
}
