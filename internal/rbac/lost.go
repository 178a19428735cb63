package rbac

import (
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// lost finds the expected grant that would allow the request, and says how it has changed.
func (q causeSearch) lost() Cause {
	for _, e := range q.Expectations.Of(q.who) {
		switch {
		case !e.allows(q.request) || !q.considers(e.Binding.Namespace):
		case e.New != nil:
			return e.newNeedCause()
		case e.Evidence == report.Guessed:
			return q.likely(e)
		default:
			return q.change(e)
		}
	}
	return Cause{}
}

// change says how the live objects differ from e.
func (q causeSearch) change(e *Expected) Cause {
	binding, role := q.bindings[e.Binding.Ref], q.roles[e.Role.Ref]
	cause := Cause{Kind: GrantLost, Expected: e, Binding: binding, Object: e.Binding.String()}
	seen := q.seenLoss(e)
	var what string
	// live is the metadata of the object that changed, and former of one that is gone.
	var live, former Meta
	switch {
	case binding == nil && role == nil:
		what, former = "is gone, and so is its "+e.Role.AsRole(), seen.Binding.Meta
	case binding == nil:
		what, former = "is gone", seen.Binding.Meta
	case binding.Role != e.Role.Ref:
		what, live = fmt.Sprintf("names %s instead of %s", binding.Role.AsRole(), e.Role.AsRole()), binding.Meta
	case role == nil:
		cause.Kind = RoleMissing
		what = fmt.Sprintf("names %s, which is gone", e.Role.AsRole())
	case !binding.Names(q.who.LoggedIn()):
		what, live = "no longer names this subject", binding.Meta
	case role.Aggregation != nil:
		grants := func(part *Role) bool { return part.allows(q.request) }
		i := slices.IndexFunc(e.Parts, grants)
		if i < 0 || slices.ContainsFunc(q.PartsOf(role), grants) {
			return Cause{} // Its rules come from other roles, so restoring it would not help.
		}
		cause.Role, cause.Object = e.Parts[i].Ref, e.Parts[i].AsRole()
		what = "no longer gives these rules to the aggregated " + role.AsRole()
		if part := q.roles[cause.Role]; part != nil {
			live = part.Meta
		} else {
			former = e.Parts[i].Meta
		}
	default:
		cause.Role, cause.Object = role.Ref, role.AsRole()
		what, live = "has lost rules", role.Meta
	}
	cause.Why = cause.Object + " " + what
	if e.Evidence == report.Shipped {
		cause.Why = "The stock " + cause.Why
	}
	if !seen.Lost.IsZero() {
		cause.Why += ", as of " + report.Second(seen.Lost)
	}
	cause.Why += "."
	if live.Manager != "" {
		cause.Why += fmt.Sprintf(" Its latest field manager is %q.", live.Manager)
	}
	// Name the managing tool too: a deletion leaves no field manager, and another client may have made the change.
	switch {
	case live.ManagedBy() != "":
		cause.Why += " It belongs to " + live.ManagedBy() + "."
	case former.ManagedBy() != "":
		cause.Why += " It belonged to " + former.ManagedBy() + "."
	case role == nil && seen.Role.ManagedBy() != "":
		cause.Why += " The role belonged to " + seen.Role.ManagedBy() + "."
	}
	return cause
}

// seenLoss returns the history's record of the loss of a stock grant, which adds the time and the managing
// tool. It returns e if there is no such record, or e is no stock grant.
func (q causeSearch) seenLoss(e *Expected) *Expected {
	if e.Evidence != report.Shipped {
		return e
	}
	for _, own := range q.Expectations.Of(q.who) {
		if !own.Lost.IsZero() && own.Binding.Ref == e.Binding.Ref && own.allows(q.request) {
			return own
		}
	}
	return e
}
