package permission

import (
	"context"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// judgeAuthorizer detects an authorizer that allows everything. It asks whether
// a made-up user, in no group, may delete a resource that does not exist.
func judgeAuthorizer(ctx context.Context, pass *access.Pass) report.Result {
	canary := access.Question{
		Method:  report.MethodSubject,
		As:      rbac.Subject{User: "kube-auth-exporter:canary"},
		Request: report.Request{Verb: "delete", APIGroup: "kube-auth-exporter.invalid", Resource: "canaries"},
	}
	// Any refusal is proof enough, even of the review itself or from a server that
	// is not ready: an authorizer that allows everything does so from the start.
	answer := pass.AskOnce(ctx, []access.Question{canary})[0]

	key := report.Key{Check: report.CheckPermission, Component: "authorizer", Target: "refuses what nothing grants"}
	result := report.Result{Key: key, Status: report.OK, Message: "the API server refuses a request that nothing grants"}
	switch {
	case answer.Allowed:
		result.Status, result.Reason = report.Failing, report.ReasonAllowsEverything
		result.Faults = report.Faults(report.AllowsEverything{})
		result.Message = "the API server lets a made-up user delete a made-up resource"
		result.Fix = report.Advise("Take AlwaysAllow out of the API server's --authorization-mode " +
			"or --authorization-config, or repair the webhook that allows everything. " +
			"The usual setting is --authorization-mode=Node,RBAC.")
	case answer.Err != nil && !isRefusedReview(answer):
		result = access.Unknown(key, answer.Err)
	}
	result.Impact = "Anyone who can log in may do anything, and roles and bindings have no effect."
	return result
}
