package snapshot

import (
	"cmp"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxReviews bounds the losses that one diff asks the API server to confirm.
const maxReviews = 2000

// Live is the cluster, where a loss can be confirmed and explained.
type Live struct {
	Ask    func([]access.Question) []access.Answer
	Policy *rbac.Policy
	// Node stands for report.NodeName.
	Node string

	asked int
}

// confirm reviews as many of requests as the limit still allows, in order.
func (l *Live) confirm(who rbac.Subject, requests []report.Request) []access.Answer {
	if l == nil {
		return nil
	}
	var questions []access.Question
	for _, request := range requests[:min(len(requests), maxReviews-l.asked)] {
		questions = append(questions, access.Question{Method: report.MethodSubject, As: l.onNode(who).LoggedIn(), Request: request.ForNode(l.Node)})
	}
	l.asked += len(questions)
	return l.Ask(questions)
}

func (l *Live) onNode(who rbac.Subject) rbac.Subject {
	if who.User == "" && slices.Contains(who.Groups, rbac.NodesGroup) {
		who.User = rbac.NodeUserPrefix + report.NodeName // The Node authorizer answers only for a node.
	}
	return who.OnNode(l.Node)
}

// need is a request that a watched component is newly denied.
type need struct {
	request report.Request
	// root is the denial itself, or its cause.
	denial, root *report.Result
}

// needsOf lists each need under every user and group whose grants could meet it.
func needsOf(after *Snapshot, problems []report.Result) map[subjectID][]need {
	denials := map[report.Key]*report.Result{}
	for i := range problems {
		denials[problems[i].Key] = &problems[i]
	}
	needs := map[subjectID][]need{}
	for _, grant := range after.Needs {
		if denial, isNew := denials[grant.Key]; isNew {
			root := denial
			if denial.CausedBy != nil {
				root = cmp.Or(denials[*denial.CausedBy], denial)
			}
			ids := []subjectID{{user: grant.User}}
			for _, group := range (rbac.Subject{User: grant.User, Groups: grant.Groups}).LoggedIn().Groups {
				ids = append(ids, subjectID{group: group})
			}
			for _, id := range ids {
				needs[id] = append(needs[id], need{grant.Request, denial, root})
			}
		}
	}
	return needs
}

// judgeLoss returns a result for each request, with a fix that restores them.
func judgeLoss(d difference, live *Live, needs []need) []report.Result {
	who := d.subject.who()
	answers := live.confirm(who, d.requests)
	review := access.Review{Component: plan.Component{Name: who.String()}, Who: who, Nodes: []string{"<node>"}}
	answered := map[report.Request]access.Answer{}
	for i, request := range d.requests {
		review.Component.Permissions = append(review.Component.Permissions, plan.Permission{Request: request, Severity: report.Warning})
		if i < len(answers) {
			answered[request.ForNode("<node>")] = answers[i]
		}
	}
	results := review.Judge(func(q access.Question) access.Answer { return answered[q.Request] }).Results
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
			result.Message = "It was granted before, and the API server now refuses it."
		case d.unrecorded:
			result.Message = "The account has lost every cluster-wide grant, or was removed. No review confirmed it."
		default:
			result.Message = "It was granted before, and is not now. No review confirmed it."
		}
		for _, n := range needs {
			if rbac.Covers(d.requests[i], n.request) {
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
	if n.root.Reason == report.ReasonRoleMissing {
		loss.CausedBy = &n.root.Key
	} else if n.root.CausedBy == nil {
		// Giving back all that was lost also meets the need.
		n.root.CausedBy = &loss.Key
	}
}
