package snapshot

import (
	"cmp"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

// maxReviews bounds the losses that one diff has confirmed.
const maxReviews = 2000

// Live is the cluster, where a loss can be confirmed and explained.
type Live struct {
	Ask    func([]review.Question) []review.Answer
	Policy *rbac.Policy
	// Node stands for report.NodeName.
	Node string

	asked int
}

// confirm returns the answers to the first of requests, as far as the limit allows.
func (l *Live) confirm(who rbac.Subject, requests []report.Request) []review.Answer {
	if l == nil {
		return nil
	}
	var questions []review.Question
	for _, request := range requests[:min(len(requests), maxReviews-l.asked)] {
		questions = append(questions, review.Question{Method: report.MethodSubject, As: l.onNode(who).LoggedIn(), Request: request.ForNode(l.Node)})
	}
	l.asked += len(questions)
	return l.Ask(questions)
}

func (l *Live) onNode(who rbac.Subject) rbac.Subject {
	if who.User == "" && slices.Contains(who.Groups, rbac.NodesGroup) {
		who.User = rbac.NodeUserPrefix + report.NodeName // The Node authorizer answers only for a node.
	}
	who.User = plan.Identity{User: who.User}.UserOn(l.Node)
	return who
}

// need is a grant that a watched component newly lacks.
type need struct {
	report.Grant
	denial report.Result
}

func needsOf(after *Snapshot, problems []report.Result) []need {
	denials := report.ByKey(problems)
	var needs []need
	for _, grant := range after.Needs {
		if denial, isNew := denials[grant.Key]; isNew {
			needs = append(needs, need{grant, denial})
		}
	}
	return needs
}

func (n need) isMetBy(s Subject, request report.Request) bool {
	who := rbac.Subject{User: n.User, Groups: n.Groups}.LoggedIn()
	return ((s.User != "" && s.User == who.User) || slices.Contains(who.Groups, s.Group)) && rbac.Covers(request, n.Request)
}

// judgeLoss returns a result for each request, with a fix that restores them.
func judgeLoss(d difference, live *Live, needs []need) []report.Result {
	who := d.subject.who()
	answers := live.confirm(who, d.requests)
	component := plan.Component{Name: who.String()}
	trials := make([][]review.Trial, len(d.requests))
	for i, request := range d.requests {
		component.Permissions = append(component.Permissions, plan.Permission{Request: request, Severity: report.Warning})
		trials[i] = []review.Trial{{Node: "<node>"}}
		if i < len(answers) {
			trials[i][0].Answer = answers[i]
		}
	}

	results := review.Judge(component, who, trials).Results
	for i := range results {
		result := &results[i]
		result.Check = report.CheckGrant
		if result.Status == report.OK {
			result.Message = "No longer granted by RBAC, and still allowed."
		}
		if result.Status != report.Warning {
			continue
		}
		switch {
		case i < len(answers):
			result.Message = "It was granted before, and the API server now refuses it. " +
				review.Explain(live.Policy, "", live.onNode(who), d.requests[i].ForNode(live.Node)).Why
		case d.unrecorded:
			result.Message = "The account has lost every cluster-wide grant, or was removed. No review confirmed it."
		default:
			result.Message = "It was granted before, and is not now. No review confirmed it."
		}
		for _, n := range needs {
			if n.isMetBy(d.subject, d.requests[i]) {
				n.weighOn(result)
			}
		}
		result.Impact = cmp.Or(result.Impact, "Whatever relied on it is refused. No watched component is known to.")
	}
	return results
}

// weighOn makes a loss as severe as the denial that it causes, and gives both one root.
func (n need) weighOn(loss *report.Result) {
	if n.denial.Status == report.Failing {
		loss.Status = report.Failing
	}
	loss.Impact = cmp.Or(loss.Impact, n.denial.Impact)
	loss.Explains, loss.Suspects = append(loss.Explains, n.Key), append(loss.Suspects, n.denial.Suspects...)
}
