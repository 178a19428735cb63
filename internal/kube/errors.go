package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// RequestError is a failed request, with the permission that it takes.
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
		return reasonForVerification(verification)
	}
	netErr, isNetErr := errors.AsType[net.Error](err)
	_, neverAnswered := errors.AsType[*url.Error](err)
	switch {
	case errors.Is(err, errTooMany):
		return report.ReasonTooLarge
	case apierrors.IsUnauthorized(err):
		return report.ReasonUnauthenticated
	case apierrors.IsForbidden(err):
		return report.ReasonDenied
	case apierrors.IsTooManyRequests(err):
		return report.ReasonThrottled
	case apierrors.IsTimeout(err), errors.Is(err, context.DeadlineExceeded), isNetErr && netErr.Timeout():
		return report.ReasonTimeout
	case isNetErr, neverAnswered, errors.Is(err, io.EOF), utilnet.IsProbableEOF(err):
		return report.ReasonUnreachable
	default:
		return report.ReasonServerError
	}
}

func reasonForVerification(err error) report.Reason {
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return report.ReasonNameMismatch
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return report.ReasonExpired
	}
	return report.ReasonUnknownAuthority
}

// Blind is the result for key when the exporter's own request failed with err.
func Blind(key report.Key, err error) report.Result {
	result := report.Result{Key: key, Status: report.Unknown, Reason: ReasonFor(err), Message: err.Error(), Blind: true}
	switch result.Reason {
	case report.ReasonDenied:
		if failed, ok := errors.AsType[*RequestError](err); ok {
			result.Fix = fmt.Sprintf("Allow the exporter to %s.", failed.Need)
		}
	case report.ReasonUnauthenticated:
		result.Fix = "Give the exporter a credential that the API server accepts: restart its pod, or renew its kubeconfig."
	case report.ReasonUnknownAuthority, report.ReasonNameMismatch, report.ReasonExpired:
		result.Fix = "Make the API server's certificate verify against the address and the CA that the exporter was given."
	case report.ReasonTooLarge:
		result.Fix = "Find what makes so many, and delete those that are not in use."
	default:
		result.Fix = "Check that the API server is up, ready, and reachable from the exporter."
	}
	return result
}
