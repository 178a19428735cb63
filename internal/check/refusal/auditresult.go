package refusal

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// judgeLog says whether the audit log can be read, and has had an event recently.
func judgeLog(failure error, quiet, quietAfter time.Duration) report.Result {
	result := report.Result{
		Key: ownKey("audit log"), Status: report.Unknown, Impact: "Refusals that only the audit log shows go unreported.",
	}
	switch {
	case failure != nil:
		result.Reason, result.Message = report.ReasonUnreadable, fmt.Sprintf("The audit log cannot be read: %v.", failure)
		result.Fix = report.Advise("Check that --audit.log names the API server's --audit-log-path, " +
			"and that the exporter may read it. If a pipe has closed, restart the programs at both of its ends.")
	case quiet > quietAfter:
		result.Reason, result.Faults = report.ReasonEmpty, report.Faults(report.APIUnavailable{})
		result.Message = fmt.Sprintf("The audit log has held no event for over %s, "+
			"though a live cluster is never that quiet.", model.Duration(quietAfter))
		result.Fix = report.Advise("Check that the API server still writes it, as JSON with one event to a line, " +
			"and that its audit policy logs the control plane's requests.")
	default:
		result.Status, result.Message = report.OK, "The audit log is being followed."
	}
	return result
}

// notAdmitted returns a result for each component that admission keeps refusing. No review can confirm that.
func notAdmitted(platform *needs.Platform, entries []entry) []report.Result {
	var results []report.Result
	for _, own := range report.GroupBy(entries, func(e entry) string { return e.user }) {
		component, isPlatform := platform.ComponentOf(own[0].user)
		if !isPlatform {
			continue
		}
		who := rbac.Subject{User: own[0].user}
		byDefault := "an admission plugin"
		if who.NodeName() != "" {
			byDefault += ", probably NodeRestriction"
		}
		requests := report.List(own, func(e entry) string {
			return fmt.Sprintf("%s (%s; %s)", e.covering.ForNode("<node>"), cmp.Or(e.refusedBy, byDefault), e.occurrences())
		})
		results = append(results, report.Result{
			Key: keyOf(component.Name, "admission"), Status: report.Warning, Reason: report.ReasonNotAdmitted,
			Message: fmt.Sprintf("The authorizer allows %s these requests, and a later step refuses them: %s.",
				who.OnNode(report.Join(own[0].nodes)), requests),
			Impact: "What it tries to create or change stays as it is.",
			Fix: report.Advise("No role or binding will end this. " +
				"Read the reason in the component's log, or under responseStatus in the audit log. " +
				"Then change what the component sends, or the policy that refuses it."),
		})
	}
	return results
}

// staleTokens reports the pods that send a replaced token. It names tenants' pods too,
// since the API server's metric counts them.
func staleTokens(platform *needs.Platform, entries []entry) []report.Result {
	var results []report.Result
	var others []string
	for _, own := range report.GroupBy(entries, func(e entry) string { return e.user }) {
		namespace, account, _ := rbac.Subject{User: own[0].user}.ServiceAccount()
		pods := report.List(own, func(e entry) string { return namespace + "/" + cmp.Or(e.pod, "a pod of account "+account) })
		component, isPlatform := platform.ComponentOf(own[0].user)
		if !isPlatform {
			others = append(others, pods)
			continue
		}
		results = append(results, report.Result{
			Key: keyOf(component.Name, "token"), Status: report.Warning, Reason: report.ReasonStaleToken,
			Message: "It still sends a token that the kubelet has since replaced, in " + pods + ".",
			Impact:  "It gets 401 when that token expires: a year after the pod's start, or 90 days on EKS.",
			Fix: report.Advise("Upgrade it to a client that reads its token file again. " +
				"Until then, restart its pods before the token expires."),
		})
	}
	if len(others) > 0 {
		results = append(results, skipped("stale tokens of other pods", report.ReasonStaleToken,
			"These are not watched, and still send a token that the kubelet has since replaced: %s.",
			strings.Join(others, ", ")))
	}
	return results
}
