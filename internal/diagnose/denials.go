package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Denial is a refused request that follows from no other fault.
type Denial struct {
	*report.Result
	report.Denied
	// Cause is zero where the RBAC objects are not known.
	Cause rbac.Cause
}

// Identity is who was refused, on the first node that was tried.
func (n *Denial) Identity() rbac.Subject { return rbac.Subject(n.Who).OnNode(n.Nodes[0]) }

func (n *Denial) subject() string { return rbac.Subject(n.Who).Named().String() }

// Asked is what was refused there.
func (n *Denial) Asked() report.Request { return n.Request.ForNode(n.Nodes[0]) }

// Manifests words the causes of denials that a change would bring. Their fixes are
// edits of its files, and not commands.
type Manifests interface {
	// Blame names the object to put right.
	Blame(*Denial) string
	// Explain returns the result about the one that denials blame. It may be one of the case's own.
	Explain(denials []*Denial) report.Result
}

// shared is equal for denials that one fix mends.
type shared struct {
	kind rbac.CauseKind
	// object is set where the cause is plain. Denials whose cause is only likely
	// are kept together by their identity, so that guesses do not split them.
	object, identity string
	fromLog          bool
}

func (n *Denial) shared() shared {
	own := shared{identity: cmp.Or(rbac.Subject(n.Who).String(), n.Component), fromLog: n.FromLog}
	switch {
	// A role with a likely name is bound to one subject at a time.
	case n.Cause.Kind == rbac.RoleUnbound, n.Cause.Kind == rbac.WrongNamespace:
		return shared{kind: n.Cause.Kind, object: n.Cause.Object, identity: own.identity}
	// A role that comes back mends all its bindings.
	case n.Cause.Kind == rbac.RoleMissing && n.Cause.Expected != nil:
		return shared{kind: n.Cause.Kind, object: n.Cause.Expected.Role.AsRole()}
	case n.Cause.IsCertain():
		return shared{kind: n.Cause.Kind, object: n.Cause.Object}
	case n.Cause.Kind == rbac.NotRBAC:
		own.kind = rbac.NotRBAC
	}
	if n.Holder != nil {
		own.identity += " in " + n.Holder.Source
	}
	return own
}

// loss is equal for the denials that one identity has from one lost grant.
type loss struct {
	user     string
	expected *rbac.Expected
}

func (n *Denial) lostBy() loss { return loss{n.Who.User, n.Cause.Expected} }

// explainDenials gives the denials that share a cause one result, which names
// that cause and carries the one fix. A lone denial is that result itself,
// unless its cause has a result of its own anyway.
func (d *diagnosis) explainDenials() {
	denials := d.findCauses()
	if d.Manifests != nil {
		for _, group := range report.GroupBy(denials, d.Manifests.Blame) {
			d.follow(d.Manifests.Explain(group), group)
		}
		return
	}
	// All that is accepted must be known before the first command is made.
	groups := slices.DeleteFunc(report.GroupBy(denials, (*Denial).shared), func(group []*Denial) bool {
		cause, isOwn := d.causeOf(group)
		i := d.acceptance(cause)
		isAccepted := !isOwn && i >= 0 && len(d.Accept[i].Targets) == 0
		if isAccepted {
			d.follow(cause, group)
			d.accepted = append(d.accepted, group...)
		}
		return isAccepted
	})
	mended := map[*report.Result]remedy{}
	for _, group := range groups {
		if isWrongIdentity(group[0].Denied) && group[0].Cause.Kind != rbac.RoleMissing {
			d.follow(wrongIdentity(group), group)
			continue
		}
		for _, r := range d.remedies(group) {
			cause, isOwn := d.causeOf(r.denials)
			if cause.Check == report.CheckBinding && d.isShared[d.byKey[cause.Key]] {
				cause, isOwn = d.sharedCause(r.denials), len(r.denials) == 1
			}
			result := r.denials[0].Result
			if !isOwn {
				result = d.follow(cause, r.denials)
			}
			result.Fix, mended[result] = r.fix, r
		}
	}
	restoredBy := map[rbac.Ref]*report.Result{}
	for _, result := range d.results {
		if r := mended[result]; r.passed != nil && len(r.passed.restores) > 0 {
			for _, role := range r.passed.Roles {
				restoredBy[role.Ref] = cmp.Or(restoredBy[role.Ref], result)
			}
		}
	}
	for _, result := range d.broken {
		if !d.isShared[result] {
			d.explainBinding(result, restoredBy)
		}
	}
	d.joinStock(mended)
}

// findCauses returns the denials that are left to explain.
func (d *diagnosis) findCauses() []*Denial {
	var denials []*Denial
	for _, result := range d.results {
		if result.Status != report.OK {
			d.byKey[result.Key] = result
		}
		if _, ok := report.FaultOf[report.BrokenBinding](*result); ok {
			d.broken[result.Target] = result
		}
		denied, ok := report.FaultOf[report.Denied](*result)
		n := &Denial{Result: result, Denied: denied}
		switch {
		case !ok || d.causes[result] != nil:
		case result.Status == report.Accepted:
			d.accepted = append(d.accepted, n)
		case d.Manifests != nil && n.Check == report.CheckGrant: // They know what granted it.
			denials = append(denials, n)
		case d.Policy != nil && rbac.Subject(n.Who).IsKnown():
			n.Cause = d.Policy.Explain(n.Component, n.Identity(), n.Asked())
			if d.Manifests == nil {
				n.Message, n.FaultyObject = strings.TrimSuffix(n.Message, ".")+". "+n.Cause.Why, n.Cause.Why
			}
			d.denials[result] = n
			denials = append(denials, n)
		default:
			n.Cause = d.causeOnNode(denied)
			denials = append(denials, n)
		}
	}
	known := slices.DeleteFunc(slices.Clone(denials), func(n *Denial) bool { return !d.isKnown(n) })
	for _, n := range report.Distinct(known, func(n *Denial) *rbac.Role { return n.Cause.Expected.Role }, nil) {
		e := n.Cause.Expected
		d.lostRoles[e.Role.Ref] = append(d.lostRoles[e.Role.Ref], e)
	}
	return denials
}

// causeOf returns the result about what group has in common. isOwn is set if that is its lone denial.
func (d *diagnosis) causeOf(group []*Denial) (cause report.Result, isOwn bool) {
	switch {
	case group[0].Cause.Kind == rbac.RoleMissing:
		return d.brokenBinding(group), false
	case isWrongIdentity(group[0].Denied):
		return wrongIdentity(group), false
	default:
		cause = d.sharedCause(group)
		return cause, len(group) == 1 && !slices.Contains(d.Earlier, cause.Key)
	}
}

// follow adds cause, or puts it in the place of the result that it was made from.
func (d *diagnosis) follow(cause report.Result, group []*Denial) *report.Result {
	// One object can be at fault in two ways.
	for n, target := 2, cause.Target; d.isShared[d.byKey[cause.Key]]; n++ {
		cause.Target = fmt.Sprintf("%s (%d)", target, n)
	}
	result := d.byKey[cause.Key]
	if cause.Check == report.CheckBinding {
		result = cmp.Or(d.broken[cause.Target], result)
	}
	if result == nil {
		result = d.add(cause)
	} else {
		*result = cause
		d.accept(result)
	}
	d.byKey[cause.Key], d.isShared[result] = result, true
	fix := seeCause(result)
	for _, n := range group {
		d.causes[n.Result], n.Fix = result, fix
	}
	return result
}

func seeCause(cause *report.Result) report.Fix {
	return report.Advise(fmt.Sprintf("See the fix of its cause, %s.", cause.Key))
}

// sharedCause is a warning, until conclude raises it to the worst of its consequences.
func (d *diagnosis) sharedCause(group []*Denial) report.Result {
	first := likeliest(group)
	result := report.Result{
		Key:    report.Key{Check: first.Check, Component: group[0].Component, Target: cmp.Or(first.Cause.Object, "grants")},
		Status: report.Warning, Reason: report.ReasonDenied, FaultyObject: first.Cause.Summary,
		Message: strings.TrimSpace(fmt.Sprintf("%s\n%s: %s.", first.Cause.Summary, refusedTo(group), requestsIn(group))),
	}
	if first.From > 0 {
		result.Message = strings.TrimSpace(first.Cause.Summary + "\n" + refusedFrom(group))
	}
	if first.Cause.Kind == rbac.NotRBAC {
		result.Target = "authorizers"
	}
	if first.FromLog {
		result.Message += "\n" + first.Message // It says who reported it.
	}
	// Of several components, it stays with the one that it first went by.
	if slices.ContainsFunc(group, func(n *Denial) bool { return n.Component != result.Component }) {
		result.Component = chief(group).Component
		if first.Cause.IsCertain() {
			d.keepKey(&result)
		}
	}
	return result
}

// chief returns the denial that a group goes by: a failing one, and never a guess if there is another.
func chief(group []*Denial) *Denial {
	backed := report.Prefer(group, func(n *Denial) bool { return n.Evidence != report.Guessed })
	return report.Prefer(backed, func(n *Denial) bool { return n.Status == report.Failing })[0]
}

// likeliest returns the first denial that points at a role, or else the first.
func likeliest(group []*Denial) *Denial {
	return group[max(0, slices.IndexFunc(group, func(n *Denial) bool { return n.Cause.Object != "" }))]
}

// refusedFrom has a line for each version that will refuse some of group.
func refusedFrom(group []*Denial) string {
	var lines []string
	byVersion := slices.SortedStableFunc(slices.Values(group), func(a, b *Denial) int { return cmp.Compare(a.From, b.From) })
	for _, same := range report.GroupBy(byVersion, func(n *Denial) int { return n.From }) {
		var requests []report.Request
		for _, n := range report.Prefer(same, func(n *Denial) bool { return n.Status == report.Failing }) {
			requests = append(requests, n.Asked())
		}
		lines = append(lines, fmt.Sprintf("From 1.%d, %s may not: %s.", same[0].From, namesIn(same), report.Join(rbac.Summarize(requests))))
	}
	return strings.Join(lines, "\n")
}

// refusedTo says who is refused how much.
func refusedTo(group []*Denial) string {
	authority := "The API server"
	if group[0].Unconfirmed {
		authority = "Though it is unconfirmed, RBAC"
	}
	return fmt.Sprintf("%s refuses %s %s", authority, namesIn(group), report.Count(len(group), "request"))
}

func namesIn(group []*Denial) string {
	var names []string
	for _, same := range report.GroupBy(group, (*Denial).subject) {
		name := same[0].Component
		if who := rbac.Subject(same[0].Who); who.IsKnown() {
			name = who.OnNode("<node>").String()
		}
		if holder := same[0].Holder; holder != nil {
			name += ", who logs in with " + holder.Source + ","
		}
		names = append(names, name)
	}
	return report.Join(names)
}

func requestsIn(group []*Denial) string {
	text, untried := report.List(report.Distinct(slices.Clone(group), (*Denial).Asked, nil), func(n *Denial) string {
		return n.Asked().InWords()
	}), 0
	for _, n := range group {
		untried += n.Untried
	}
	if untried > 0 {
		text += fmt.Sprintf(". The same change took %d more, which were not reviewed", untried)
	}
	return text
}

// isWrongIdentity reports whether a credential names another than it usually does.
func isWrongIdentity(denied report.Denied) bool {
	if denied.Holder == nil || denied.Who.User == "" || restsOnKubeletBinding(denied) {
		return false
	}
	usual, isMember := denied.Holder.Usual, func(group string) bool { return slices.Contains(denied.Who.Groups, group) }
	return (usual.User != "" && usual.User != denied.Who.User) || (len(usual.Groups) > 0 && !slices.ContainsFunc(usual.Groups, isMember))
}

func wrongIdentity(group []*Denial) report.Result {
	holder := group[0].Holder
	var usual []string
	if holder.Usual.User != "" {
		usual = append(usual, "user "+holder.Usual.User)
	}
	if len(holder.Usual.Groups) > 0 {
		usual = append(usual, "a member of group "+strings.Join(holder.Usual.Groups, " or "))
	}
	wanted := strings.Join(usual, ", ")
	return report.Result{
		Key:    report.Key{Check: report.CheckCredential, Component: group[0].Component, Target: "identity"},
		Status: report.Warning, Reason: report.ReasonWrongIdentity,
		Message: fmt.Sprintf("The credential in %s is for %s, where %s is usual.\nThe API server refuses it %s: %s.",
			holder.Source, group[0].Identity(), wanted, report.Count(len(group), "request"), requestsIn(group)),
		Fix: report.Advise("Issue it again for " + wanted + ". If its present identity is meant, grant that the requests instead.").And(holder.Reissue),
	}
}
