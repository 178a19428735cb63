package refusal

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var errEnded = errors.New("its input has ended")

func ownKey(target string) report.Key {
	return report.Key{Check: report.CheckRefusal, Component: report.ExporterKey().Component, Target: target}
}

func judgeLog(failure error, quiet, quietAfter time.Duration) []report.Result {
	result := report.Result{Key: ownKey("audit log"), Status: report.Unknown, Impact: "Refusals that only the audit log shows go unreported."}
	switch {
	case failure != nil:
		result.Reason, result.Message = report.ReasonUnreadable, fmt.Sprintf("The audit log cannot be read: %v.", failure)
		result.Fix = report.Advise("Check that --audit.log names the API server's --audit-log-path, and that the exporter may read it. If a pipe has ended, start both of its ends again.")
	case quiet > quietAfter:
		result.Reason, result.Message = report.ReasonEmpty, fmt.Sprintf("The audit log has held no event for over %s, though a live cluster is never that quiet.", model.Duration(quietAfter))
		result.Fix = report.Advise("Check that the API server still writes it, as JSON with one event to a line, and that its audit policy logs the control plane's requests.")
		result.Faults = report.Faults(report.APIUnavailable{})
	default:
		result.Status, result.Message = report.OK, "The audit log is being followed."
	}
	return []report.Result{result}
}

func leftOut(omitted, broken int) []report.Result {
	var results []report.Result
	if omitted > 0 {
		results = append(results, skipped("further refusals", report.ReasonTooLarge,
			"Since the last run, %s were only counted. The limit is %d kinds, and %d of one identity.",
			report.Count(omitted, "event"), maxRuns, maxShare))
	}
	if broken > 0 {
		results = append(results, skipped("audit events", report.ReasonMalformed,
			"Since the last run, %s could not be read, being broken or longer than %d MiB.",
			report.Count(broken, "event"), refusal.MaxLine>>20))
	}
	return results
}

func skipped(target string, reason report.Reason, format string, args ...any) report.Result {
	message := fmt.Sprintf(format, args...)
	return report.Result{Key: ownKey(target), Status: report.Skipped, Reason: reason, Message: message}
}

// notAdmitted has a result for each component that admission keeps refusing. No review can confirm that.
func notAdmitted(platform *needs.Platform, runs []run) []report.Result {
	var results []report.Result
	for _, own := range report.GroupBy(runs, func(r run) string { return r.user }) {
		component, isPlatform := platform.ComponentOf(own[0].user)
		if !isPlatform {
			continue
		}
		who := rbac.Subject{User: own[0].user}
		refuser := "an admission plugin"
		if who.NodeName() != "" {
			refuser = "an admission plugin, probably NodeRestriction"
		}
		results = append(results, report.Result{
			Key:    report.Key{Check: report.CheckRefusal, Component: component.Name, Target: "admission"},
			Status: report.Warning, Reason: report.ReasonNotAdmitted, Impact: "What it tries to create or change stays as it is.",
			Message: fmt.Sprintf("The authorizer allows %s these requests, and a later step refuses them: %s.", who.OnNode(report.Join(own[0].nodes)), report.List(own, func(r run) string {
				return fmt.Sprintf("%s (%s; %s)", r.widest.ForNode("<node>"), cmp.Or(r.refuser, refuser), r.tally())
			})),
			Fix: report.Advise("No role or binding will end this. Read the reason in the component's log, or under responseStatus in the audit log. Then change what it sends, or the policy that refuses it."),
		})
	}
	return results
}

// staleTokens names tenants' pods too, as the API server's metric counts them.
func staleTokens(platform *needs.Platform, runs []run) []report.Result {
	var results []report.Result
	var others []string
	for _, own := range report.GroupBy(runs, func(r run) string { return r.user }) {
		namespace, account, _ := rbac.Subject{User: own[0].user}.ServiceAccount()
		pods := report.List(own, func(r run) string { return namespace + "/" + cmp.Or(r.pod, "a pod of account "+account) })
		component, isPlatform := platform.ComponentOf(own[0].user)
		if !isPlatform {
			others = append(others, pods)
			continue
		}
		results = append(results, report.Result{
			Key:    report.Key{Check: report.CheckRefusal, Component: component.Name, Target: "token"},
			Status: report.Warning, Reason: report.ReasonStaleToken,
			Message: "It still sends a token that the kubelet has since replaced, in " + pods + ".",
			Impact:  "It gets 401 when that token ends: a year after the pod's start, or 90 days on EKS.",
			Fix:     report.Advise("Upgrade it to a client that reads its token file again. Until then, restart its pods before the token ends."),
		})
	}
	if len(others) > 0 {
		results = append(results, report.Result{
			Key: ownKey("stale tokens of other pods"), Status: report.Skipped, Reason: report.ReasonStaleToken,
			Message: "These are not watched, and still send a token that the kubelet has since replaced: " + strings.Join(others, ", ") + ".",
		})
	}
	return results
}
