package permission

import (
	"context"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

// judgeAuthorizer asks whether a user whom nothing names, in no group, may
// delete a resource that does not exist.
func judgeAuthorizer(ctx context.Context, pass *review.Pass) report.Result {
	canary := review.Question{
		Method:  report.MethodSubject,
		As:      rbac.Subject{User: "kube-auth-exporter:canary"},
		Request: report.Request{Verb: "delete", APIGroup: "kube-auth-exporter.invalid", Resource: "canaries"},
	}
	// Any refusal settles it, even of the review itself or by a server that is
	// not ready: an authorizer that allows everything does so from the start.
	answer := pass.AskOnce(ctx, []review.Question{canary})[0]

	key := report.Key{Check: report.CheckPermission, Component: "authorizer", Target: "refuses what nothing grants"}
	result := report.Result{Key: key, Status: report.OK, Message: "the API server refuses a request that nothing grants"}
	switch {
	case answer.Allowed:
		result.Status, result.Reason = report.Failing, report.ReasonAllowsEverything
		result.Message = "the API server lets a made-up user delete a made-up resource"
		result.Fix = "Take AlwaysAllow out of the API server's --authorization-mode or --authorization-config, " +
			"or repair the webhook that allows everything. The usual setting is --authorization-mode=Node,RBAC."
	case answer.Err != nil && !isRefusedReview(answer):
		result = review.Unknown(key, answer.Err)
	}
	result.Impact = "Anyone who can log in may do anything, and roles and bindings have no effect."
	return result
}

// explaining returns the authorizer's result as the cause of all that is wrongly allowed.
func explaining(authorizer report.Result, results []report.Result) report.Result {
	for _, result := range results {
		if authorizer.Reason == report.ReasonAllowsEverything && result.Reason == report.ReasonAllowed {
			authorizer.Explains = append(authorizer.Explains, result.Key)
		}
	}
	return authorizer
}
