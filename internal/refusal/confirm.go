package refusal

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Reported is a refusal that was found in a log or an event. Anyone may have
// written that text, so the refusal counts only once a review confirms it.
type Reported struct {
	// Who leaves out the groups that authentication adds. Who and Request may hold report.NodeName.
	Who     rbac.Subject
	Nodes   []string
	Request report.Request
	// Source says where the refusal was found, and follows "according to" in messages.
	Source string
	// Harm is set when a workload of that identity restarts, is unready or cannot start.
	Harm bool
	// InTenantNamespace is set when a tenant decided what was asked for, which makes it a guess.
	InTenantNamespace bool
}

// Counts reports whether r is a watched identity's own problem. It is not if a tenant decided what
// a controller asks for, or if a node was refused the objects of a deleted pod, which is normal.
func (r Refusal) Counts(p *needs.Platform) bool {
	_, isWatched := p.ComponentOf(r.User)
	return isWatched && !r.InTenantNamespace(p) && !r.Subject().FollowsPods(r.Request)
}

// InTenantNamespace reports whether r is in a namespace that is neither trusted nor its user's own.
func (r Refusal) InTenantNamespace(p *needs.Platform) bool {
	own, _, _ := r.Subject().ServiceAccount()
	return r.Request.Namespace != own && !p.Trusts(r.Request.Namespace)
}

// Need returns r as a request to review, with the evidence that it carries.
func (r Reported) Need(p *needs.Platform) plan.Permission {
	need := plan.Permission{Request: r.Request, Evidence: report.Guessed, Harm: r.Harm, FromLog: true}
	if p.Vouches(r.Who.User) && !r.InTenantNamespace {
		need.Evidence = report.Refused
	}
	return need
}

// Confirm reviews the request, and returns no results if it is allowed by now.
// It records no observation for a metric, since the refused client would choose the labels.
func (r Reported) Confirm(p *needs.Platform, check string, ask access.Asker) []report.Result {
	known, _ := p.ComponentOf(r.Who.User)
	need := r.Need(p)
	component := plan.Component{
		Name: cmp.Or(known.Name, r.Who.String()), Check: check, Unvouched: !p.Vouches(r.Who.User),
		Impact: cmp.Or(known.Impact, "It cannot do the work that needs this request."),
	}
	for _, need.Request = range withRelatedVerbs(r.Request) {
		component.Permissions = append(component.Permissions, need)
	}
	review := access.Review{Component: component, Who: r.Who, Method: report.MethodSubject, Nodes: r.Nodes}
	results := review.Run(ask).Results
	if !results[0].Status.IsProblem() {
		return nil
	}
	for i := range results {
		if i > 0 && results[i].Status.IsFault() {
			results[i].Message += ", which goes with " + r.Request.Verb
		} else if results[i].Status.IsFault() {
			results[i].Message += ", and is refused it according to " + r.Source
		}
	}
	return slices.DeleteFunc(results, func(r report.Result) bool { return !r.Status.IsProblem() })
}

// withRelatedVerbs adds the requests that a client makes only after request has succeeded.
// A grant without them would only lead to the next refusal.
func withRelatedVerbs(request report.Request) []report.Request {
	var verbs string
	switch {
	case request.IsNonResource():
	case request.Verb == "list":
		verbs = "watch"
	case request.Verb == "watch":
		verbs = "list"
	case request.Verb == "get" && request.Resource == "leases" && request.Name != "":
		verbs = "create update"
	}
	requests := []report.Request{request}
	for verb := range strings.FieldsSeq(verbs) {
		related := request
		related.Verb = verb
		if verb == "create" {
			related.Name = "" // The authorizer does not get the name of an object that is being created.
		}
		requests = append(requests, related)
	}
	return requests
}
