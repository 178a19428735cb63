// Package event finds system pods that cannot mount a volume or get a network, from their Warning events.
// An event may be out of date, and anyone in its namespace may have written it, so each is verified.
// It may import the layers from facts down, and no other check.
package event

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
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
	views  cluster.Source
	now    func() time.Time
}

// New returns the check.
func New(client *kube.Client, views cluster.Source, now func() time.Time) *Check {
	return &Check{client: client, views: views, now: now}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckEvent }

func keyOf(component, target string) report.Key {
	return report.Key{Check: report.CheckEvent, Component: component, Target: target}
}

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
	warnings := make([][]warning, len(namespaces))
	parallel.For(concurrency, len(namespaces), func(i int) {
		warnings[i], results[i] = c.warningsIn(ctx, namespaces[i], reasons)
	})

	return report.Findings{Results: append(results, c.follow(ctx, p, slices.Concat(warnings...))...)}
}

// follow returns a result for each cause that still holds.
func (c *Check) follow(ctx context.Context, p *plan.Plan, warnings []warning) []report.Result {
	slices.SortStableFunc(warnings, func(a, b warning) int { return b.seen.Compare(a.seen) })
	causes := map[report.Key][]warning{}
	for _, w := range warnings {
		causes[w.key] = append(causes[w.key], w)
	}
	// Sorting by key means that each run follows up the same causes.
	keys := slices.SortedFunc(maps.Keys(causes), report.Key.Compare)
	var results []report.Result
	if len(keys) > maxCauses {
		results = append(results, report.Result{
			Key: keyOf(podsComponent, "further causes"), Status: report.Skipped, Reason: report.ReasonTooLarge,
			Message: fmt.Sprintf("Events name %d causes, and only %d were followed up.", len(keys), maxCauses),
		})
		keys = keys[:maxCauses]
	}

	found := make([][]report.Result, len(keys))
	parallel.For(concurrency, len(keys), func(i int) {
		stuck, err := c.stillStuck(ctx, causes[keys[i]])
		switch {
		case len(stuck) > 0 && stuck[0].loggedError.Reason != "":
			found[i] = []report.Result{failedLogin(stuck)}
		case len(stuck) > 0 && keys[i].Component == networkComponent:
			found[i] = confirmRefusal(needs.PlatformOf(p, c.views.View(ctx)), access.NewPass(c.client).Asker(ctx), stuck)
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
		// Only trusted namespaces count, since whoever may write to a namespace may write its events.
		if namespace, _, ok := component.Identity.Who().ServiceAccount(); ok && p.Watch.Trusts(namespace) {
			namespaces = append(namespaces, namespace)
		}
	}
	for _, operand := range p.OpenShift {
		namespaces = append(namespaces, operand.Namespace(), operand.OperatorNamespace())
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}
