package extension

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// requestPatience keeps a backend that hangs from holding up the check.
const requestPatience = 3 * time.Second

// refusalPattern matches the aggregator's words for a backend that turned it
// away, with a status or with a TLS alert about its certificate.
var refusalPattern = regexp.MustCompile(`bad status from \S+: 40[13]\b|remote error: tls: [a-z ]*certificate`)

// request asks for the API's discovery document through the aggregator. Its
// result has no key.
func (c *APIServices) request(ctx context.Context, s apiService) report.Result {
	err := c.get(ctx, s.path())
	if isRefusal(err) {
		// The refusal may be the API server's own, and about us.
		if answer := access.NewPass(c.client).May(ctx, report.Request{Verb: "get", Resource: s.path()}); !answer.Allowed {
			return kube.Blind(report.Key{}, cmp.Or(answer.Err, err))
		}
		// An API server that was still loading its RBAC rules now answers otherwise.
		err = c.get(ctx, s.path())
	}
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil:
		return report.Result{Status: report.OK, Message: "The API answers through the aggregator."}
	case isRefusal(err):
		return refused(s, fmt.Sprintf("it answers %d to a request that the API server allows", status.Status().Code))
	case answered:
		return explain(s, wordsOf(status))
	case kube.ReasonFor(err) == report.ReasonTimeout:
		return report.Result{Status: report.Skipped, Reason: report.ReasonTimeout, Message: fmt.Sprintf("The API did not answer in %s, which says nothing of authentication.", requestPatience)}
	default:
		return kube.Blind(report.Key{}, err)
	}
}

// wordsOf is what the server said. The aggregator's errors are plain text, which
// client-go keeps as a cause under a stock message.
func wordsOf(status *apierrors.StatusError) string {
	if cause, ok := apierrors.StatusCause(status, metav1.CauseTypeUnexpectedServerResponse); ok {
		return cause.Message
	}
	return status.Error()
}

// explain judges the answer of an aggregator that did not get the document.
func explain(s apiService, answer string) report.Result {
	// Once its own probe has failed, the aggregator forwards nothing, and only
	// the condition says why.
	for _, condition := range s.Status.Conditions {
		if condition.Type == "Available" && condition.Status == "False" {
			answer = condition.Message
		}
	}
	said := fmt.Sprintf("the aggregator says %.500q", answer)
	switch {
	case refusalPattern.MatchString(answer):
		return refused(s, said)
	case strings.Contains(answer, "x509: "):
		return report.Result{
			Status: report.Failing, Reason: cmp.Or(pki.ReasonIn(answer), report.ReasonUnknownAuthority),
			Message: fmt.Sprintf("The API server cannot verify the server of %s: %s.", s.label(), said),
			Fix: report.Advise(fmt.Sprintf("Have it serve a current certificate for %s.%s.svc, and put the CA of that in the APIService's caBundle.",
				s.Spec.Service.Name, s.Spec.Service.Namespace)),
		}
	default:
		return report.Result{Status: report.Skipped, Reason: report.ReasonUnreachable, Message: "The API is not served, with no sign of an authentication fault: " + said + "."}
	}
}

func isRefusal(err error) bool { return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) }

func (c *APIServices) get(ctx context.Context, path string) error {
	ctx, cancel := context.WithTimeout(ctx, requestPatience)
	defer cancel()
	_, err := c.client.GetPath(ctx, path)
	return err
}
