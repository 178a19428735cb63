package preflight

import (
	"cmp"
	"context"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxLosses bounds the lost requests that get results of their own, and maxReviews
// those that are asked about. A fix still lists every lost rule.
const (
	maxLosses  = 20_000
	maxReviews = 200
)

// harm is something that an identity would be denied.
type harm struct {
	who rbac.Subject
	// cause is the object to put right, and grant what allows it today, if anything does.
	cause *manifest.Object
	grant rbac.Grant
	// rules are all that is denied in namespace. denials are the requests that get results.
	namespace string
	rules     []rbacv1.PolicyRule
	denials   []denial
	// isNeed is set when a profile asks for it, and oldPodsOnly when the new pods log in as someone else.
	isNeed, oldPodsOnly bool
}

type denial struct {
	report.Result
	request report.Request
}

// holder is an identity that outlives the change. It logs in as was today, and as who afterwards.
type holder struct {
	who, was    rbac.Subject
	oldPodsOnly bool
}

func (f *forecast) harms(ctx context.Context) []*harm {
	harms, budget := f.unmetNeeds(), maxLosses
	changed := f.changedIn(f.before)
	for _, h := range f.holders() {
		harms = append(harms, f.losses(h, changed, &budget)...)
	}
	if f.Client != nil {
		f.askOtherAuthorizers(ctx, harms)
	}
	return harms
}

func (f *forecast) node() string { return cmp.Or(cmp.Or(f.after.plan.Nodes...), "any-node") }

func (f *forecast) allows(w World, who rbac.Subject, request report.Request) bool {
	who, request = who.OnNode(f.node()), request.ForNode(f.node())
	return who.NeedsNoRole(request) || w.Allows(who, request)
}

func identityOf(component plan.Component) (who rbac.Subject, known bool) {
	if component.Identity != nil {
		who = rbac.Subject{User: component.Identity.User, Groups: component.Identity.Groups}
	}
	return who, who.IsKnown() && who.User != rbac.Anonymous
}

// unmetNeeds returns what the profiles ask for after the change, and would newly be denied.
func (f *forecast) unmetNeeds() []*harm {
	unmetToday := map[report.Key]bool{}
	for _, component := range f.before.plan.Components {
		for _, need := range component.Permissions {
			who, known := identityOf(component)
			unmetToday[need.Key(component.Name)] = known && !f.allows(f.before, who, need.Request)
		}
	}
	var harms []*harm
	for _, component := range f.after.plan.Components {
		who, known := identityOf(component)
		for _, need := range component.Permissions {
			if !known || need.Forbidden || unmetToday[need.Key(component.Name)] || f.allows(f.after, who, need.Request) {
				continue
			}
			h := &harm{who: who, isNeed: true, namespace: need.Request.Namespace, rules: rbac.RoleFor(rbac.Ref{}, []report.Request{need.Request}).Rules}
			h.denials = []denial{{request: need.Request, Result: report.Result{
				Key: need.Key(component.Name), Status: need.Severity, Reason: report.ReasonDenied, Impact: need.Impact, Message: "It needs this, and would be denied.",
			}}}
			if binding := f.before.Allowing(who.OnNode(f.node()), need.Request.ForNode(f.node())); binding != nil {
				h.grant = rbac.Grant{Binding: binding, Role: f.before.Role(binding.Role)}
				h.cause = f.causeOfLoss(who, h.grant)
			} else {
				h.cause = f.homeOf(component, who, need.Request)
			}
			harms = append(harms, h)
		}
	}
	return harms
}

// homeOf returns the role in which a new need belongs, or else the workload that has it.
func (f *forecast) homeOf(component plan.Component, who rbac.Subject, request report.Request) *manifest.Object {
	var ids []manifest.ID
	likeliest := f.after.Explain(component.Name, who, request).Binding
	for _, grant := range f.after.Grants(who) {
		if own := grant.Binding; own.Namespace == "" || own.Namespace == request.Namespace {
			id := roleID(own.Role)
			if grant.Role == nil {
				id = bindingID(own.Ref)
			}
			if f.Applied.Objects[id] == nil {
				continue
			}
			if own == likeliest {
				ids = slices.Insert(ids, 0, id)
			} else {
				ids = append(ids, id)
			}
		}
	}
	kind, path, _ := strings.Cut(component.Workload, " ")
	namespace, name, _ := strings.Cut(path, "/")
	return f.place(append(ids, manifest.ID{Kind: kind, Namespace: namespace, Name: name})...)
}

// holders are the components, the accounts of the workloads that remain, and
// the system's other identities that a binding names.
func (f *forecast) holders() []holder {
	var holders []holder
	seen := map[string]bool{}
	add := func(h holder) {
		if id := h.was.String() + h.who.String(); !seen[id] {
			seen[id], holders = true, append(holders, h)
		}
	}
	retired := map[string]bool{}
	for _, w := range f.before.Workloads {
		retired[w.User()] = len(f.users[w.User()]) == 0
	}
	for _, component := range f.after.plan.Components {
		if who, known := identityOf(component); known {
			add(holder{who: who, was: who})
		}
	}
	for _, w := range f.after.Workloads {
		if old := f.earlier[workloadID(w)]; old != nil && !w.Idle && w.Kubeconfig == "" {
			who, was := rbac.Subject{User: w.User()}, rbac.Subject{User: old.User()}
			add(holder{who: who, was: was})
			if retired[was.User] {
				add(holder{who: was, was: was, oldPodsOnly: true})
			}
		}
	}
	for _, who := range sortedSubjects(f.before.Policy) {
		_, _, isAccount := who.ServiceAccount()
		switch {
		case who.NodeName() != "":
			who.Groups = []string{rbac.NodesGroup}
			fallthrough
		// An account with no workload in sight may be that of an operator's pods, a Job or a CNI plugin.
		case isAccount && !retired[who.User] && f.before.hasAccount(who.User) && f.after.hasAccount(who.User),
			!isAccount && !who.IsBroad() && rbac.IsSystemName(who.User+cmp.Or(who.Groups...)) && !slices.Contains(who.Groups, rbac.NodesGroup):
			add(holder{who: who, was: who})
		}
	}
	return holders
}

// losses returns what each of h's grants in atRisk would no longer give.
func (f *forecast) losses(h holder, atRisk *rbac.Policy, budget *int) []*harm {
	isMoved := h.who.User != h.was.User
	if isMoved {
		atRisk = f.before.Policy // With another account it can lose a grant that does not change.
	}
	var harms []*harm
	beyond, seen := f.after.Uncovered(h.who.OnNode(f.node())), map[report.Request]bool{}
	for _, grant := range atRisk.Grants(h.was.OnNode(f.node()).LoggedIn()) {
		if grant.Role == nil {
			continue
		}
		lost := &harm{who: h.who, grant: grant, namespace: grant.Binding.Namespace, oldPodsOnly: h.oldPodsOnly}
		for _, rule := range grant.Role.Rules {
			lost.rules = append(lost.rules, beyond(lost.namespace, rule)...)
		}
		if len(lost.rules) == 0 {
			continue
		}
		if isMoved && f.stays(grant.Binding.Ref) {
			lost.cause = f.place(workloadID(f.users[h.who.User][0]))
		} else {
			lost.cause = f.causeOfLoss(h.was, grant)
		}
		f.list(lost, seen, budget)
		harms = append(harms, lost)
	}
	return harms
}

// list fills in lost.denials. Once the budget is spent, each harm gets only one.
func (f *forecast) list(lost *harm, seen map[report.Request]bool, budget *int) {
	who := lost.who.OnNode(f.node())
	var needed []plan.Permission
	for _, component := range f.after.components[lost.who.User] {
		if own, _ := identityOf(*component); own.String() == lost.who.String() {
			needed = append(needed, component.IfLost...)
		}
	}
	for _, rule := range lost.rules {
		for request := range rbac.Requests(rule, lost.namespace) {
			if *budget <= 0 && len(lost.denials) > 0 {
				return
			}
			if seen[request] || who.NeedsNoRole(request) {
				continue
			}
			d := denial{request: request, Result: report.Result{
				Key:    report.Key{Check: report.CheckGrant, Component: lost.who.OnNode("<node>").String(), Target: request.String()},
				Status: report.Warning, Reason: report.ReasonDenied, Message: "It is granted today, and would not be.",
			}}
			if i := slices.IndexFunc(needed, func(p plan.Permission) bool { return rbac.Covers(p.Request, request) }); i >= 0 {
				d.Status, d.Impact = needed[i].Severity, needed[i].Impact
			}
			seen[request] = true
			lost.denials = append(lost.denials, d)
			*budget--
		}
	}
}

// causeOfLoss returns the object whose change takes a grant from who.
func (f *forecast) causeOfLoss(who rbac.Subject, grant rbac.Grant) *manifest.Object {
	binding := bindingID(grant.Binding.Ref)
	if now := f.after.Binding(grant.Binding.Ref); now == nil || now.Role != grant.Role.Ref || !now.Names(who.OnNode(f.node()).LoggedIn()) {
		return f.place(binding)
	}
	return f.place(append(f.partsOf(f.before, grant.Role), binding)...)
}

// askOtherAuthorizers clears the denials that an authorizer other than RBAC allows
// today. One that comes after RBAC is seen only where RBAC refuses the request today.
func (f *forecast) askOtherAuthorizers(ctx context.Context, harms []*harm) {
	var questions []access.Question
	var asked []*denial
	for _, h := range harms {
		for i := 0; i < len(h.denials) && len(asked) < maxReviews; i++ {
			asked = append(asked, &h.denials[i])
			questions = append(questions, access.Question{Method: report.MethodSubject, As: h.who.OnNode(f.node()).LoggedIn(), Request: h.denials[i].request.ForNode(f.node())})
		}
	}
	for i, answer := range access.NewPass(f.Client).AskOnce(ctx, questions) {
		if answer.Allowed && !strings.HasPrefix(answer.AllowedBy, "RBAC:") {
			asked[i].Result = report.Result{Key: asked[i].Key, Status: report.OK, Message: "RBAC would not allow it. Another authorizer does today, so the loss is uncertain."}
		}
	}
}
