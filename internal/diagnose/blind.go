package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// foldBlindness reports the exporter's own failed requests once. Results about
// other components stay, as consequences, so that nothing heals by vanishing.
func foldBlindness(found []report.Result) []report.Result {
	exporter := report.ExporterKey()
	var blind []report.Result
	results := make([]report.Result, 0, len(found)+1)
	for _, result := range found {
		if result.Blind {
			blind = append(blind, result)
			if result.Component == exporter.Component {
				continue
			}
			result.Suspects = append(slices.Clone(result.Suspects), exporter)
		}
		results = append(results, result)
	}
	if len(blind) == 0 {
		return results
	}

	first := slices.MinFunc(blind, func(a, b report.Result) int {
		return cmp.Or(cmp.Compare(precedence(a.Reason), precedence(b.Reason)), a.Compare(b.Key))
	})
	var fixes []string
	for _, result := range blind {
		if result.Reason == first.Reason {
			fixes = append(fixes, result.Fix)
		}
	}
	slices.Sort(fixes)
	return append(results, report.Result{
		Key:     exporter,
		Status:  report.Unknown,
		Reason:  first.Reason,
		Message: "The exporter's own request failed: " + first.Message,
		Impact:  "What it cannot ask about is unknown, and a fault there goes unreported.",
		Fix:     strings.Join(slices.Compact(fixes), "\n"),
	})
}

// precedence orders failures by how early in a request they strike, since the
// earliest must be fixed first.
func precedence(reason report.Reason) int {
	order := []report.Reason{
		report.ReasonUnreachable, report.ReasonTimeout,
		report.ReasonUnknownAuthority, report.ReasonNameMismatch, report.ReasonExpired,
		report.ReasonUnauthenticated, report.ReasonThrottled, report.ReasonNotReady, report.ReasonDenied,
	}
	if i := slices.Index(order, reason); i >= 0 {
		return i
	}
	return len(order)
}
