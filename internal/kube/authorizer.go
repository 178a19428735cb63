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

// AuthorizerError is the failure of an authorizer that then refuses, as a webhook with failurePolicy: Deny does.
type AuthorizerError struct{ Message string }

func (e AuthorizerError) Error() string { return "an authorizer is down, and refuses: " + e.Message }

// internalError is how the API server's filters answer 500. After authentication, only
// the authorizers and the audit log can fail there for a request that is well formed.
var internalError = regexp.MustCompile(`^Internal Server Error: "(?:[^"\\]|\\.)*": (.+)`)

// authorizerDown returns what the API server said of an authorizer, if that is why err happened.
func authorizerDown(err error) (words string) {
	if failure, isDown := errors.AsType[AuthorizerError](err); isDown {
		return failure.Message
	}
	if failed, isRequest := errors.AsType[*RequestError](err); isRequest && failed.Need.Resource == "/version" {
		return authorizerWords(err)
	}
	return ""
}

// AsAuthorizerError marks the failure of a request that RBAC allows as an authorizer's, if it is. Any
// other request may be one that RBAC refuses, and that a failed webhook was only asked about afterwards.
func AsAuthorizerError(err error) error {
	if words := authorizerWords(err); words != "" {
		return AuthorizerError{words}
	}
	return err
}

func authorizerWords(err error) string {
	body, _ := apierrors.StatusCause(err, metav1.CauseTypeUnexpectedServerResponse)
	m := internalError.FindStringSubmatch(body.Message)
	if m == nil || !apierrors.IsInternalError(err) || strings.Contains(m[1], "audit event") {
		return ""
	}
	return m[1]
}

// AuthorizerDown is the result about an authorizer of which the API server said words.
func AuthorizerDown(words string) report.Result {
	name := "An authorizer of the API server"
	if url := regexp.MustCompile(`"(https?://[^"?]+)`).FindStringSubmatch(words); url != nil {
		name = "The authorization webhook at " + url[1]
	}
	return report.Result{
		Key:    report.Key{Check: report.CheckPermission, Component: "authorizer", Target: "answers"},
		Status: report.Failing, Reason: report.ReasonServerError, Faults: report.Faults(report.AuthorizerDown{}),
		Message:      fmt.Sprintf("%s fails, and the API server refuses what it asks it about. It says: %.500s", name, words),
		FaultyObject: name + " fails.",
		Impact:       "Everyone is refused, except the group system:masters and those whom its matchConditions leave out.",
		Fix: report.Advise("Bring the webhook back, or mend the API server's connection to it. To do without it for now, " +
			"set its failurePolicy to NoOpinion in each API server's --authorization-config, which is reloaded within a minute.").
			And(report.Fix{Cautions: []string{"With NoOpinion, RBAC alone decides while the webhook is down, and allows what it would have refused."}}),
	}
}
