package permission

import (
	"cmp"
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// job is the review of one component.
type job struct {
	access.Review
	// methodErr is why the configured method cannot be used.
	methodErr error
}

// askFunc is Pass.Ask or Pass.AskOnce.
type askFunc func(context.Context, []access.Question) []access.Answer

// chooseMethods sets the method of each job, and its methodErr if that method cannot be used.
func chooseMethods(ctx context.Context, pass *access.Pass, jobs []*job) {
	var auto, explicit []*job
	for _, j := range jobs {
		switch wanted := j.Component.Identity.Method; {
		case wanted == report.MethodSubject || !j.canBeImpersonated():
		case wanted == report.MethodImpersonate:
			explicit = append(explicit, j)
		default:
			auto = append(auto, j)
		}
	}
	for i, err := range impersonationErrors(ctx, pass.AskOnce, auto) {
		if err == nil {
			auto[i].Method = report.MethodImpersonate
		}
	}
	for i, err := range impersonationErrors(ctx, pass.Ask, explicit) {
		explicit[i].Method, explicit[i].methodErr = report.MethodImpersonate, err
	}
}

func isRefusedReview(answer access.Answer) bool { return apierrors.IsForbidden(answer.Err) }

// canBeImpersonated is false for groups without a user, which the API server
// rejects, and for a service account with groups, which would lose its implicit groups.
func (j *job) canBeImpersonated() bool {
	who := j.Who
	_, _, isAccount := who.ServiceAccount()
	return who.User != "" && (!isAccount || len(who.Groups) == 0)
}

// impersonationNeeds lists what the exporter must be allowed in order to act as
// the job's subjects.
func (j *job) impersonationNeeds() []report.Request {
	var needs []report.Request
	nodes := []string{""}
	if j.Who.NamesNode() {
		nodes = j.Nodes
	}
	for _, node := range nodes {
		subject := j.Who.OnNode(node)
		need := report.Request{Verb: "impersonate", Resource: "users", Name: subject.User}
		if namespace, name, ok := subject.ServiceAccount(); ok {
			need.Resource, need.Namespace, need.Name = "serviceaccounts", namespace, name
		}
		needs = append(needs, need)
	}
	for _, group := range j.Who.Groups {
		needs = append(needs, report.Request{Verb: "impersonate", Resource: "groups", Name: group})
	}
	return needs
}

// impersonationErrors returns, for each job, why we may not impersonate its
// subjects, or nil. We ask instead of trying, because a refused impersonation
// looks like an attack in the audit log.
func impersonationErrors(ctx context.Context, ask askFunc, jobs []*job) []error {
	var questions []access.Question
	index := map[report.Request]int{}
	for _, j := range jobs {
		for _, need := range j.impersonationNeeds() {
			if _, asked := index[need]; !asked {
				index[need] = len(questions)
				questions = append(questions, access.Question{Method: report.MethodCredential, Request: need})
			}
		}
	}
	answers := ask(ctx, questions)

	errs := make([]error, len(jobs))
	for i, j := range jobs {
		for _, need := range j.impersonationNeeds() {
			if answer := answers[index[need]]; !answer.Allowed {
				errs[i] = cmp.Or(answer.Err, forbiddenError(need))
				break
			}
		}
	}
	clearConstrained(ctx, ask, jobs, errs)
	return errs
}

// clearConstrained clears the errors of service accounts that we may impersonate
// for reviews only. Kubernetes has such constrained impersonation from 1.36.
func clearConstrained(ctx context.Context, ask askFunc, jobs []*job, errs []error) {
	var blocked []int
	var questions []access.Question
	for i, j := range jobs {
		if namespace, name, ok := j.Who.ServiceAccount(); ok && apierrors.IsForbidden(errs[i]) {
			blocked = append(blocked, i)
			questions = append(questions, access.Question{Method: report.MethodCredential, Request: report.Request{
				Verb: "impersonate:serviceaccount", APIGroup: "authentication.k8s.io", Resource: "serviceaccounts",
				Namespace: namespace, Name: name,
			}})
		}
	}
	onReviews := access.Question{Method: report.MethodCredential, Request: report.Request{
		Verb: "impersonate-on:serviceaccount:create", APIGroup: "authorization.k8s.io", Resource: "selfsubjectaccessreviews",
	}}
	if len(blocked) == 0 || !ask(ctx, []access.Question{onReviews})[0].Allowed {
		return
	}
	for i, answer := range ask(ctx, questions) {
		if answer.Allowed {
			errs[blocked[i]] = nil
		}
	}
}

// forbiddenError returns the error that the impersonation would have got.
func forbiddenError(need report.Request) error {
	why := errors.New("the method is impersonate, and the exporter lacks this permission")
	forbidden := apierrors.NewForbidden(schema.GroupResource{Resource: need.Resource}, need.Name, why)
	return &kube.RequestError{Need: need, Err: forbidden}
}
