package rbac

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// CauseKind classifies the cause of a denial.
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
	// RuleMissing means that a bound role almost allows the request, or is named after the subject.
	RuleMissing CauseKind = "rule missing"
	// Unbound means that no role of the subject is related to the request.
	Unbound CauseKind = "unbound"
)

// AdminRecovery is advice for administrators whose own binding is gone.
const AdminRecovery = "If kubectl refuses you too, use a credential in the group system:masters, " +
	"which needs no binding: with kubeadm, /etc/kubernetes/super-admin.conf on the first control-plane node, " +
	"or admin.conf before 1.29."

// Cause is why a request is denied.
type Cause struct {
	Kind CauseKind
	// Binding is the one at fault, or nil.
	Binding *Binding
	// Expected is the grant that would allow the request, or nil if none is known.
	Expected *Expected
	// Object names the role or binding to fix, if there is one.
	Object string
	// Role is set when Object is a role.
	Role Ref
	// Why explains this denial. Summary explains all denials that have this cause.
	Why, Summary string
	// Advice is one line on the lasting fix, and may be empty.
	Advice string
}

// IsCertain reports whether the objects show the cause, and do not only suggest it.
func (c Cause) IsCertain() bool {
	certain := []CauseKind{GrantLost, RoleMissing, WrongNamespace, EmptyAggregate}
	return c.Expected != nil || slices.Contains(certain, c.Kind)
}

// causeSearch is the search for one denial's cause. Each method that returns a Cause tests one
// explanation, and returns the zero Cause if it does not apply.
type causeSearch struct {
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
		return Cause{
			Kind: NotRBAC, Why: "The Node authorizer should allow this without any role.",
			Advice: "Check that the API server runs the Node authorizer.",
		}
	}
	if binding := p.Allowing(who, request); binding != nil {
		return Cause{Kind: NotRBAC, Why: binding.String() + " allows it, so an authorizer ahead of RBAC refuses it, " +
			"RBAC is off, or the API server has yet to see a change."}
	}
	q := causeSearch{Policy: p, who: who, request: request, names: namesOf(component, who)}
	q.own = q.considered(p.bindingsOf(who))
	cause := Cause{Kind: Unbound, Why: "No binding grants it."}
	// The strongest evidence comes first.
	for _, find := range []func() Cause{
		q.lost, q.renamedRole, q.accountElsewhere, q.likelyBroken,
		q.unboundRole, q.bindingElsewhere, q.emptyAggregate, q.ruleMissing,
	} {
		if found := find(); found.Kind != "" {
			cause = found
			break
		}
	}
	isWeak := slices.Contains([]CauseKind{EmptyAggregate, RuleMissing, Unbound}, cause.Kind)
	if broken := q.possiblyBroken(); len(broken) > 0 && isWeak {
		cause.Why += " Possibly related: " + broken[0].DescribeBroken() + ", though nothing shows that it granted this."
	}
	return cause
}

// considers reports whether an object in namespace may be named as the cause. Only the platform's, the
// request's and the account's own namespaces count, since a tenant could fake a cause in any other.
func (q causeSearch) considers(namespace string) bool {
	own, _, _ := q.who.ServiceAccount()
	return namespace == own || namespace == q.request.Namespace || q.Expectations.IsPlatform(namespace)
}

func (q causeSearch) considered(bindings []*Binding) []*Binding {
	return report.Filter(bindings, func(b *Binding) bool { return q.considers(b.Namespace) })
}

// DescribeBroken says what is wrong with a broken binding, as a clause.
func (b *Binding) DescribeBroken() string {
	return fmt.Sprintf("%s names %s, which does not exist", b, b.Role.AsRole())
}

// roleMissing returns a broken binding as the cause. evidence completes the sentence that describes it.
func roleMissing(binding *Binding, evidence string) Cause {
	return Cause{Kind: RoleMissing, Binding: binding, Object: binding.String(), Why: binding.DescribeBroken() + evidence}
}

// renamedRole finds a broken binding whose renamed role grants the request.
func (q causeSearch) renamedRole() Cause {
	for _, binding := range q.considered(q.onlyBroken().bindingsOf(q.who.LoggedIn())) {
		if role := q.Successor(binding, []report.Request{q.request}); role != nil {
			return roleMissing(binding, fmt.Sprintf("; %s would grant this.", role.AsRole()))
		}
	}
	return Cause{}
}

// possiblyBroken returns the subject's broken bindings that may have granted the request. It leaves out
// those whose deleted role is known.
func (q causeSearch) possiblyBroken() []*Binding {
	return report.Filter(q.own, func(b *Binding) bool {
		isKnown := slices.ContainsFunc(q.Expectations.Orphaned, func(e *Expected) bool { return e.Role.Ref == b.Role })
		return q.roles[b.Role] == nil && !isKnown && b.reaches(q.request)
	})
}

// likelyBroken finds a broken binding that is plainly the subject's main one.
func (q causeSearch) likelyBroken() Cause {
	broken := q.possiblyBroken()
	for _, binding := range broken {
		// A related name is not enough: "coredns-psp" never let CoreDNS list anything.
		if max(similarityToAny(binding.Name, q.names), similarityToAny(binding.Role.Name, q.names)) >= synonymous {
			return roleMissing(binding, ". By its name, the binding is this component's own.")
		}
	}
	// A kubelet is authorized by the Node authorizer, so having only one binding proves nothing.
	if len(broken) == 1 && len(q.own) == 1 && !q.who.IsNode() {
		return roleMissing(broken[0], ", and this subject has no other binding.")
	}
	return Cause{}
}

// bindingElsewhere finds a binding that grants the request in another namespace.
func (q causeSearch) bindingElsewhere() Cause {
	for _, binding := range q.own {
		if q.roles[binding.Role].allows(q.request) {
			return Cause{
				Kind: WrongNamespace, Binding: binding, Object: binding.String(),
				Why: fmt.Sprintf("%s grants it only within namespace %s.", binding, binding.Namespace),
			}
		}
	}
	return Cause{}
}

// emptyAggregate finds a bound role that is aggregated and has no rules.
func (q causeSearch) emptyAggregate() Cause {
	for _, binding := range q.own {
		role := q.roles[binding.Role]
		if role != nil && role.Aggregation != nil && len(role.Rules) == 0 && binding.reaches(q.request) {
			return Cause{
				Kind: EmptyAggregate, Binding: binding, Role: role.Ref, Object: role.AsRole(),
				Why: fmt.Sprintf("%s, bound by %s, is aggregated and has no rules.", role.AsRole(), binding),
				Advice: "Check that the controller-manager runs its clusterrole-aggregation controller, " +
					"and that some ClusterRole has the labels that the aggregationRule selects.",
			}
		}
	}
	return Cause{}
}

// ruleMissing finds the bound role with a rule that differs from the request in one part only. Failing
// that, it finds the role that is named after the subject.
func (q causeSearch) ruleMissing() Cause {
	const noRule = gapGroup | gapResource
	var nearest *Binding
	var missed gap
	var nearestMatch similarity
	for _, binding := range q.own {
		role := q.roles[binding.Role]
		if role == nil || !binding.reaches(q.request) {
			continue
		}
		own, match := noRule, similarityToAny(role.Name, q.names)
		if role.Name == "system:node" {
			match = unrelated - 1 // RKE1's user has this name too, but an add-on's rules never belong in this role.
		}
		for _, rule := range role.Rules {
			if g := gapOf(rule, q.request); bits.OnesCount(uint(g)) <= 1 {
				own = min(own, g)
			}
		}
		isCloser := nearest == nil || own < missed || (own == missed && match > nearestMatch)
		if isCloser && (own != noRule || match > unrelated) {
			nearest, missed, nearestMatch = binding, own, match
		}
	}
	if nearest == nil {
		return Cause{}
	}
	role := q.roles[nearest.Role]
	cause := Cause{
		Kind: RuleMissing, Binding: nearest, Role: role.Ref, Object: role.AsRole(),
		Why:     fmt.Sprintf("%s, bound by %s, %s.", role.AsRole(), nearest, q.describeGap(missed)),
		Summary: fmt.Sprintf("%s, bound by %s, lacks rules.", role.AsRole(), nearest),
	}
	isGuess := missed >= gapResource && nearestMatch < synonymous
	if isGuess && len(q.own) > 1 {
		cause.Object = "" // Any of its roles may be at fault, and an alert must not be named after a guess.
	}
	switch {
	case role.isFrozen():
		cause.Advice = "The role is annotated autoupdate=false, so upgrades add no rule to it."
	case role.ManagedBy() != "":
		cause.Advice = "The role belongs to " + role.ManagedBy() + ", so fix it there: a direct edit would be undone."
	case role.Aggregation != nil:
		cause.Advice = "Do not edit the role: it is aggregated, so its rules are overwritten."
	}
	return cause
}

func (q causeSearch) describeGap(missed gap) string {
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

// namesOf returns the names that the roles of a component and its identity might be named after.
func namesOf(component string, who Subject) []string {
	names := append([]string{component, who.User}, who.Groups...)
	if _, account, ok := who.ServiceAccount(); ok {
		names[1] = account
	}
	return names
}
