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

// gains collects results about newly granted requests. The zero value is empty.
type gains struct {
	// exposed are the gains that are unsafe and go to everyone.
	exposed, escalating, plain []report.Result
	isTruncated                bool
}

// add records a gain. object is the manifest that grants it, or nil.
func (g *gains) add(gain rbac.Change, object *manifest.Object) {
	who, namespace, gained := gain.Who, gain.Binding.Namespace, "Gained"
	var source string
	var at report.Position
	if object != nil {
		source, at = fmt.Sprintf("%s: %s", object.At, object), object.At
		gained += " through " + source
	}
	add := func(list *[]report.Result, request report.Request, result report.Result) {
		result.Key, result.At = keyOf(report.CheckGrant, who.String(), request.String()), at
		if len(*list) < maxGains {
			*list = append(*list, result)
		} else {
			g.isTruncated = true
		}
	}
	for _, rule := range gain.Rules {
		if request, escalation := rbac.UnsafeForEveryone(rule, namespace); escalation != "" && who.IsEveryone() {
			add(&g.exposed, request, report.Result{
				Status: report.Failing, Reason: report.ReasonAllowed, Message: gained + ".",
				Faults: report.Faults(report.Exposed{Group: who.String(), Source: source}),
				Impact: fmt.Sprintf("Everyone in %s could %s.", who, escalation),
				Fix:    report.Advise("Bind that role to just those who need it."),
			})
		}
		escalates := rbac.Escalates(rule)
		for request := range rbac.Requests(rule, namespace) {
			if len(g.plain) == maxGains && (!escalates || len(g.escalating) == maxGains) {
				g.isTruncated = true
				break
			}
			escalation := rbac.Escalation(request)
			list, message := &g.plain, gained+"."
			if escalation != "" {
				list, message = &g.escalating, gained+", which lets its holder "+escalation+"."
			}
			faults := report.Faults(report.Gained{Escalation: escalation})
			add(list, request, report.Result{Status: report.OK, Message: message, Faults: faults})
		}
	}
}

// results returns a result for each gain, up to a limit.
func (g *gains) results() []report.Result {
	results := slices.Concat(g.exposed, g.escalating, g.plain)
	if g.isTruncated {
		results = append(results, report.Result{
			Key:    keyOf(report.CheckGrant, report.NoComponent, "further gains"),
			Status: report.Skipped, Reason: report.ReasonTooLarge,
			Message: fmt.Sprintf("Only %d gains that let their holder escalate are listed, and as many others. "+
				"All losses are still checked.", maxGains),
		})
	}
	return results
}
