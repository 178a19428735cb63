// Package access sends access reviews to the API server, and turns the answers into results. It also
// decides how severe a denial is.
// It is in the client layer, and may import only that and the model and base layers.
package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/transport"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Question is one review. Neither As nor Request holds report.NodeName.
type Question struct {
	// Method is not report.MethodAuto.
	Method report.Method
	// As is sent as it is. It is unused with report.MethodCredential, which
	// asks about the client's own credential.
	As      rbac.Subject
	Request report.Request
	// Node is the name that stood for report.NodeName, if any.
	Node string
}

// ID is equal for questions that get the same answer.
type ID struct {
	method  report.Method
	as      string
	request report.Request
}

// ID identifies q.
func (q Question) ID() ID {
	return ID{q.Method, q.As.User + "\x00" + strings.Join(q.As.Groups, "\x00"), q.Request}
}

// Answer is what the API server said to a Question.
type Answer struct {
	Allowed bool
	// AllowedBy is the authorizer's reason for allowing. Its reason for
	// refusing is dropped: that names every dangling binding of the subject,
	// related or not.
	AllowedBy string
	// Err is set when nothing is known. It is a *kube.RequestError, or wraps
	// ErrNotReady or ErrEvaluation.
	Err error
}

var (
	// ErrNotReady marks a refusal from an API server that is not ready.
	ErrNotReady = errors.New("the API server is not ready, so its refusal proves nothing")
	// ErrEvaluation marks a refusal that an authorizer might have overruled, had it worked.
	ErrEvaluation = errors.New("an authorizer could not decide")
)

// sender returns the same value for questions that need the same permission to be sent. The API server
// refuses all of those reviews or none.
func (q Question) sender() string {
	if q.Method == report.MethodImpersonate {
		return fmt.Sprintf("%q %q", q.As.User, q.As.Groups)
	}
	return string(q.Method)
}

func (q Question) send(ctx context.Context, client *kube.Client) Answer {
	status, err := q.post(ctx, client)
	switch {
	// Every authenticated user may review itself, so a refusal of that points to an authorizer.
	case err != nil && q.Method != report.MethodSubject && q.As.User != rbac.Anonymous:
		return Answer{Err: kube.AsAuthorizerError(err)}
	case err != nil:
		return Answer{Err: err}
	case status.Allowed:
		return Answer{Allowed: true, AllowedBy: status.Reason}
	case status.EvaluationError != "" && status.Denied:
		return Answer{Err: fmt.Errorf("%w: %w", ErrEvaluation, kube.AuthorizerError{Message: status.EvaluationError})}
	case status.EvaluationError != "":
		return Answer{Err: fmt.Errorf("%w: %s", ErrEvaluation, status.EvaluationError)}
	default:
		return Answer{}
	}
}

func (q Question) post(ctx context.Context, client *kube.Client) (authorizationv1.SubjectAccessReviewStatus, error) {
	need := report.Request{Verb: "create", APIGroup: authorizationv1.GroupName, Resource: "selfsubjectaccessreviews"}
	if q.Method == report.MethodSubject {
		need.Resource = "subjectaccessreviews"
	}
	request := client.Request(http.MethodPost, authorizationv1.SchemeGroupVersion.WithResource(need.Resource), "")
	resource, path := attributes(q.Request)

	if q.Method == report.MethodSubject {
		var reply authorizationv1.SubjectAccessReview
		request.Body(&authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: q.As.User, Groups: q.As.Groups, ResourceAttributes: resource, NonResourceAttributes: path,
		}})
		err := kube.Send(ctx, request, need, &reply)
		return reply.Status, cmp.Or(err, echoed(need, reply.Spec.ResourceAttributes, reply.Spec.NonResourceAttributes))
	}
	if q.Method == report.MethodImpersonate {
		request.SetHeader(transport.ImpersonateUserHeader, q.As.User)
		request.SetHeader(transport.ImpersonateGroupHeader, q.As.Groups...)
	}
	var reply authorizationv1.SelfSubjectAccessReview
	request.Body(&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: resource, NonResourceAttributes: path,
	}})
	err := kube.Send(ctx, request, need, &reply)
	return reply.Status, cmp.Or(err, echoed(need, reply.Spec.ResourceAttributes, reply.Spec.NonResourceAttributes))
}

// echoed returns an error for a reply that does not repeat the question. A proxy's "{}" would otherwise
// count as a refusal.
func echoed(
	need report.Request, resource *authorizationv1.ResourceAttributes, path *authorizationv1.NonResourceAttributes,
) error {
	if resource == nil && path == nil {
		return &kube.RequestError{Need: need, Err: errors.New("the answer is not a review")}
	}
	return nil
}

// attributes describes r as the API server would describe the real request.
// Exactly one of its results is set.
func attributes(r report.Request) (*authorizationv1.ResourceAttributes, *authorizationv1.NonResourceAttributes) {
	if r.IsNonResource() {
		return nil, &authorizationv1.NonResourceAttributes{Verb: r.Verb, Path: r.Resource}
	}
	a := &authorizationv1.ResourceAttributes{
		Verb: r.Verb, Group: r.APIGroup, Namespace: r.Namespace, Name: rbac.ObjectName(r),
	}
	a.Resource, a.Subresource, _ = strings.Cut(r.Resource, "/")
	if r.FieldSelector != "" {
		// Servers that cannot authorize by selector drop it silently.
		a.FieldSelector = &authorizationv1.FieldSelectorAttributes{RawSelector: r.FieldSelector}
	}
	return a, nil
}
