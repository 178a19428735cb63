// Package openshift checks the signers, certificates and CA bundles that
// OpenShift's operators keep in the API for the control plane.
package openshift

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/workqueue"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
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
		result, needed := c.survey(ctx, operand)
		results, items = append(results, result), append(items, needed...)
	}

	closed := c.closedSecrets(ctx, items)
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), concurrency, len(items), func(i int) { c.examine(ctx, items[i], closed[items[i].ref]) })

	findings := judge(items, p.At(c.now()))
	findings.Results = append(findings.Results, results...)
	return findings
}

// survey asks an operand's operator what there is to examine.
func (c *Check) survey(ctx context.Context, operand profile.Operand) (report.Result, []*item) {
	key := report.Key{Check: report.CheckOpenShift, Component: operand.Name, Target: "operator"}
	revisions, err := readRevisions(ctx, c.client, operand)
	if err != nil {
		return kube.Blind(key, err), nil
	}
	if revisions.Current == 0 {
		const why = "No node runs it: the control plane is hosted elsewhere, or is still being installed."
		return report.Result{Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible, Message: why}, nil
	}
	missing, err := readMissing(ctx, c.client, operand)
	items := itemsOf(operand, revisions, missing)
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
func (c *Check) closedSecrets(ctx context.Context, items []*item) map[kube.Ref]bool {
	var secrets []kube.Ref
	var questions []access.Question
	for _, it := range items {
		if it.ref.Kind == kube.Secret {
			secrets = append(secrets, it.ref)
			questions = append(questions, access.Question{Method: report.MethodCredential, Request: it.ref.Request()})
		}
	}
	closed := map[kube.Ref]bool{}
	for i, answer := range access.NewPass(c.client).AskOnce(ctx, questions) {
		closed[secrets[i]] = answer.Err == nil && !answer.Allowed
	}
	return closed
}

// examine sets the item's result. The operator's word counts only where the
// object cannot be read, since it lags.
func (c *Check) examine(ctx context.Context, it *item, closed bool) {
	if !closed {
		values, err := c.client.Values(ctx, it.ref)
		it.result = it.ref.Judge(it.key, it.Holds.Keys(), values, err)
		it.certificates = values[it.Holds.CertificateKey()]
		closed = apierrors.IsForbidden(err)
	}
	switch {
	case closed && it.reported:
		it.result = it.ref.Missing(it.key)
		it.result.Message += " ClusterOperator " + it.key.Component + " is degraded for lack of it."
	case closed && it.unheard != nil:
		it.result = kube.Blind(it.key, it.unheard)
	case closed && it.ref.Kind == kube.Secret:
		it.result = report.Result{
			Key: it.key, Status: report.Skipped, Reason: report.ReasonNotVisible,
			Message: "The exporter may not read " + it.ref.String() + ", and no operator reports it missing.",
		}
	}
	if it.result.Status.IsFault() {
		it.result.Impact, it.result.Fix = it.Impact, it.restoration()
		it.result.Faults = report.Faults(report.Unusable{Source: it.ref.Target(), CopyOf: it.CopyOf})
		if it.role != "" {
			it.result.Message += " It is the copy for the " + it.role + "."
		}
	}
}

func (it *item) restoration() report.Fix {
	describe := report.Words("oc", "describe", "clusteroperator", it.key.Component)
	if it.role == "" {
		return report.Advise("Its operator should make it again, or else restore it from a backup. See what stops the operator:", describe)
	}
	return report.Advise("Restore it from a backup. Or make sure of the object that it was copied from, and start a new revision by setting "+
		"spec.forceRedeploymentReason in the operator's settings. See where the roll-out stands:", describe)
}

const (
	operatorGroup = "operator.openshift.io"
	configGroup   = "config.openshift.io"
)

// Revisions are the two ends of a roll-out, and equal when there is none.
type Revisions struct {
	// Current is the oldest that a node runs. It is zero where none does: the
	// control plane is hosted elsewhere, or still being installed.
	Current int
	// Target is the one that every node is headed for.
	Target int
}

// readRevisions says how far an operand's roll-out is.
func readRevisions(ctx context.Context, client *kube.Client, o profile.Operand) (Revisions, error) {
	status, err := readStatus[struct {
		LatestAvailableRevision int
		NodeStatuses            []struct{ CurrentRevision, TargetRevision int }
	}](ctx, client, operatorGroup, o.Resource, "cluster")

	r := Revisions{Target: status.LatestAvailableRevision}
	for _, node := range status.NodeStatuses {
		// A node that has just joined is at zero.
		if node.CurrentRevision > 0 && (r.Current == 0 || node.CurrentRevision < r.Current) {
			r.Current = node.CurrentRevision
		}
		r.Target = max(r.Target, node.CurrentRevision, node.TargetRevision)
	}
	return r, err
}

// readStatus returns the zero status for an object that does not exist.
func readStatus[Status any](ctx context.Context, client *kube.Client, group, resource, name string) (Status, error) {
	request := client.Request(http.MethodGet, schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}, "").Name(name)
	decoded, err := kube.SendJSON[struct{ Status Status }](ctx, request, report.Request{Verb: "get", APIGroup: group, Resource: resource, Name: name})
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return decoded.Status, err
}

// maxMissing bounds what one condition can add to a report. The API server,
// which needs the most, has about 40 objects.
const maxMissing = 64

var (
	// As in "missing required resources: [configmaps: a,b-6, secrets: c-6]".
	installerList = regexp.MustCompile(`\b(secret|configmap)s: ([^\s\]]+)`)
	// As in `RevisionControllerDegraded: secret "c" not found`.
	revisionSource = regexp.MustCompile(`\b(secret|configmap)s? "([^"]+)" not found`)
)

// readMissing returns the objects that the operand's ClusterOperator is degraded
// for lack of. The message runs ahead of the status, which waits out what a
// roll-out causes in passing, so only a true condition counts.
func readMissing(ctx context.Context, client *kube.Client, o profile.Operand) ([]kube.Ref, error) {
	status, err := readStatus[struct {
		Conditions []struct{ Type, Status, Message string }
	}](ctx, client, configGroup, "clusteroperators", o.Name)
	for _, condition := range status.Conditions {
		if condition.Type == "Degraded" && condition.Status == string(metav1.ConditionTrue) {
			return missingIn(condition.Message, o.Namespace()), err
		}
	}
	return nil, err
}

// missingIn reads a message, which has a line for each controller. It takes
// nothing from it but valid names.
func missingIn(message, namespace string) []kube.Ref {
	var refs []kube.Ref
	for line := range strings.Lines(message) {
		var matches [][]string
		if _, list, ok := strings.Cut(line, "missing required resources: "); ok {
			matches = installerList.FindAllStringSubmatch(list, maxMissing)
		} else if strings.HasPrefix(line, "RevisionControllerDegraded: ") {
			matches = revisionSource.FindAllStringSubmatch(line, maxMissing)
		}
		for _, match := range matches {
			ref := kube.Ref{Kind: kube.ConfigMap, Namespace: namespace}
			if match[1] == "secret" {
				ref.Kind = kube.Secret
			}
			for ref.Name = range strings.SplitSeq(match[2], ",") {
				if len(refs) < maxMissing && len(validation.IsDNS1123Subdomain(ref.Name)) == 0 && !slices.Contains(refs, ref) {
					refs = append(refs, ref)
				}
			}
		}
	}
	return refs
}
