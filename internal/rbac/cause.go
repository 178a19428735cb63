package rbac

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// CauseKind sorts the causes of denials.
type CauseKind string

// The kinds of cause.
const (
	// NotRBAC means that the policy allows the request.
	NotRBAC CauseKind = "not RBAC"
	// RoleMissing means that the binding that granted it names a role that is gone.
	RoleMissing CauseKind = "role missing"
	// GrantLost means that a binding or role is not as it was seen, or as it is shipped.
	GrantLost CauseKind = "grant lost"
	// RoleUnbound means that the role that was made for the subject is not bound to it.
	RoleUnbound CauseKind = "role unbound"
	// WrongNamespace means that a binding, or the account in it, is in another namespace.
	WrongNamespace CauseKind = "wrong namespace"
	// EmptyAggregate means that a bound role is aggregated and has no rules.
	EmptyAggregate CauseKind = "empty aggregate"
	// RuleMissing means that a bound role comes close.
	RuleMissing CauseKind = "rule missing"
	// Unbound means that nothing bound to the subject comes close.
	Unbound CauseKind = "unbound"
)

// AdminRecovery is advice for administrators whose own binding is gone.
const AdminRecovery = "If kubectl refuses you too, use a credential in the group system:masters, which needs no binding: " +
	"with kubeadm, /etc/kubernetes/super-admin.conf on the first control-plane node, or admin.conf before 1.29."

// Cause is why a request is denied.
type Cause struct {
	Kind CauseKind
	// Binding is the one at fault, or nil.
	Binding *Binding
	// Expected is the grant that would mend it, if that is known.
	Expected *Expected
	// Object names the role or binding to put right, if there is one.
	Object string
	// Role is set when that is a role.
	Role Ref
	// Why explains this denial, and Summary all that share the cause.
	Why, Summary string
	// Advice, if any, is one line on the lasting repair.
	Advice string
	// IsVague is set when the role is named only for want of a better one.
	IsVague bool
}

// IsCertain reports whether the objects show the cause, and do not only suggest it.
func (c Cause) IsCertain() bool {
	return c.Expected != nil || c.Kind == GrantLost || c.Kind == RoleMissing || c.Kind == WrongNamespace || c.Kind == EmptyAggregate
}

// inquiry is the search for one denial's cause.
type inquiry struct {
	*Policy
	who     Subject
	request report.Request
	// names are what the subject's own roles might be called after.
	names []string
	// own are the subject's bindings, without those of the groups that a login adds.
	own []*Binding
}

// Explain returns the likeliest reason that who is denied request. component
// is the name that who is known by, and may be empty.
func (p *Policy) Explain(component string, who Subject, request report.Request) Cause {
	cause := p.explain(component, who, request)
	cause.Summary = cmp.Or(cause.Summary, cause.Why)
	return cause
}

func (p *Policy) explain(component string, who Subject, request report.Request) Cause {
	if who.NeedsNoRole(request) {
		return Cause{Kind: NotRBAC, Why: "The Node authorizer should allow this without any role.", Advice: "Check that the API server runs the Node authorizer."}
	}
	if binding := p.Allowing(who, request); binding != nil {
		return Cause{Kind: NotRBAC, Why: fmt.Sprintf(
			"%s allows it, so an authorizer ahead of RBAC refuses it, RBAC is off, or the API server has yet to see a change.", binding)}
	}
	q := inquiry{Policy: p, who: who, request: request, names: namesOf(component, who)}
	q.own = q.considered(p.bindingsOf(who))
	var cause Cause
	// The strongest evidence comes first.
	for _, find := range []func() Cause{
		q.lost, q.renamedRole, q.accountElsewhere, q.likelyBroken, q.unboundRole, q.bindingElsewhere, q.emptyAggregate, q.ruleMissing, q.unbound,
	} {
		if cause = find(); cause.Kind != "" {
			break
		}
	}
	if suspects := q.suspects(); len(suspects) > 0 && slices.Contains([]CauseKind{EmptyAggregate, RuleMissing, Unbound}, cause.Kind) {
		cause.Why += fmt.Sprintf(" Possibly related: %s, though nothing shows that it granted this.", suspects[0].DescribeBroken())
	}
	return cause
}

// considers leaves out the namespaces in which a tenant could plant a cause: all
// but the platform's, the request's and the account's own.
func (q inquiry) considers(namespace string) bool {
	own, _, _ := q.who.ServiceAccount()
	return namespace == own || namespace == q.request.Namespace || q.Expectations.IsPlatform(namespace)
}

func (q inquiry) considered(bindings []*Binding) []*Binding {
	return slices.DeleteFunc(bindings, func(b *Binding) bool { return !q.considers(b.Namespace) })
}

// DescribeBroken says what is wrong with a broken binding, as a clause.
func (b *Binding) DescribeBroken() string {
	return fmt.Sprintf("%s names %s, which does not exist", b, b.Role.AsRole())
}

func blame(binding *Binding, evidence string) Cause {
	return Cause{Kind: RoleMissing, Binding: binding, Object: binding.String(), Why: binding.DescribeBroken() + evidence}
}

// renamedRole finds a broken binding whose renamed role grants the request.
func (q inquiry) renamedRole() Cause {
	for _, binding := range q.considered(q.onlyBroken().bindingsOf(q.who.LoggedIn())) {
		if role := q.Successor(binding, []report.Request{q.request}); role != nil {
			return blame(binding, fmt.Sprintf("; %s would grant this.", role.AsRole()))
		}
	}
	return Cause{}
}

// suspects are the subject's broken bindings that may have granted the request.
func (q inquiry) suspects() []*Binding {
	return slices.DeleteFunc(slices.Clone(q.own), func(b *Binding) bool {
		isKnown := slices.ContainsFunc(q.Expectations.Orphaned, func(e *Expected) bool { return e.Role.Ref == b.Role })
		return q.roles[b.Role] != nil || isKnown || !b.reaches(q.request)
	})
}

// likelyBroken finds a broken binding that is plainly the subject's main one.
func (q inquiry) likelyBroken() Cause {
	suspects := q.suspects()
	for _, binding := range suspects {
		// A related name is not enough: "coredns-psp" never let CoreDNS list anything.
		if max(likenessToAny(binding.Name, q.names), likenessToAny(binding.Role.Name, q.names)) >= synonymous {
			return blame(binding, ", and by its name is this component's own.")
		}
	}
	// A kubelet gets its rights from the Node authorizer, so its only binding proves nothing.
	if len(suspects) == 1 && len(q.own) == 1 && !q.who.IsNode() {
		return blame(suspects[0], ", and it has no other binding.")
	}
	return Cause{}
}

// bindingElsewhere finds a binding that grants the request in another namespace.
func (q inquiry) bindingElsewhere() Cause {
	for _, binding := range q.own {
		if q.roles[binding.Role].allows(q.request) {
			return Cause{Kind: WrongNamespace, Binding: binding, Object: binding.String(), Why: fmt.Sprintf("%s grants it only within namespace %s.", binding, binding.Namespace)}
		}
	}
	return Cause{}
}

func (q inquiry) emptyAggregate() Cause {
	for _, binding := range q.own {
		if role := q.roles[binding.Role]; role != nil && role.Aggregation != nil && len(role.Rules) == 0 && binding.reaches(q.request) {
			return Cause{
				Kind: EmptyAggregate, Binding: binding, Role: role.Ref, Object: role.AsRole(),
				Why:    fmt.Sprintf("%s, bound by %s, is aggregated and has no rules.", role.AsRole(), binding),
				Advice: "Check that the controller-manager runs its clusterrole-aggregation controller, and that some ClusterRole has the labels that the aggregationRule selects.",
			}
		}
	}
	return Cause{}
}

// ruleMissing finds the bound role that misses the request by one part, or else
// the one that is named after the subject.
func (q inquiry) ruleMissing() Cause {
	const noRule = gapGroup | gapResource
	var nearest *Binding
	var missed gap
	var nearestLike likeness
	for _, binding := range q.own {
		role := q.roles[binding.Role]
		if role == nil || !binding.reaches(q.request) {
			continue
		}
		own, like := noRule, likenessToAny(role.Name, q.names)
		if role.Name == "system:node" {
			like = unlike - 1 // RKE1's user has this name too, but an add-on's rules never belong in this role.
		}
		for _, rule := range role.Rules {
			if g := gapOf(rule, q.request); bits.OnesCount(uint(g)) <= 1 {
				own = min(own, g)
			}
		}
		if (own != noRule || like > unlike) && (nearest == nil || own < missed || (own == missed && like > nearestLike)) {
			nearest, missed, nearestLike = binding, own, like
		}
	}
	if nearest == nil {
		return Cause{}
	}
	role := q.roles[nearest.Role]
	cause := Cause{
		Kind: RuleMissing, Binding: nearest, Role: role.Ref, Object: role.AsRole(),
		IsVague: missed >= gapResource && nearestLike < synonymous,
		Why:     fmt.Sprintf("%s, bound by %s, %s.", role.AsRole(), nearest, q.lack(missed)),
		Summary: fmt.Sprintf("%s, bound by %s, lacks rules.", role.AsRole(), nearest),
	}
	if cause.IsVague && len(q.own) > 1 {
		cause.Object = "" // Any of its roles may be the one, and an alert must not be named after a guess.
	}
	switch {
	case role.isFrozen():
		cause.Advice = "The role is annotated autoupdate=false, so upgrades add no rule to it."
	case role.ManagedBy() != "":
		cause.Advice = fmt.Sprintf("The role belongs to %s, so mend it there: an edit would be undone.", role.ManagedBy())
	case role.Aggregation != nil:
		cause.Advice = "Do not edit the role: it is aggregated, so its rules are overwritten."
	}
	return cause
}

func (q inquiry) lack(missed gap) string {
	switch missed {
	case gapName:
		if name := ObjectName(q.request); name != "" {
			return "allows it only for names other than " + name
		}
		return "allows it only for certain names"
	case gapVerb:
		return fmt.Sprintf("covers %s but lacks the verb %s", q.request.Resource, q.request.Verb)
	case gapGroup:
		return fmt.Sprintf("covers %s but not in API group %q", q.request.Resource, q.request.APIGroup)
	default:
		return "lacks a rule for " + q.request.Resource
	}
}

func (q inquiry) unbound() Cause {
	return Cause{Kind: Unbound, Why: "No binding grants it."}
}

// namesOf are what the roles of a component and its identity might be called after.
func namesOf(component string, who Subject) []string {
	names := append([]string{component, who.User}, who.Groups...)
	if _, account, ok := who.ServiceAccount(); ok {
		names[1] = account
	}
	return names
}
