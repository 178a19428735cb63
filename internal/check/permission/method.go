package permission

import (
	"cmp"
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

// reviewAll gives each job a method, and its answers or an obstacle.
func reviewAll(ctx context.Context, pass *review.Pass, jobs []*job) {
	var auto, explicit []*job
	for _, j := range jobs {
		j.method = report.MethodSubject
		switch wanted := j.component.Identity.Method; {
		case wanted == report.MethodSubject || !j.canBeImpersonated():
		case wanted == report.MethodImpersonate:
			explicit = append(explicit, j)
		default:
			auto = append(auto, j)
		}
	}
	for i, obstacle := range impersonationObstacles(ctx, pass.AskOnce, auto) {
		if obstacle == nil {
			auto[i].method = report.MethodImpersonate
		}
	}
	for i, obstacle := range impersonationObstacles(ctx, pass.Ask, explicit) {
		explicit[i].method, explicit[i].obstacle = report.MethodImpersonate, obstacle
	}
	answer(ctx, pass, jobs)

	// Whom we may impersonate may still lack the right to review itself, as
	// anonymous users do.
	var refused []*job
	for _, j := range jobs {
		if j.method == report.MethodImpersonate && slices.ContainsFunc(j.answers, isRefusedReview) {
			j.method = report.MethodSubject
			refused = append(refused, j)
		}
	}
	answer(ctx, pass, refused)
}

func isRefusedReview(answer review.Answer) bool { return apierrors.IsForbidden(answer.Err) }

// answer asks the questions of all jobs together.
func answer(ctx context.Context, pass *review.Pass, jobs []*job) {
	var questions []review.Question
	counts := make([]int, len(jobs))
	for i, j := range jobs {
		if j.obstacle == nil {
			own := j.questions()
			questions, counts[i] = append(questions, own...), len(own)
		}
	}
	answers := pass.Ask(ctx, questions)
	for i, j := range jobs {
		j.answers, answers = answers[:counts[i]], answers[counts[i]:]
	}
}

// canBeImpersonated is false for groups without a user, which the API server
// rejects, and for a service account with groups, which would lose its own.
func (j *job) canBeImpersonated() bool {
	who := j.subjectOn(report.NodeName)
	_, _, isAccount := who.ServiceAccount()
	return who.User != "" && (!isAccount || len(who.Groups) == 0)
}

// impersonationNeeds lists what the exporter must be allowed in order to act as
// the job's subjects.
func (j *job) impersonationNeeds() []report.Request {
	var needs []report.Request
	for _, subject := range j.subjects() {
		need := report.Request{Verb: "impersonate", Resource: "users", Name: subject.User}
		if namespace, name, ok := subject.ServiceAccount(); ok {
			need.Resource, need.Namespace, need.Name = "serviceaccounts", namespace, name
		}
		needs = append(needs, need)
	}
	for _, group := range j.component.Identity.Groups {
		needs = append(needs, report.Request{Verb: "impersonate", Resource: "groups", Name: group})
	}
	return needs
}

// impersonationObstacles returns, for each job, why we may not impersonate its
// subjects, or nil. We ask instead of trying, because a refused impersonation
// looks like an attack in the audit log.
func impersonationObstacles(ctx context.Context, ask func(context.Context, []review.Question) []review.Answer, jobs []*job) []error {
	var questions []review.Question
	index := map[report.Request]int{}
	for _, j := range jobs {
		for _, need := range j.impersonationNeeds() {
			if _, asked := index[need]; !asked {
				index[need] = len(questions)
				questions = append(questions, review.Question{Method: report.MethodCredential, Request: need})
			}
		}
	}
	answers := ask(ctx, questions)

	obstacles := make([]error, len(jobs))
	for i, j := range jobs {
		for _, need := range j.impersonationNeeds() {
			if answer := answers[index[need]]; !answer.Allowed {
				obstacles[i] = cmp.Or(answer.Err, mayNot(need))
				break
			}
		}
	}
	clearConstrained(ctx, ask, jobs, obstacles)
	return obstacles
}

// clearConstrained clears the obstacles of service accounts that we may
// impersonate for reviews alone, as Kubernetes allows from 1.36.
func clearConstrained(ctx context.Context, ask func(context.Context, []review.Question) []review.Answer, jobs []*job, obstacles []error) {
	var blocked []int
	var questions []review.Question
	for i, j := range jobs {
		if namespace, name, ok := j.subjectOn("").ServiceAccount(); ok && apierrors.IsForbidden(obstacles[i]) {
			need := report.Request{Verb: "impersonate:serviceaccount", APIGroup: "authentication.k8s.io", Resource: "serviceaccounts", Namespace: namespace, Name: name}
			blocked, questions = append(blocked, i), append(questions, review.Question{Method: report.MethodCredential, Request: need})
		}
	}
	onReviews := report.Request{Verb: "impersonate-on:serviceaccount:create", APIGroup: "authorization.k8s.io", Resource: "selfsubjectaccessreviews"}
	if len(blocked) == 0 || !ask(ctx, []review.Question{{Method: report.MethodCredential, Request: onReviews}})[0].Allowed {
		return
	}
	for i, answer := range ask(ctx, questions) {
		if answer.Allowed {
			obstacles[blocked[i]] = nil
		}
	}
}

// mayNot is the error that the impersonation would have met.
func mayNot(need report.Request) error {
	why := errors.New("the method is impersonate, and the exporter lacks this permission")
	return &kube.RequestError{Need: need, Err: apierrors.NewForbidden(schema.GroupResource{Resource: need.Resource}, need.Name, why)}
}
