package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// These errors arise in the exporter, and say nothing about the server.
var (
	// ErrBackingOff is for a request that --kube.qps has left no time for.
	ErrBackingOff = errors.New("the exporter's own rate limit has held it back")
	errExpired    = errors.New("the exporter's own client certificate has expired")
	errPlugin     = errors.New("the login plugin of the exporter's kubeconfig failed")
)

// RequestError is a failed request, with the permission that the request needs.
type RequestError struct {
	Need report.Request
	Err  error
}

func requestError(need report.Request, err error) error {
	if err == nil {
		return nil
	}
	return &RequestError{Need: need, Err: err}
}

func (e *RequestError) Error() string { return fmt.Sprintf("%s: %v", e.Need, e.Err) }

func (e *RequestError) Unwrap() error { return e.Err }

// ReasonFor says which kind of failure the error of a request is.
func ReasonFor(err error) report.Reason {
	if verification, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return cmp.Or(pki.ReasonIn(verification.Err.Error()), report.ReasonUnknownAuthority)
	}
	netErr, isNetErr := errors.AsType[net.Error](err)
	_, neverAnswered := errors.AsType[*url.Error](err)
	switch {
	case errors.Is(err, ErrTooMany):
		return report.ReasonTooLarge
	case errors.Is(err, errExpired):
		return report.ReasonExpired
	case errors.Is(err, errPlugin):
		return report.ReasonExecPlugin
	case apierrors.IsUnauthorized(err):
		return report.ReasonUnauthenticated
	case apierrors.IsForbidden(err):
		return report.ReasonDenied
	case apierrors.IsTooManyRequests(err), errors.Is(err, ErrBackingOff):
		return report.ReasonThrottled
	case apierrors.IsTimeout(err), errors.Is(err, context.DeadlineExceeded), isNetErr && netErr.Timeout():
		return report.ReasonTimeout
	case isNetErr, neverAnswered, errors.Is(err, io.EOF), utilnet.IsProbableEOF(err):
		return report.ReasonUnreachable
	default:
		return report.ReasonServerError
	}
}

// RequestFailed is the result for key when the exporter's own request failed with err.
func RequestFailed(key report.Key, err error) report.Result {
	var fault report.RequestFailed
	reason, advice := ReasonFor(err), "Check that the API server is up, ready, and reachable from the exporter."
	verification, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
	failed, isRequest := errors.AsType[*RequestError](err)
	switch fault.Authorizer = authorizerFailure(err); {
	case fault.Authorizer != "":
		advice = "Repair the API server's authorizer that is down."
	case distrusted:
		fault.Distrusted = pki.Fingerprint(verification.UnverifiedCertificates[0])
		advice = "Make the API server's certificate verify against the address and the CA that the exporter was given."
	case reason == report.ReasonDenied && isRequest && failed.Need.Resource == "/version":
		advice = "Anyone may read /version by default, so the stock bindings seem to be gone too. " +
			"Run check as an administrator, which prints what restores them. " + rbac.AdminRecovery
	case reason == report.ReasonDenied && isRequest:
		advice = fmt.Sprintf("Allow the exporter to %s.", failed.Need)
	case reason == report.ReasonUnauthenticated:
		fault.Rejected = true
		advice = "Give the exporter a credential that the API server accepts: restart its pod, or renew its kubeconfig."
	case reason == report.ReasonExpired:
		advice = "Renew the client certificate in the exporter's kubeconfig."
	case reason == report.ReasonExecPlugin:
		advice = "Run the kubeconfig's exec command by hand, as the exporter's user, and fix what it reports. " +
			"A login may have expired."
	case reason == report.ReasonTooLarge:
		advice = "Find out what creates so many objects, and delete those that are not in use."
	case errors.Is(err, ErrBackingOff):
		advice = "Wait for the exporter to catch up, raise --kube.qps, or configure fewer requests."
	}
	return report.Result{
		Key: key, Status: report.Unknown, Reason: reason, Message: err.Error(),
		Fix: report.Advise(advice), Faults: report.Faults(fault),
	}
}

// SkipIfForbidden is RequestFailed for a request that the exporter's role need not allow.
func SkipIfForbidden(key report.Key, err error) report.Result {
	if failed, isRequest := errors.AsType[*RequestError](err); isRequest && apierrors.IsForbidden(err) {
		return NotPermitted(key, failed.Need)
	}
	return RequestFailed(key, err)
}

// NotPermitted is the result for key when the exporter may not make a request that it needs.
func NotPermitted(key report.Key, need report.Request) report.Result {
	message := fmt.Sprintf("The exporter may not %s.", need)
	return report.Result{Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible, Message: message}
}
