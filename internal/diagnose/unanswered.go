package diagnose

import (
	"cmp"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// foldOwnFailures reports the exporter's own failed requests once. Results about
// other components stay, as consequences, so that nothing heals by vanishing.
func foldOwnFailures(found []report.Result) []report.Result {
	exporter := report.ExporterKey()
	var failed []report.Result
	results := found[:0]
	for _, result := range found {
		if result.IsRequestFailure() {
			if failed = append(failed, result); result.Component == exporter.Component {
				continue
			}
			result.Faults = report.Faults(report.APIUnavailable{})
		}
		results = append(results, result)
	}
	if len(failed) == 0 {
		return results
	}
	slices.SortStableFunc(failed, func(a, b report.Result) int {
		return cmp.Or(cmp.Compare(precedence(a.Reason), precedence(b.Reason)), a.Compare(b.Key))
	})
	own := report.Result{
		Key: exporter, Status: report.Unknown, Reason: failed[0].Reason, Faults: failed[0].Faults,
		Message: "The exporter's own request failed: " + failed[0].Message,
		Impact:  "What it cannot ask about is unknown, and a fault there goes unreported.",
	}
	for _, result := range failed {
		// One that knows the grant to add says most.
		if failure, _ := report.FaultOf[report.RequestFailed](result); result.Reason == own.Reason && failure.Lacks.User != "" {
			own.Message, own.Faults = "The exporter's own request failed: "+result.Message, result.Faults
		}
		if result.Reason == own.Reason {
			own.Fix = own.Fix.And(result.Fix)
		}
	}
	slices.Sort(own.Fix.Advice)
	for _, result := range failed {
		if failure, _ := report.FaultOf[report.RequestFailed](result); failure.Authorizer != "" {
			if results = append(results, kube.AuthorizerDown(failure.Authorizer)); result.Reason == own.Reason {
				own.Faults = result.Faults
			}
			break
		}
	}
	return append(results, own)
}

// grantToCaller adds a command to the exporter's own failure, if it knows what its caller lacks.
func (d *diagnosis) grantToCaller() {
	own := d.byKey[report.ExporterKey()]
	if own == nil {
		return
	}
	if failure, _ := report.FaultOf[report.RequestFailed](*own); failure.Lacks.User != "" {
		denied := report.Denied{Who: report.Subject{User: failure.Lacks.User}, Request: failure.Lacks.Request, Nodes: []string{""}}
		denials := []*Denial{{Result: own, Denied: denied}}
		p := granting(denials, grantsFor(denials))
		if v := d.gate(p, denials, nil); v.withheld == "" {
			own.Fix.Commands = p.fix(v).Commands
		}
	}
}

// precedence orders failures by how early in a request they strike, since the
// earliest must be fixed first.
func precedence(reason report.Reason) uint {
	return uint(slices.Index([]report.Reason{
		report.ReasonExecPlugin, report.ReasonUnreachable, report.ReasonTimeout,
		report.ReasonUnknownAuthority, report.ReasonNameMismatch, report.ReasonExpired,
		report.ReasonUnauthenticated, report.ReasonThrottled, report.ReasonNotReady, report.ReasonDenied,
	}, reason))
}

// foldSilence adds a result for an API server that answers none of several
// components. It is the exporter's, since no one of them is to blame.
func foldSilence(results []report.Result) []report.Result {
	isCutOff := slices.ContainsFunc(results, func(r report.Result) bool { return r.Key == report.ExporterKey() && r.Status.IsProblem() })
	var unanswered []report.Result
	for _, result := range results {
		if _, ok := report.FaultOf[report.NoResponse](result); ok && !isCutOff {
			unanswered = append(unanswered, result)
		}
	}
	faultOf := func(r report.Result) report.NoResponse { f, _ := report.FaultOf[report.NoResponse](r); return f }
	for _, same := range report.GroupBy(unanswered, func(r report.Result) report.Key { return silenceKey(faultOf(r)) }) {
		// While other servers answer, one that only one kubeconfig names may be that file's mistake.
		if first := same[0]; len(same) > 1 || faultOf(first).Everywhere {
			results = append(results, report.Result{
				Key: silenceKey(faultOf(first)), Status: report.Unknown, Reason: first.Reason, Message: first.Message, Fix: first.Fix,
				Impact: "Whether the credentials of this host work is unknown, and its components may be cut off too.",
			})
		}
	}
	return results
}

func silenceKey(f report.NoResponse) report.Key {
	key := report.ExporterKey()
	if key.Target += " from this host"; !f.Everywhere {
		key.Target = "API server " + f.Server
	}
	return key
}
