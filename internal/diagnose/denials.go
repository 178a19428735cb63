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

// Identity returns the subject that was refused, on the first node that was tried.
func (n *Denial) Identity() rbac.Subject { return rbac.Subject(n.Who).OnNode(n.Nodes[0]) }

func (n *Denial) subject() string { return rbac.Subject(n.Who).Named().String() }

// Asked returns the request that was refused, on the first node that was tried.
func (n *Denial) Asked() report.Request { return n.Request.ForNode(n.Nodes[0]) }

// Manifests describes the causes of the denials that unapplied manifests would bring. The fixes are edits
// to the files, and not commands.
type Manifests interface {
	// ObjectAtFault names the object to fix.
	ObjectAtFault(*Denial) string
	// Explain returns the result about the object that causes denials. It may have the key of an existing result.
	Explain(denials []*Denial) report.Result
}

// causeKey is equal for denials that one fix ends.
type causeKey struct {
	kind rbac.CauseKind
	// object is set where the cause is certain. Denials whose cause is only likely are grouped by identity, so
	// that different guesses do not split them.
	object, identity string
	fromLog          bool
}

func (n *Denial) causeKey() causeKey {
	own := causeKey{identity: cmp.Or(rbac.Subject(n.Who).String(), n.Component), fromLog: n.FromLog}
	switch {
	// A role with a likely name is bound to one subject at a time.
	case n.Cause.Kind == rbac.RoleUnbound, n.Cause.Kind == rbac.WrongNamespace:
		return causeKey{kind: n.Cause.Kind, object: n.Cause.Object, identity: own.identity}
	// Restoring a role fixes all of its bindings.
	case n.Cause.Kind == rbac.RoleMissing && n.Cause.Expected != nil:
		return causeKey{kind: n.Cause.Kind, object: n.Cause.Expected.Role.AsRole()}
	case n.Cause.IsCertain():
		return causeKey{kind: n.Cause.Kind, object: n.Cause.Object}
	case n.Cause.Kind == rbac.NotRBAC:
		own.kind = rbac.NotRBAC
	}
	if n.Holder != nil {
		own.identity += " in " + n.Holder.Source
	}
	return own
}

// lossKey is equal for the denials that one identity has from one lost grant.
type lossKey struct {
	user     string
	expected *rbac.Expected
}

func (n *Denial) lossKey() lossKey { return lossKey{n.Who.User, n.Cause.Expected} }

// explainDenials gives the denials that share a cause one result, which names
// that cause and carries the one fix. A lone denial is that result itself,
// unless its cause has a result of its own anyway.
func (d *diagnosis) explainDenials() {
	denials := d.findCauses()
	if d.Manifests != nil {
		for _, group := range report.GroupBy(denials, d.Manifests.ObjectAtFault) {
			d.addCause(d.Manifests.Explain(group), group)
		}
		return
	}
	// Collect the accepted denials first, since the gate needs them all before it passes any command.
	groups := slices.DeleteFunc(report.GroupBy(denials, (*Denial).causeKey), func(group []*Denial) bool {
		cause, isOwn := d.causeOf(group)
		i := d.acceptance(cause)
		isAccepted := !isOwn && i >= 0 && len(d.Accept[i].Targets) == 0
		if isAccepted {
			d.addCause(cause, group)
			d.accepted = append(d.accepted, group...)
		}
		return isAccepted
	})
	fixed := map[*report.Result]groupFix{}
	for _, group := range groups {
		if isWrongIdentity(group[0].Denied) && group[0].Cause.Kind != rbac.RoleMissing {
			d.addCause(wrongIdentity(group), group)
			continue
		}
		for _, r := range d.fixesFor(group) {
			cause, isOwn := d.causeOf(r.denials)
			if cause.Check == report.CheckBinding && d.isShared[d.byKey[cause.Key]] {
				cause, isOwn = d.sharedCause(r.denials), len(r.denials) == 1
			}
			result := r.denials[0].Result
			if !isOwn {
				result = d.addCause(cause, r.denials)
			}
			result.Fix, fixed[result] = r.fix, r
		}
	}
	restoredBy := map[rbac.Ref]*report.Result{}
	for _, result := range d.results {
		if r := fixed[result]; r.passed != nil && len(r.passed.restores) > 0 {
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
	d.joinStock(fixed)
}

// findCauses indexes the results, and returns the denials that are not accepted and follow from no other
// fault, each with its RBAC cause.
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
		case d.Manifests != nil && n.Check == report.CheckGrant: // Manifests finds the cause of these.
			denials = append(denials, n)
		case d.Policy != nil && rbac.Subject(n.Who).IsKnown():
			n.Cause = d.Policy.Explain(n.Component, n.Identity(), n.Asked())
			if d.Manifests == nil {
				n.Message = strings.TrimSuffix(n.Message, ".") + ". " + n.Cause.Why
				n.FaultyObject = n.Cause.Why
			}
			d.denials[result] = n
			denials = append(denials, n)
		default:
			n.Cause = d.causeOnNode(denied)
			denials = append(denials, n)
		}
	}
	known := report.Filter(denials, d.isKnown)
	for _, n := range report.Distinct(known, func(n *Denial) *rbac.Role { return n.Cause.Expected.Role }, nil) {
		e := n.Cause.Expected
		d.lostRoles[e.Role.Ref] = append(d.lostRoles[e.Role.Ref], e)
	}
	return denials
}

// causeOf returns the result about the cause of group. isOwn is set if the group's only denial serves as
// that result.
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

// addCause makes the denials in group consequences of cause, and returns the stored result. cause replaces
// an existing result about the same object.
func (d *diagnosis) addCause(cause report.Result, group []*Denial) *report.Result {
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

// sharedCause returns the result about the common cause of group. It is a warning, until conclude raises
// it to the status of its worst consequence.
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
		result.Target = report.TargetAuthorizers
	}
	if first.FromLog {
		result.Message += "\n" + first.Message // It says who reported it.
	}
	// A cause that affects several components keeps the component that it was first reported under.
	if slices.ContainsFunc(group, func(n *Denial) bool { return n.Component != result.Component }) {
		result.Component = representative(group).Component
		if first.Cause.IsCertain() {
			d.keepKey(&result)
		}
	}
	return result
}

// representative returns the denial that represents group. It prefers a failing one, and then one that is not a guess.
func representative(group []*Denial) *Denial {
	ranked := report.Prefer(group, func(n *Denial) bool { return n.Evidence != report.Guessed })
	return report.Prefer(ranked, func(n *Denial) bool { return n.Status == report.Failing })[0]
}

// likeliest returns the first denial whose cause names an object, or else the first denial.
func likeliest(group []*Denial) *Denial {
	return group[max(0, slices.IndexFunc(group, func(n *Denial) bool { return n.Cause.Object != "" }))]
}

// refusedFrom returns a line for each version that will refuse some of group.
func refusedFrom(group []*Denial) string {
	var lines []string
	byVersion := slices.SortedStableFunc(slices.Values(group), func(a, b *Denial) int { return a.From - b.From })
	for _, same := range report.GroupBy(byVersion, func(n *Denial) int { return n.From }) {
		var requests []report.Request
		for _, n := range report.Prefer(same, func(n *Denial) bool { return n.Status == report.Failing }) {
			requests = append(requests, n.Asked())
		}
		summary := report.Join(rbac.Summarize(requests))
		lines = append(lines, fmt.Sprintf("From 1.%d, %s may not: %s.", same[0].From, namesIn(same), summary))
	}
	return strings.Join(lines, "\n")
}

// refusedTo says who is refused, and how many requests.
func refusedTo(group []*Denial) string {
	authority := "The API server"
	if group[0].Unconfirmed {
		authority = "Though this is unconfirmed, RBAC"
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
	distinct := report.Distinct(slices.Clone(group), (*Denial).Asked, nil)
	text := report.List(distinct, func(n *Denial) string { return n.Asked().Describe() })
	untried := 0
	for _, n := range group {
		untried += n.Untried
	}
	if untried > 0 {
		text += fmt.Sprintf(". The same change removed %d more, which were not reviewed", untried)
	}
	return text
}

// isWrongIdentity reports whether a credential lacks the user or group that its component usually has.
func isWrongIdentity(denied report.Denied) bool {
	if denied.Holder == nil || denied.Who.User == "" || needsKubeletBinding(denied) {
		return false
	}
	usual := denied.Holder.Usual
	isMember := func(group string) bool { return slices.Contains(denied.Who.Groups, group) }
	lacksGroup := len(usual.Groups) > 0 && !slices.ContainsFunc(usual.Groups, isMember)
	return lacksGroup || (usual.User != "" && usual.User != denied.Who.User)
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
		Fix: report.Advise("Issue the credential again for " + wanted + ". " +
			"If its present identity is intended, grant the requests to that identity instead.").And(holder.Reissue),
	}
}
