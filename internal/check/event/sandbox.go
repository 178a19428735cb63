package event

import (
	"context"
	"fmt"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

// networkComponent stands for whatever sets up a pod's sandbox.
const networkComponent = "pod-network"

// refusalKey leaves out the object, the namespace and the node, which differ
// from pod to pod.
func refusalKey(r refusal.Refusal) report.Key {
	request := report.Request{Verb: r.Request.Verb, APIGroup: r.Request.APIGroup, Resource: r.Request.Resource}
	return report.Key{Check: report.CheckEvent, Component: networkComponent, Target: request.String() + " as " + onAnyNode(r.Subject()).User}
}

func onAnyNode(who rbac.Subject) rbac.Subject {
	if who.NodeName() != "" {
		who.User = rbac.NodeUserPrefix + report.NodeName
	}
	return who
}

// confirmRefusal returns a result unless the API server now allows what each
// of the pods was refused.
func (c *Check) confirmRefusal(ctx context.Context, p *plan.Plan, stuck []lead) []report.Result {
	var questions []review.Question
	for _, l := range stuck {
		questions = append(questions, review.Question{Method: report.MethodSubject, As: l.refused.SubjectIn(p).LoggedIn(), Request: l.refused.Request})
	}
	var unknown []report.Result
	var denied []lead
	for i, answer := range review.NewPass(c.client).Ask(ctx, questions) {
		if answer.Err != nil {
			unknown = []report.Result{review.Unknown(stuck[i].key, answer.Err)}
		} else if !answer.Allowed {
			denied = append(denied, stuck[i])
		}
	}
	if len(denied) == 0 {
		return unknown
	}

	l := denied[0]
	who := l.refused.SubjectIn(p)
	result := report.Result{
		Key: l.key, Status: report.Failing, Reason: report.ReasonDenied,
		Message: fmt.Sprintf("%s may not %s. Pods that get no sandbox for it include %s.\n"+
			"An event gives no groups, so the review took those that follow from the name: %s.",
			who, l.refused.Request, podNames(denied), strings.Join(who.LoggedIn().Groups, ", ")),
		Impact: "Pod networking is down: new pods cannot start.",
	}
	for _, need := range l.refused.NeedsIn(p) {
		result.Suspects = append(result.Suspects, need.Key(need.Component))
	}
	if who.User == rbac.Anonymous {
		result.Reason, result.Fix = report.ReasonAnonymous, "The network plugin sent no credential. Restore its kubeconfig on the node, which restarting its pod usually does."
	} else {
		result.Fix = "The user and the request come from an event, so make sure that they are the network plugin's. " + grantFor(l, who)
	}
	return []report.Result{result}
}

// grantFor is the fix that restores the request for every pod, not just this one.
func grantFor(l lead, who rbac.Subject) string {
	request := l.refused.Request
	if request.Resource == "nodes" || request.Name == l.pod.Name || request.Name == l.pod.Namespace {
		request.Name = ""
	}
	if request.Namespace == l.pod.Namespace && request.Name == "" {
		request.Namespace = ""
	}
	component := plan.Component{Name: networkComponent, Permissions: []plan.Permission{{Request: request, Severity: report.Failing}}}
	return review.Judge(component, onAnyNode(who), [][]review.Trial{{{Node: who.NodeName()}}}).Results[0].Fix
}
