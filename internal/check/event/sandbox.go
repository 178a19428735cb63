package event

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

const (
	// networkComponent stands for whatever sets up a pod's sandbox.
	networkComponent = "pod-network"
	anonymous        = "system:anonymous"
)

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
		questions = append(questions, review.Question{Method: report.MethodSubject, As: subjectOf(p, l.refused).LoggedIn(), Request: l.refused.Request})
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
	who := subjectOf(p, l.refused)
	result := report.Result{
		Key: l.key, Status: report.Failing, Reason: report.ReasonDenied,
		Message: fmt.Sprintf("%s may not %s. Pods that get no sandbox for it include %s.\n"+
			"An event gives no groups, so the review took those that follow from the name: %s.",
			who, l.refused.Request, podNames(denied), strings.Join(who.LoggedIn().Groups, ", ")),
		Impact:   "Pod networking is down: new pods cannot start.",
		Suspects: permissionsFor(p, l.refused),
	}
	if who.User == anonymous {
		result.Reason, result.Fix = report.ReasonAnonymous, "The network plugin sent no credential. Restore its kubeconfig on the node, which restarting its pod usually does."
	} else {
		result.Fix = "The user and the request come from an event, so make sure that they are the network plugin's. " + grantFor(l, who)
	}
	return []report.Result{result}
}

// subjectOf adds the groups of the components that go by the refused name.
func subjectOf(p *plan.Plan, r refusal.Refusal) rbac.Subject {
	who := r.Subject()
	for _, component := range componentsOf(p, r) {
		who.Groups = append(who.Groups, component.Identity.Groups...)
	}
	slices.Sort(who.Groups)
	who.Groups = slices.Compact(who.Groups)
	return who
}

func componentsOf(p *plan.Plan, r refusal.Refusal) []plan.Component {
	return slices.DeleteFunc(slices.Clone(p.Components), func(component plan.Component) bool {
		return component.Identity == nil || component.Identity.UserOn(r.Subject().NodeName()) != r.User
	})
}

// permissionsFor returns the keys of the watched permissions that cover r.
func permissionsFor(p *plan.Plan, r refusal.Refusal) []report.Key {
	var keys []report.Key
	for _, component := range componentsOf(p, r) {
		for _, permission := range component.Permissions {
			watched, refused := permission.Request.ForNode(r.Subject().NodeName()), r.Request
			if watched.Name == "" {
				refused.Name = ""
			}
			if watched.Namespace == "" {
				refused.Namespace = ""
			}
			if watched.FieldSelector = ""; watched == refused && !permission.Forbidden {
				keys = append(keys, permission.Key(component.Name))
			}
		}
	}
	return keys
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
