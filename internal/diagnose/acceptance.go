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

// UnneededAcceptances returns a skipped result for each acceptance that has lapsed, matches none of results, or hides
// more than it was probably written for.
func UnneededAcceptances(accept []config.Acceptance, results []report.Result, now time.Time) []report.Result {
	var remarks []report.Result
	for _, a := range accept {
		remark := func(reason report.Reason, message string) {
			remarks = append(remarks, report.Result{
				Key:    report.Key{Check: report.CheckConfig, Component: "accept", Target: a.String()},
				Status: report.Skipped, Reason: reason, Message: fmt.Sprintf("%s: this entry %s", a.Origin, message),
			})
		}
		namesCause := strings.Contains(a.Target, "Role ") || strings.Contains(a.Target, "RoleBinding ") ||
			a.Target == StockPolicyKey().Target || a.Target == "grants"
		hidesExpiry := func(r report.Result) bool {
			return (r.Reason == report.ReasonExpiring || r.Reason == report.ReasonExpired) && a.Names(r.Key)
		}
		switch {
		case a.Node != "": // It is for another process.
		case a.HasLapsed(now):
			remark(report.ReasonExpired, "lapsed after "+a.Until.Format(time.DateOnly)+", and accepts nothing now.")
		case !slices.ContainsFunc(results, func(r report.Result) bool { return a.Names(r.Key) }):
			remark(report.ReasonMissing, "matches no result here."+suggestKey(a, results))
		case namesCause:
			remark(report.ReasonDenied, "accepts every denial with this cause, later ones too. "+
				"To accept only the present ones, replace the entry with the line that check -v prints.")
		case a.Reason == "" && len(a.Targets) == 0 && slices.ContainsFunc(results, hidesExpiry):
			remark(report.ReasonExpiring, "has no reason, so it hides expired as well as expiring. "+
				"Add reason: expiring to have the expiry itself reported.")
		}
	}
	return remarks
}

// suggestKey returns a sentence that corrects a likely typo in a, or "".
func suggestKey(a config.Acceptance, results []report.Result) string {
	var checks, components, targets []string
	for _, r := range results {
		checks = append(checks, r.Check)
		components = append(components, r.Component)
		targets = append(targets, r.Target)
	}
	correct := func(text string, known []string) string {
		if slices.Contains(known, text) {
			return ""
		}
		return config.Nearest(text, known)
	}
	meant := cmp.Or(correct(a.Check, checks), correct(a.Component, components), correct(a.Target, targets))
	if meant != "" {
		return fmt.Sprintf(" Did you mean %q?", meant)
	}
	return ""
}

// accept marks result as accepted, if it is a problem that the configuration accepts.
func (d *diagnosis) accept(result *report.Result) {
	if i := d.acceptance(*result); i >= 0 && result.Status.IsProblem() {
		if len(d.Accept[i].Targets) > 0 {
			d.acceptedAlone[result] = *result
		}
		result.Status = report.Accepted
		if why := d.Accept[i].Why; why != "" {
			result.Message += " Accepted: " + why
		}
	}
}

// acceptance returns the index of the first entry of d.Accept that matches result, or -1.
func (d *diagnosis) acceptance(result report.Result) int {
	return slices.IndexFunc(d.Accept, func(a config.Acceptance) bool { return a.Matches(result, d.Now) })
}
