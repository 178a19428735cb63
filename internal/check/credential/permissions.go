package credential

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

// ask reviews the component's permissions over l's connection. Reviews that go
// unanswered make a problem of l's result, so that they have one cause.
func (e examination) ask(ctx context.Context, l *login) report.Findings {
	node := e.nodeOf(l.who)
	var requests []report.Request
	for _, permission := range e.component.Permissions {
		if node != "" || !permission.Request.NamesNode() {
			requests = append(requests, permission.Request.ForNode(node))
		}
	}
	answers := review.Self(ctx, l.connection.client, requests)

	var findings report.Findings
	for _, permission := range e.component.Permissions {
		var trials []review.Trial
		switch {
		case !permission.Request.NamesNode():
			trials = []review.Trial{{Answer: answers[0]}}
		case node != "":
			trials = []review.Trial{{Node: node, Answer: answers[0]}}
		}
		answers = answers[len(trials):]
		findings.Add(review.Judge(e.component, l.who, permission, trials...))
	}

	for i := range findings.Results {
		result := &findings.Results[i]
		if result.Status != report.Unknown {
			continue
		}
		result.Blind, result.Suspects = false, []report.Key{e.key()}
		result.Fix = "Check that the API server is ready, and that its authorizers work."
		if l.result.Status != report.Unknown {
			l.result.Status, l.result.Reason, l.result.Fix = report.Unknown, result.Reason, result.Fix
			l.result.Message += "\nReviews went unanswered: " + result.Message
			l.result.Suspects = nil
		}
	}
	return findings
}

// nodeOf returns the name that stands for report.NodeName, or "" if none does.
func (e examination) nodeOf(who rbac.Subject) string {
	if name, ok := strings.CutPrefix(who.User, "system:node:"); ok && name != "" {
		return name
	}
	if len(e.nodes) > 0 {
		return e.nodes[0]
	}
	return ""
}

// unasked returns the results of the component's permissions when cause, the
// verdict on its credential, kept them from being reviewed.
func (e examination) unasked(cause report.Result) report.Findings {
	status, reason := report.Unknown, cause.Reason
	if !cause.Status.IsProblem() || cause.Reason == report.ReasonExpiring {
		// A credential that is only expiring was held back for another reason.
		status = report.Skipped
		if reason != report.ReasonExecPlugin {
			reason = report.ReasonNotVisible
		}
	}
	var findings report.Findings
	for _, permission := range e.component.Permissions {
		findings.Results = append(findings.Results, report.Result{
			Key: permission.Key(e.component.Name), Status: status, Reason: reason,
			Message:  fmt.Sprintf("not reviewed, since the credential in %s could not be used", e.key().Target),
			Impact:   cmp.Or(permission.Impact, e.component.Impact),
			Suspects: []report.Key{e.key()},
		})
	}
	return findings
}
