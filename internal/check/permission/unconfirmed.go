package permission

import (
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// refusedReview returns the error of a caller that may not ask about others, or nil.
func (q *queue) refusedReview() error {
	i := slices.IndexFunc(q.order, func(e *entry) bool { return e.question.Method == report.MethodSubject && isRefusedReview(e.answer) })
	if i < 0 {
		return nil
	}
	return q.order[i].answer.Err
}

// unconfirmed is for someone who may read the RBAC objects and not send reviews.
// It says what those objects say. It is not for serve, where a guess would page.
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
			if j.obstacle != nil {
				return access.Answer{Err: j.obstacle}
			} else if answer := c.queue.answer(q); !isRefusedReview(answer) {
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
