package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// unvouched is why a guess has no command.
	unvouched = "this is a guess from names, or from what a tenant could have chosen"
	// maxLost limits the requests that one lost grant is expanded to.
	maxLost = 10_000
	// maxTriedAlone bounds the denials that are tried one by one, once the gate has withheld them together.
	maxTriedAlone = 200
	// maxReviewed bounds the requests that are shown for review.
	maxReviewed = 50
)

// groupFix is a fix together with the denials that it is for.
type groupFix struct {
	denials []*Denial
	fix     report.Fix
	// passed is the proposal behind the fix's commands, if it has any.
	passed *proposal
}

// fixesFor returns one fix for denials that share a cause. If a command can end
// only some of them, the rest get a fix of their own.
func (d *diagnosis) fixesFor(group []*Denial) []groupFix {
	switch first := likeliest(group); {
	case !rbac.Subject(first.Who).IsKnown():
		fix := report.Advise("Allow the user of this credential to " + requestsIn(group) + ".")
		return []groupFix{{denials: group, fix: fix}}
	case slices.ContainsFunc(group, func(n *Denial) bool { return n.Unapplied }):
		fix := d.withoutCommand(group, "the manifests change these grants, so the rules belong in them")
		return []groupFix{{denials: group, fix: fix}}
	case d.Policy == nil && first.Cause.Kind != "":
		return []groupFix{{denials: group, fix: d.fixOnNode(group)}}
	case d.Policy == nil && first.Partial:
		// Granting only the requests that were tried would end the alert and leave the component broken.
		fix := report.Advise("The component needs more than these requests, so grant nothing by hand. " +
			"Run check in the cluster scope, which reads the roles and bindings, and prints what restores them.")
		return []groupFix{{denials: group, fix: fix}}
	}
	var fixes []groupFix
	for len(group) > 0 {
		eligible := d.eligibleForCommand(group)
		passed, v := d.choose(eligible, group)
		withheld := v.withheld
		if passed == nil && len(eligible) > 1 && len(eligible) <= maxTriedAlone {
			eligible = report.Filter(eligible, func(n *Denial) bool {
				alone, _ := d.choose([]*Denial{n}, nil)
				return alone != nil
			})
			passed, v = d.choose(eligible, group)
		}
		if passed == nil {
			return append(fixes, groupFix{denials: group, fix: d.withoutCommand(group, cmp.Or(withheld, unvouched))})
		}
		fix := d.adviceFor(eligible).And(passed.fix(v))
		fixes = append(fixes, groupFix{denials: report.Filter(group, v.ends), fix: fix, passed: passed})
		group = slices.DeleteFunc(slices.Clone(group), v.ends)
	}
	return fixes
}

// eligibleForCommand returns the denials that a command may be for: those of a grant that
// is known, if there are any, and never a guess.
func (d *diagnosis) eligibleForCommand(group []*Denial) []*Denial {
	eligible := withoutGuesses(group)
	if slices.ContainsFunc(eligible, d.isKnown) {
		return report.Filter(eligible, d.isKnown)
	}
	return eligible
}

func withoutGuesses(denials []*Denial) []*Denial {
	return report.Filter(denials, func(n *Denial) bool { return n.Evidence != report.Guessed })
}

// choose returns the first proposal that passes the gate, or else why the last does not.
func (d *diagnosis) choose(denials, others []*Denial) (*proposal, verdict) {
	var v verdict
	if len(denials) == 0 {
		return nil, v
	}
	// The strongest evidence comes first.
	for _, propose := range []func([]*Denial) *proposal{
		d.restoring, d.bindingLikelyRole, d.creatingMissingRole, d.grantingUnderNewNames,
	} {
		if p := propose(denials); p != nil {
			if v = d.gate(*p, denials, others); v.withheld == "" {
				p.cautions = append(p.cautions, cautions(denials, *p)...)
				return p, v
			}
		}
	}
	return nil, v
}

// isKnown reports whether what n lacks was seen or is shipped, where no tenant can have written it.
func (d *diagnosis) isKnown(n *Denial) bool {
	e := n.Cause.Expected
	return e != nil && e.Evidence != report.Guessed && d.isOwnOrPlatform(n, e.Binding)
}

// isOwnOrPlatform reports whether binding is in the namespace of n's account, or where no tenant writes.
func (d *diagnosis) isOwnOrPlatform(n *Denial, binding *rbac.Binding) bool {
	own, _, _ := n.Identity().ServiceAccount()
	return binding.Namespace == own || d.isPlatform(binding.Namespace)
}

// restoring proposes to restore the roles and bindings that the denials' causes expect.
func (d *diagnosis) restoring(denials []*Denial) *proposal {
	if !d.isKnown(denials[0]) {
		return nil
	}
	first := denials[0].Cause.Expected
	if first.New != nil && first.Evidence == report.Shipped && !d.isOwnRole(first.Role.Ref, denials) {
		return nil
	}
	p := &proposal{Edit: rbac.Edit{Reconcile: true}}
	switch {
	case first.New != nil:
		p.advice = "Add the rules to the role:"
	case first.Evidence == report.Shipped:
		p.advice = "Restore the grant as Kubernetes ships it:"
	default:
		p.advice = "Restore the grant as it was seen, for the subjects that lost it:"
	}
	var except []report.Request
	for _, g := range d.guards(denials) {
		if slices.ContainsFunc(denials, func(n *Denial) bool { return n.Identity().Is(g.who) }) {
			except = append(except, g.request)
		}
	}
	for _, same := range report.GroupBy(denials, func(n *Denial) *rbac.Expected { return n.Cause.Expected }) {
		e := same[0].Cause.Expected
		subjects := subjectsOf(e, same)
		p.Add(d.Policy.Restore(e, subjects, rbac.RulesFor(except)))
		p.subjects, p.restores = append(p.subjects, subjects...), append(p.restores, e)
	}
	if manager := d.Policy.ManagerOf(first); manager != "" {
		p.cautions = []string{undoneBy(manager)}
	}
	return p
}

// isOwnRole reports whether a role was made for the denied, so that a program's new needs belong in it.
func (d *diagnosis) isOwnRole(ref rbac.Ref, denials []*Denial) bool {
	role := d.Policy.Role(ref)
	return role != nil && !role.IsStock() && role.Aggregation == nil && !d.Policy.IsPart(role) &&
		report.Every(d.Policy.BindingsTo(ref), func(b *rbac.Binding) bool { return d.namesOnly(b, denials) })
}

// subjectsOf returns the subjects that e's restored binding should name. For a stock binding those are all
// of its subjects, and otherwise only those that match the denied identities.
func subjectsOf(e *rbac.Expected, denials []*Denial) []rbac.Subject {
	if e.Evidence == report.Shipped && !e.IsRebound && e.New == nil {
		return e.Binding.Subjects()
	}
	var subjects []rbac.Subject
	for _, n := range report.Distinct(slices.Clone(denials), (*Denial).subject, nil) {
		names := slices.DeleteFunc(e.Binding.NamesOf(n.Identity()), rbac.Subject.IsEveryone)
		if len(names) == 0 {
			names = holdersOf(grantsFor([]*Denial{n}))
		}
		subjects = append(subjects, names...)
	}
	return report.Distinct(subjects, rbac.Subject.String, nil)
}

// bindingLikelyRole proposes to bind a role with a likely name that covers the declared or
// refused requests, to their subject alone.
func (d *diagnosis) bindingLikelyRole(denials []*Denial) *proposal {
	first, grants := denials[0], grantsFor(denials)
	likely, broken := first.Cause.Expected, first.Cause.Binding
	if first.Cause.Kind == rbac.RoleMissing && likely == nil {
		if role := d.Policy.Successor(broken, rbac.RequestsOf(grants)); role != nil {
			at := rbac.Ref{Namespace: cmp.Or(role.Namespace, broken.Namespace), Name: broken.Name}
			binding := &rbac.Binding{Ref: at, Meta: broken.Meta, Role: role.Ref}
			likely = &rbac.Expected{Grant: rbac.Grant{Binding: binding, Role: role}}
		}
	} else if likely != nil && likely.Evidence != report.Guessed {
		return nil
	}
	wasSeen := slices.ContainsFunc(denials, func(n *Denial) bool { return n.Evidence == report.Seen })
	if likely == nil || wasSeen || !d.isOwnOrPlatform(first, likely.Binding) {
		return nil
	}
	p := &proposal{subjects: holdersOf(grants), isLikely: true}
	p.advice = "Bind the role that seems to be meant, to this subject alone:"
	if first.Cause.Kind == rbac.RoleMissing && d.namesOnly(broken, denials) {
		p.Delete = broken
		p.advice = "Delete the broken binding, and bind the role that seems to be meant, to this subject alone:"
	}
	binding := d.Policy.BindLikely(first.Component, likely, p.subjects, p.Delete)
	if binding == nil {
		return nil
	}
	p.Bindings = []*rbac.Binding{binding}
	p.cautions = []string{"This is a guess from names. Check that " + likely.Role.AsRole() + " is for this component."}
	if manager := d.Policy.ManagerOf(likely); manager != "" {
		p.cautions = append(p.cautions, undoneBy(manager))
	}
	return p
}

// creatingMissingRole proposes to create a missing role whose rules were never seen, with just the known requests.
func (d *diagnosis) creatingMissingRole(denials []*Denial) *proposal {
	cause := denials[0].Cause
	if cause.Kind != rbac.RoleMissing || cause.Expected != nil || !d.isOwnOrPlatform(denials[0], cause.Binding) {
		return nil
	}
	grants := grantsFor(denials)
	role := &rbac.Role{Ref: cause.Binding.Role, Rules: rbac.RulesFor(rbac.RequestsOf(grants))}
	return &proposal{
		Edit: rbac.Edit{Roles: []*rbac.Role{role}, Reconcile: true}, subjects: holdersOf(grants),
		advice: "Restore the role from the manifest that installed it. " +
			"Until then, this grants just the requests that are known:",
	}
}

// grantingUnderNewNames proposes new roles and bindings that give each subject what it has lost, or else
// what it is refused.
func (d *diagnosis) grantingUnderNewNames(denials []*Denial) *proposal {
	grants, guards := grantsFor(denials), d.guards(denials)
	var restores []*rbac.Expected
	for _, n := range report.Distinct(slices.Clone(denials), (*Denial).lossKey, nil) {
		denied := n.Denied
		for _, denied.Request = range d.lostRequests(n) {
			isGuarded := func(g guard) bool { return g.who.Is(n.Identity()) && g.request == denied.Request }
			if !slices.ContainsFunc(guards, isGuarded) {
				grants = append(grants, rbac.GrantsFor(n.Key, denied)...)
			}
		}
		if d.isKnown(n) && !n.Cause.Expected.IsForPeopleOrJoining() {
			restores = append(restores, n.Cause.Expected)
		}
	}
	p := granting(denials, grants)
	p.restores = restores
	if len(restores) > 0 && restores[0].New != nil {
		p.advice = "The command below leaves the role as it is, and grants just these requests under a new name:"
	} else if len(restores) > 0 {
		p.advice = "The lost objects cannot safely be restored as they were. " +
			"This grants the same permissions under new names, to the subjects that lost them:"
	}
	return &p
}

// granting proposes new roles and bindings that allow exactly grants.
func granting(denials []*Denial, grants []report.Grant) proposal {
	return proposal{
		Edit: rbac.Granting(denials[0].Component+"-restored", grants), subjects: holdersOf(grants), isExact: true,
		advice: "Restore the grant that was lost, or add this one, which covers just the requests that are known:",
	}
}

// lostRequests returns all that n's identity lacks of the grant that it lost, if that is known.
func (d *diagnosis) lostRequests(n *Denial) []report.Request {
	// What a group of people held is not copied to one of them.
	if !d.isKnown(n) || n.Cause.Expected.IsForPeopleOrJoining() {
		return nil
	}
	return rbac.Expand(d.Policy.Lacking(n.Identity(), n.Cause.Expected), n.Cause.Expected.Binding.Namespace, maxLost)
}

// adviceFor returns the advice on a lasting fix, which applies whether or not there is a command.
func (d *diagnosis) adviceFor(denials []*Denial) report.Fix {
	if d.Policy == nil {
		return report.Advise("To see which role or binding has changed, run check in the cluster scope.")
	}
	fix := report.Lines(likeliest(denials).Cause.Advice)
	if slices.ContainsFunc(denials, (*Denial).isOfAdministrator) && !d.Policy.HasAccessManager() {
		fix = fix.And(report.Advise(rbac.AdminRecovery))
	}
	return fix
}

// withoutCommand returns a fix that says why there is no command, and what to look at.
func (d *diagnosis) withoutCommand(denials []*Denial, why string) report.Fix {
	first, lookAt := likeliest(denials), "the component's manifests"
	if first.NoCommand != "" {
		lookAt = "who changed it"
	}
	if first.Cause.Object != "" {
		lookAt = first.Cause.Object + " and " + lookAt
	}
	advice := fmt.Sprintf("There is no command, since %s. Look at %s.", why, lookAt)
	fix := d.adviceFor(denials).And(report.Advise(advice))
	if e := first.Cause.Expected; e != nil && e.Evidence != report.Shipped && d.Policy.ManagerOf(e) != "" {
		fix = fix.And(report.Advise("The grant belongs to " + d.Policy.ManagerOf(e) + "."))
	}
	if first.Unvouched {
		fix = fix.And(report.Advise(report.HowToVouch))
	}
	if (first.FromLog || first.From > 0) && first.Who.User != rbac.Anonymous {
		grants := grantsFor(denials)
		fix = fix.And(report.Advise("If the component is meant to make these requests, " +
			"review this grant and apply it by hand:"))
		fix.Review = granting(denials, grants[:min(len(grants), maxReviewed)]).Objects()
	}
	return fix
}

func undoneBy(manager string) string {
	return fmt.Sprintf("The grant belongs to %s, which may undo this edit. Make the change there too.", manager)
}

func grantsFor(denials []*Denial) []report.Grant {
	var grants []report.Grant
	for _, n := range denials {
		grants = append(grants, rbac.GrantsFor(n.Key, n.Denied)...)
	}
	return grants
}

func holdersOf(grants []report.Grant) []rbac.Subject {
	holders := make([]rbac.Subject, len(grants))
	for i, grant := range grants {
		holders[i] = rbac.HolderOf(grant)
	}
	return report.Distinct(holders, rbac.Subject.String, nil)
}

// cautions returns the warnings for a command that may grant more than the denials call for.
func cautions(denials []*Denial, p proposal) []string {
	var lines []string
	if slices.ContainsFunc(denials, func(n *Denial) bool { return n.FromLog }) {
		lines = append(lines, "The user and the request come from an event or a log, "+
			"so make sure that they are the component's own.")
	}
	for _, e := range p.restores {
		if e.New != nil && e.New.Caution != "" && !slices.Contains(lines, e.New.Caution) {
			lines = append(lines, e.New.Caution)
		}
	}
	if i := slices.IndexFunc(p.restores, func(e *rbac.Expected) bool { return e.Substitute > 0 }); i >= 0 {
		lines = append(lines, fmt.Sprintf("These are the rules of 1.%d. "+
			"To get the rules of the cluster's own version instead, restart an API server.", p.restores[i].Substitute))
	}
	allowsAll := func(e *rbac.Expected) bool { return e.Evidence == report.Seen && e.Role.AllowsAll() }
	if i := slices.IndexFunc(p.restores, allowsAll); i >= 0 {
		lines = append(lines, p.restores[i].Role.AsRole()+" allows everything. "+
			"If the grant was removed on purpose, accept this problem instead.")
	}
	for _, who := range p.subjects {
		switch _, name, _ := who.ServiceAccount(); {
		case len(p.restores) > 0 && p.Reconcile: // It had the same before.
		case who.Is(rbac.Subject{Groups: []string{rbac.NodesGroup}}):
			lines = append(lines, "This grants to every node, through the group "+rbac.NodesGroup+
				", and not only for each node's own objects.")
		case name == rbac.DefaultAccount:
			lines = append(lines, "This grants to a default account, "+
				"which every pod of its namespace gets unless it names another. Give the workload an account of its own instead.")
		}
	}
	return lines
}
