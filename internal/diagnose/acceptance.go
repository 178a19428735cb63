package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Unneeded has a skipped result for each acceptance that has lapsed, is about
// nothing among results, or hides more than it was probably written for.
func Unneeded(accept []config.Acceptance, results []report.Result, now time.Time) []report.Result {
	var remarks []report.Result
	for _, a := range accept {
		remark := func(reason report.Reason, format string, args ...any) {
			remarks = append(remarks, report.Result{
				Key:    report.Key{Check: report.CheckConfig, Component: "accept", Target: a.String()},
				Status: report.Skipped, Reason: reason, Message: fmt.Sprintf("%s: ", a.Origin) + fmt.Sprintf(format, args...),
			})
		}
		switch {
		case a.Node != "": // It is for another process.
		case a.HasLapsed(now):
			remark(report.ReasonExpired, "it lapsed after %s, and accepts nothing now.", a.Until.Format(time.DateOnly))
		case !slices.ContainsFunc(results, func(r report.Result) bool { return a.Names(r.Key) }):
			remark(report.ReasonMissing, "it matches no result here.%s", nearestKey(a, results))
		case strings.Contains(a.Target, "Role ") || strings.Contains(a.Target, "RoleBinding ") || a.Target == StockPolicyKey().Target || a.Target == "grants":
			remark(report.ReasonDenied, "it accepts every denial with this cause, later ones too. "+
				"To accept only the present ones, remove it and use the line that check -v prints.")
		case a.Reason == "" && len(a.Targets) == 0 && slices.ContainsFunc(results, func(r report.Result) bool {
			return (r.Reason == report.ReasonExpiring || r.Reason == report.ReasonExpired) && a.Names(r.Key)
		}):
			remark(report.ReasonExpiring, "it has no reason, so it hides expired as well as expiring. Add reason: expiring to hear when it ends.")
		}
	}
	return remarks
}

func nearestKey(a config.Acceptance, results []report.Result) string {
	var checks, components, targets []string
	for _, r := range results {
		checks, components, targets = append(checks, r.Check), append(components, r.Component), append(targets, r.Target)
	}
	slip := func(text string, known []string) string {
		if slices.Contains(known, text) {
			return ""
		}
		return config.Nearest(text, known)
	}
	if meant := cmp.Or(slip(a.Check, checks), slip(a.Component, components), slip(a.Target, targets)); meant != "" {
		return fmt.Sprintf(" Did you mean %q?", meant)
	}
	return ""
}
