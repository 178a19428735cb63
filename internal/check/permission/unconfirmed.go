package permission

import (
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// refusedReview returns the error if the caller may not create SubjectAccessReviews, or else nil.
func (q *queue) refusedReview() error {
	for _, e := range q.order {
		if e.question.Method == report.MethodSubject && isRefusedReview(e.answer) {
			return e.answer.Err
		}
	}
	return nil
}

// unconfirmed judges permissions by the RBAC objects alone, for a user who may read them
// but may not send reviews. serve does not use it, because a guess would raise an alert.
func (c *Check) unconfirmed(jobs []*job, policy *rbac.Policy, refusal error) report.Findings {
	own := kube.RequestFailed(report.ExporterKey(), refusal)
	own.Message += "\nReviews are refused, so permissions were judged by the RBAC objects alone, and are unconfirmed."
	failure, _ := report.FaultOf[report.RequestFailed](own)
	failure.Lacks = report.Grant{User: access.ForbiddenUser(refusal), Request: report.Request{
		Verb: "create", APIGroup: "authorization.k8s.io", Resource: "subjectaccessreviews",
	}}
	own.Faults = report.Faults(failure)
	findings := report.Findings{Results: []report.Result{own}}
	for _, j := range jobs {
		guessed := false
		found := j.Judge(func(q access.Question) access.Answer {
			if answer := c.queue.answer(j, q); j.methodErr != nil || !isRefusedReview(answer) {
				return answer
			}
			guessed = true
			return access.ByPolicy(policy, q)
		})
		for _, result := range found.Results {
			if denied, ok := report.FaultOf[report.Denied](result); ok && guessed {
				denied.Unconfirmed = true
				result.Faults = report.Faults(denied)
			}
			if guessed {
				result.Message = "By RBAC alone, and unconfirmed: " + result.Message
			}
			findings.Results = append(findings.Results, result)
		}
	}
	return findings
}
