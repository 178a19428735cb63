package diagnose

import (
	"cmp"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// foldOwnFailures merges the exporter's own failed requests into one result. Results about other
// components stay as its consequences, so that their alerts do not resolve.
func foldOwnFailures(found []report.Result) []report.Result {
	exporter := report.ExporterKey()
	var failed []report.Result
	results := found[:0]
	for _, result := range found {
		if result.IsRequestFailure() {
			failed = append(failed, result)
			if result.Component == exporter.Component {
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
		Impact:  "Whatever the exporter cannot check is unknown, and a fault there goes unreported.",
	}
	for _, result := range failed {
		if result.Reason != own.Reason {
			continue
		}
		own.Fix = own.Fix.And(result.Fix)
		// Prefer a failure that names the missing permission.
		if faultOf[report.RequestFailed](result).Lacks.User != "" {
			own.Message, own.Faults = "The exporter's own request failed: "+result.Message, result.Faults
		}
	}
	slices.Sort(own.Fix.Advice)
	for _, result := range failed {
		if failure := faultOf[report.RequestFailed](result); failure.Authorizer != "" {
			results = append(results, kube.AuthorizerDown(failure.Authorizer))
			if result.Reason == own.Reason {
				own.Faults = result.Faults
			}
			break
		}
	}
	return append(results, own)
}

// grantToCaller adds a command to the exporter's own failure, if the permission that its user lacks is known.
func (d *diagnosis) grantToCaller() {
	own := d.byKey[report.ExporterKey()]
	if own == nil {
		return
	}
	if lacks := faultOf[report.RequestFailed](*own).Lacks; lacks.User != "" {
		denied := report.Denied{Who: report.Subject{User: lacks.User}, Request: lacks.Request, Nodes: []string{""}}
		denials := []*Denial{{Result: own, Denied: denied}}
		p := granting(denials, grantsFor(denials))
		if v := d.gate(p, denials, nil); v.withheld == "" {
			own.Fix.Commands = p.fix(v).Commands
		}
	}
}

// precedence orders failures by how early in a request they occur, since the
// earliest must be fixed first.
func precedence(reason report.Reason) uint {
	return uint(slices.Index([]report.Reason{
		report.ReasonExecPlugin, report.ReasonUnreachable, report.ReasonTimeout,
		report.ReasonUnknownAuthority, report.ReasonNameMismatch, report.ReasonExpired,
		report.ReasonUnauthenticated, report.ReasonThrottled, report.ReasonNotReady, report.ReasonDenied,
	}, reason))
}

// addNoResponse adds one result for an API server that several components get no response from. The result
// belongs to the exporter, since none of the components is the cause.
func addNoResponse(results []report.Result) []report.Result {
	isCutOff := slices.ContainsFunc(results, func(r report.Result) bool {
		return r.Key == report.ExporterKey() && r.Status.IsProblem()
	})
	var unanswered []report.Result
	for _, result := range results {
		if _, ok := report.FaultOf[report.NoResponse](result); ok && !isCutOff {
			unanswered = append(unanswered, result)
		}
	}
	keyOf := func(r report.Result) report.Key { return noResponseKey(faultOf[report.NoResponse](r)) }
	for _, same := range report.GroupBy(unanswered, keyOf) {
		// If other servers respond and only one kubeconfig names this one, that kubeconfig may be wrong.
		if first := same[0]; len(same) > 1 || faultOf[report.NoResponse](first).Everywhere {
			results = append(results, report.Result{
				Key: keyOf(first), Status: report.Unknown, Reason: first.Reason, Message: first.Message, Fix: first.Fix,
				Impact: "Whether the credentials of this host work is unknown, and its components may be cut off too.",
			})
		}
	}
	return results
}

func noResponseKey(f report.NoResponse) report.Key {
	key := report.ExporterKey()
	if key.Target += " from this host"; !f.Everywhere {
		key.Target = "API server " + f.Server
	}
	return key
}
