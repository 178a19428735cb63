package kube

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// AuthorizerError is the failure of an authorizer that refuses when it fails, such as a webhook with
// failurePolicy: Deny.
type AuthorizerError struct{ Message string }

func (e AuthorizerError) Error() string { return "an authorizer is down, and refuses: " + e.Message }

// internalError is how the API server's filters answer 500. After authentication, only
// the authorizers and the audit log can fail there for a request that is well formed.
var internalError = regexp.MustCompile(`^Internal Server Error: "(?:[^"\\]|\\.)*": (.+)`)

// authorizerFailure returns the API server's message about a failed authorizer, if that is the cause of err.
func authorizerFailure(err error) (message string) {
	if failure, isDown := errors.AsType[AuthorizerError](err); isDown {
		return failure.Message
	}
	if failed, isRequest := errors.AsType[*RequestError](err); isRequest && failed.Need.Resource == "/version" {
		return authorizerMessage(err)
	}
	return ""
}

// AsAuthorizerError returns an AuthorizerError if an authorizer caused err, and otherwise err. Use it only
// for a request that RBAC allows: a request that RBAC refuses also reaches a failed webhook, which is then
// not the cause.
func AsAuthorizerError(err error) error {
	if message := authorizerMessage(err); message != "" {
		return AuthorizerError{message}
	}
	return err
}

func authorizerMessage(err error) string {
	body, _ := apierrors.StatusCause(err, metav1.CauseTypeUnexpectedServerResponse)
	m := internalError.FindStringSubmatch(body.Message)
	if m == nil || !apierrors.IsInternalError(err) || strings.Contains(m[1], "audit event") {
		return ""
	}
	return m[1]
}

// AuthorizerDown is the result about a failed authorizer, given the API server's message.
func AuthorizerDown(message string) report.Result {
	name := "An authorizer of the API server"
	if url := regexp.MustCompile(`"(https?://[^"?]+)`).FindStringSubmatch(message); url != nil {
		name = "The authorization webhook at " + url[1]
	}
	fix := report.Advise("Bring the webhook back, or repair the API server's connection to it. " +
		"To do without it for now, set its failurePolicy to NoOpinion in each API server's --authorization-config, " +
		"which is reloaded within a minute.")
	fix.Cautions = []string{
		"With NoOpinion, RBAC alone decides while the webhook is down, and allows what the webhook would have refused.",
	}
	return report.Result{
		Key:    report.Key{Check: report.CheckPermission, Component: "authorizer", Target: "answers"},
		Status: report.Failing, Reason: report.ReasonServerError, Faults: report.Faults(report.AuthorizerDown{}),
		Message: fmt.Sprintf("%s fails, and the API server refuses the requests that depend on it. It says: %.500s",
			name, message),
		FaultyObject: name + " fails.",
		Impact:       "Everyone is refused, except the group system:masters and those whom its matchConditions leave out.",
		Fix:          fix,
	}
}
