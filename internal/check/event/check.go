// Package event follows the Warning events of system namespaces to faults that
// no profile foresees. An event is only a lead: it tells of the past, and
// anyone in its namespace may have written it.
package event

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	concurrency = 8
	// maxCauses bounds the causes that are followed up in one run.
	maxCauses = 32
)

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
func (*Check) Name() string { return report.CheckEvent }

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	var reasons []string
	if !slices.Contains(p.Disabled, podsComponent) {
		reasons = append(reasons, failedMount)
	}
	if !slices.Contains(p.Disabled, networkComponent) {
		reasons = append(reasons, failedSandbox)
	}
	if len(reasons) == 0 {
		return report.Findings{}
	}
	namespaces := systemNamespaces(p)

	results := make([]report.Result, len(namespaces))
	leads := make([][]lead, len(namespaces))
	parallel.For(concurrency, len(namespaces), func(i int) { leads[i], results[i] = c.leadsIn(ctx, namespaces[i], reasons) })

	return report.Findings{Results: append(results, c.follow(ctx, p, slices.Concat(leads...))...)}
}

// follow returns a result for each cause that still holds.
func (c *Check) follow(ctx context.Context, p *plan.Plan, leads []lead) []report.Result {
	slices.SortStableFunc(leads, func(a, b lead) int { return b.seen.Compare(a.seen) })
	causes := map[report.Key][]lead{}
	for _, l := range leads {
		causes[l.key] = append(causes[l.key], l)
	}
	// By key, so that the same ones are followed each time.
	keys := slices.SortedFunc(maps.Keys(causes), report.Key.Compare)
	var results []report.Result
	if len(keys) > maxCauses {
		results = append(results, report.Result{
			Key:    report.Key{Check: report.CheckEvent, Component: podsComponent, Target: "further causes"},
			Status: report.Skipped, Reason: report.ReasonTooLarge,
			Message: fmt.Sprintf("Events name %d causes, and only %d were followed up.", len(keys), maxCauses),
		})
		keys = keys[:maxCauses]
	}

	found := make([][]report.Result, len(keys))
	parallel.For(concurrency, len(keys), func(i int) {
		stuck, err := c.stillStuck(ctx, causes[keys[i]])
		switch {
		case len(stuck) > 0 && keys[i].Component == networkComponent:
			found[i] = c.confirmRefusal(ctx, p, stuck)
		case len(stuck) > 0:
			found[i] = c.confirmMount(ctx, stuck)
		case err != nil:
			found[i] = []report.Result{kube.RequestFailed(keys[i], err)}
		}
	})
	return append(results, slices.Concat(found...)...)
}

func systemNamespaces(p *plan.Plan) []string {
	namespaces := []string{metav1.NamespaceSystem}
	for _, component := range p.Components {
		if component.Identity == nil {
			continue
		}
		if namespace, _, ok := (rbac.Subject{User: component.Identity.User}).ServiceAccount(); ok {
			namespaces = append(namespaces, namespace)
		}
	}
	for _, operand := range p.OpenShift {
		namespaces = append(namespaces, operand.Namespace(), operand.OperatorNamespace())
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}
