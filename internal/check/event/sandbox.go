package event

import (
	"context"
	"fmt"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/logs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// networkComponent stands for whatever sets up a pod's sandbox.
const networkComponent = "pod-network"

// refusalKey leaves out the object, the namespace and the node, which differ
// from pod to pod.
func refusalKey(r logs.Refusal) report.Key {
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
	var questions []access.Question
	for _, l := range stuck {
		questions = append(questions, access.Question{Method: report.MethodSubject, As: l.refused.SubjectIn(p).LoggedIn(), Request: l.refused.Request})
	}
	var unknown []report.Result
	var denied []lead
	for i, answer := range access.NewPass(c.client).Ask(ctx, questions) {
		if answer.Err != nil {
			unknown = []report.Result{access.Unknown(stuck[i].key, answer.Err)}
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
	if who.User == rbac.Anonymous {
		result.Reason = report.ReasonAnonymous
		result.Fix = report.Advise("The network plugin sent no credential. Restore its kubeconfig on the node, which restarting its pod usually does.")
	} else {
		result.Faults = report.Faults(report.Denied{Who: report.Subject(onAnyNode(who)), Request: l.forEveryPod(), Nodes: []string{who.NodeName()}, Hearsay: true})
	}
	return []report.Result{result}
}

// forEveryPod widens the refused request, so that a grant of it serves other pods too.
func (l lead) forEveryPod() report.Request {
	request := l.refused.Request
	if request.Resource == "nodes" || request.Name == l.pod.Name || request.Name == l.pod.Namespace {
		request.Name = ""
	}
	if request.Namespace == l.pod.Namespace && request.Name == "" {
		request.Namespace = ""
	}
	return request
}
