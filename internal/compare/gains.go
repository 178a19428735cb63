package compare

import (
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxGains bounds each kind of gain that is listed.
const maxGains = 2000

// gains judges what subjects are newly granted. The zero value has none.
type gains struct {
	open, escalating, plain []report.Result
	isCut                   bool
}

// add takes a gain, and the manifest that gives it, or nil.
func (g *gains) add(gain rbac.Change, object *manifest.Object) {
	who, namespace, gained := gain.Who, gain.Binding.Namespace, "Gained"
	var source string
	var at report.Position
	if object != nil {
		source, at = fmt.Sprintf("%s: %s", object.At, object), object.At
		gained += " through " + source
	}
	add := func(list *[]report.Result, request report.Request, result report.Result) {
		result.Key = report.Key{Check: report.CheckGrant, Component: who.String(), Target: request.String()}
		if result.At = at; len(*list) < maxGains {
			*list = append(*list, result)
		} else {
			g.isCut = true
		}
	}
	for _, rule := range gain.Rules {
		if request, way := rbac.UnsafeForEveryone(rule, namespace); way != "" && who.IsEveryone() {
			add(&g.open, request, report.Result{
				Status: report.Failing, Reason: report.ReasonAllowed, Message: gained + ".", Faults: report.Faults(report.Exposed{Group: who.String(), Source: source}),
				Impact: fmt.Sprintf("Everyone in %s could %s.", who, way), Fix: report.Advise("Bind that role to just those who need it."),
			})
		}
		escalates := rbac.Escalates(rule)
		for request := range rbac.Requests(rule, namespace) {
			if len(g.plain) == maxGains && (!escalates || len(g.escalating) == maxGains) {
				g.isCut = true
				break
			}
			if way := rbac.Escalation(request); way != "" {
				add(&g.escalating, request, report.Result{Status: report.OK, Message: gained + ", which lets its holder " + way + ".", Faults: report.Faults(report.Gained{Escalation: way})})
			} else {
				add(&g.plain, request, report.Result{Status: report.OK, Message: gained + ".", Faults: report.Faults(report.Gained{})})
			}
		}
	}
}

// results returns a result for each gain, up to a limit.
func (g *gains) results() []report.Result {
	results := slices.Concat(g.open, g.escalating, g.plain)
	if g.isCut {
		results = append(results, report.Result{
			Key: report.Key{Check: report.CheckGrant, Component: report.NoComponent, Target: "further gains"}, Status: report.Skipped, Reason: report.ReasonTooLarge,
			Message: fmt.Sprintf("Only %d gains that let their holder escalate are listed, and as many others. Losses are all judged.", maxGains),
		})
	}
	return results
}
