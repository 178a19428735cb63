package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// denial is a refused request that follows from no other fault.
type denial struct {
	*report.Result
	report.Denied
	// cause is zero where the RBAC objects are not known.
	cause rbac.Cause
}

// who is the identity as it was refused.
func (n *denial) who() rbac.Subject { return rbac.Subject(n.Who).OnNode(n.Nodes[0]) }

// isShipped reports whether the stock policy would allow it.
func (n *denial) isShipped() bool { return n.cause.IsShipped }

// shared is equal for denials that one fix mends.
type shared struct {
	kind rbac.CauseKind
	// object is set where the cause is plain. Denials whose cause is only likely
	// are kept together by their identity, so that guesses do not split them.
	object, identity string
	hearsay          bool
}

func (n *denial) shared() shared {
	if n.cause.IsPlain() {
		return shared{kind: n.cause.Kind, object: n.cause.Object}
	}
	own := shared{identity: cmp.Or(rbac.Subject(n.Who).String(), n.Component), hearsay: n.Hearsay}
	if n.Holder != nil {
		own.identity += " in " + n.Holder.Source
	}
	if n.cause.Kind == rbac.NotRBAC {
		own.kind = rbac.NotRBAC
	}
	return own
}

// explainDenials gives the denials that share a cause one result, which names
// that cause and carries the one fix. A lone denial is that result itself,
// unless its cause has a result of its own anyway.
func (d *diagnosis) explainDenials() {
	var denials []*denial
	broken := map[string]*report.Result{}
	for _, result := range d.results {
		if _, ok := report.FaultOf[report.BrokenBinding](*result); ok {
			broken[result.Target] = result
		}
		denied, ok := report.FaultOf[report.Denied](*result)
		if !ok || !result.Status.IsFault() || d.causes[result] != nil {
			continue
		}
		n := &denial{Result: result, Denied: denied}
		if d.Policy != nil && rbac.Subject(n.Who).IsKnown() {
			n.cause = d.Policy.Explain(n.Component, n.who(), n.Request.ForNode(n.Nodes[0]))
			n.Message, n.Culprit = strings.TrimSuffix(n.Message, ".")+". "+n.cause.Why, n.cause.Why
		}
		denials = append(denials, n)
	}
	if isStockPolicyLost(denials) {
		var lost []*denial
		for _, n := range denials {
			if n.isShipped() {
				lost = append(lost, n)
			}
		}
		cause := d.add(d.stockPolicyLost(lost))
		d.follow(cause, lost)
		for _, e := range d.Policy.Expectations.Shipped {
			if result := broken[e.Binding.String()]; result != nil {
				d.causes[result] = cause
			}
		}
		denials = slices.DeleteFunc(denials, (*denial).isShipped)
	}
	taken := map[report.Key]bool{}
	for _, group := range report.GroupBy(denials, (*denial).shared) {
		var cause *report.Result
		switch first := group[0]; {
		case first.cause.Kind == rbac.RoleMissing:
			cause = d.explainBinding(first.cause.Binding, broken[first.cause.Object], group)
			delete(broken, first.cause.Object)
		case isWrongIdentity(first.Denied):
			cause = d.add(wrongIdentity(group))
		case len(group) == 1:
			why, fix := d.remedy(group)
			first.Message, first.Fix = strings.TrimSpace(first.Message+" "+why), fix
			continue
		default:
			result := d.sharedCause(group)
			// One object can be at fault in two ways.
			for taken[result.Key] {
				result.Target += " (" + string(first.cause.Kind) + ")"
			}
			taken[result.Key] = true
			cause = d.add(result)
		}
		d.follow(cause, group)
	}
	for _, result := range broken {
		fault, _ := report.FaultOf[report.BrokenBinding](*result)
		if binding := d.Policy.BrokenBinding(rbac.Ref{Namespace: fault.Namespace, Name: fault.Name}); binding != nil {
			d.explainBinding(binding, result, nil)
		} else {
			d.keepKey(result)
			d.accept(result)
		}
	}
}

func (d *diagnosis) follow(cause *report.Result, group []*denial) {
	fix := report.Advise(fmt.Sprintf("See the fix of its cause, %s.", cause.Key))
	for _, n := range group {
		d.causes[n.Result], n.Fix = cause, fix
	}
}

func (d *diagnosis) add(result report.Result) *report.Result {
	d.accept(&result)
	d.results = append(d.results, &result)
	return &result
}

// sharedCause is a warning, until conclude raises it to the worst of its consequences.
func (d *diagnosis) sharedCause(group []*denial) report.Result {
	first := likeliest(group)
	why, fix := d.remedy(group)
	result := report.Result{
		Key:    report.Key{Check: first.Check, Component: group[0].Component, Target: cmp.Or(first.cause.Object, "grants")},
		Status: report.Warning, Reason: report.ReasonDenied, Fix: fix, Culprit: first.cause.Summary,
	}
	if first.cause.Kind == rbac.NotRBAC {
		result.Target = "authorizers"
	}
	result.Message = strings.TrimSpace(fmt.Sprintf("%s\n%s: %s. %s", first.cause.Summary, refusedTo(group), requestsIn(group), why))
	if first.Hearsay {
		result.Message += "\n" + first.Message // It says who reported it.
	}
	return result
}

// likeliest returns the first denial that points at a role, or else the first.
func likeliest(group []*denial) *denial {
	return group[max(0, slices.IndexFunc(group, func(n *denial) bool { return n.cause.Object != "" }))]
}

// refusedTo says who is refused how much.
func refusedTo(group []*denial) string {
	var names []string
	for _, same := range report.GroupBy(group, func(n *denial) string { return n.Who.User }) {
		name := same[0].Component
		if who := rbac.Subject(same[0].Who); who.IsKnown() {
			name = who.OnNode("<node>").String()
		}
		if holder := same[0].Holder; holder != nil {
			name += ", who logs in with " + holder.Source + ","
		}
		names = append(names, name)
	}
	authority := "The API server"
	if group[0].Unconfirmed {
		authority = "Though it is unconfirmed, RBAC"
	}
	return fmt.Sprintf("%s refuses %s %s", authority, report.Join(names), report.Count(len(group), "request"))
}

func requestsIn(group []*denial) string {
	text, untried := report.List(group, func(n *denial) string { return n.Request.ForNode(n.Nodes[0]).String() }), 0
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
	if denied.Holder == nil || denied.Who.User == "" {
		return false
	}
	usual, isMember := denied.Holder.Usual, func(group string) bool { return slices.Contains(denied.Who.Groups, group) }
	return (usual.User != "" && usual.User != denied.Who.User) || (len(usual.Groups) > 0 && !slices.ContainsFunc(usual.Groups, isMember))
}

func wrongIdentity(group []*denial) report.Result {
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
			holder.Source, group[0].who(), wanted, report.Count(len(group), "request"), requestsIn(group)),
		Fix: report.Advise("Issue it again for " + wanted + ". If its present identity is meant, grant that the requests instead.").And(holder.Reissue),
	}
}
