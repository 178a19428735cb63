package compare

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// predictedDenial is a denial that the change would cause.
type predictedDenial struct {
	*diagnose.Denial
	who rbac.Subject
	// loss is the grant that allows the request today. It is zero for a new need.
	loss rbac.Change
	// object is the manifest to fix.
	object *manifest.Object
}

// isNeed reports whether a profile or the configuration asks for the request.
func (d predictedDenial) isNeed() bool { return d.Check != report.CheckGrant }

func (p *prediction) predictDenial(n *diagnose.Denial) predictedDenial {
	d := predictedDenial{Denial: n, who: rbac.Subject(n.Who)}
	losses := p.losses[d.who.String()]
	i := slices.IndexFunc(losses, func(loss rbac.Change) bool { return loss.Allows(n.Asked()) })
	if i < 0 {
		d.object = p.objectForNeed(n)
		return d
	}
	d.loss = losses[i]
	binding := bindingID(d.loss.Binding.Ref)
	switch now := p.after.Policy.Binding(d.loss.Binding.Ref); {
	// The workload runs as another account, and the binding stays as it is.
	case now != nil && slices.Equal(now.Users, d.loss.Binding.Users) && !d.loss.Binding.Names(n.Identity().LoggedIn()):
		d.object = p.locate(workloadID(p.newByUser[d.who.User][0]))
	case now == nil || now.Role != d.loss.Role.Ref || !now.Names(n.Identity().LoggedIn()):
		d.object = p.locate(binding)
	default:
		d.object = p.locate(append(p.partsOf(p.before, d.loss.Role), binding)...)
	}
	return d
}

// objectForNeed returns the role that should grant a new need, or else the workload that has the need.
func (p *prediction) objectForNeed(n *diagnose.Denial) *manifest.Object {
	var ids []manifest.ID
	grants := p.after.Policy.GrantsIn([]string{"", n.Request.Namespace}, n.Identity())
	isCause := func(g rbac.Grant) bool { return g.Binding == n.Cause.Binding }
	for _, grant := range report.Prefer(grants, isCause) {
		id := roleID(grant.Binding.Role)
		if grant.Role == nil {
			id = bindingID(grant.Binding.Ref)
		}
		if p.Applied.Objects[id] != nil {
			ids = append(ids, id)
		}
	}
	var workload string
	for _, component := range p.after.plan.Components {
		if component.Name == n.Component {
			workload = component.Workload
		}
	}
	kind, path, _ := strings.Cut(workload, " ")
	namespace, name, _ := strings.Cut(path, "/")
	return p.locate(append(ids, manifest.ID{Kind: kind, Namespace: namespace, Name: name})...)
}

// brokenBinding returns the result about the binding that should grant d's request, if that binding would be
// broken.
func (p *prediction) brokenBinding(d predictedDenial) (report.Result, bool) {
	if binding := cmp.Or(d.loss.Binding, d.object.Binding); binding != nil {
		if result, isBroken := p.missingRole[binding.String()]; isBroken {
			return result, true
		}
	}
	for _, s := range p.misbound[d.who.User] {
		if s.Allows(d.Asked()) && (d.loss.Binding == nil || d.loss.Role.Ref == s.Role.Ref) {
			return s.result, true
		}
	}
	return report.Result{}, false
}

// ObjectAtFault implements diagnose.Manifests.
func (p *prediction) ObjectAtFault(n *diagnose.Denial) string {
	d := p.predictDenial(n)
	if broken, isBroken := p.brokenBinding(d); isBroken {
		return broken.Target
	}
	return d.object.String()
}

// Explain implements diagnose.Manifests.
func (p *prediction) Explain(denials []*diagnose.Denial) report.Result {
	var group []predictedDenial
	for _, n := range denials {
		d := p.predictDenial(n)
		n.Message = fmt.Sprintf("%s: It is granted today, and would not be.", d.object.At)
		if d.isNeed() {
			n.Message = fmt.Sprintf("%s: It needs this, and would be denied.", d.object.At)
		}
		// Needs come first, and have impacts of their own.
		group = append(group, d)
		if !group[0].isNeed() {
			n.Impact = cmp.Or(n.Impact, "Whatever relies on these requests would be refused.")
		}
	}
	first, object := group[0], group[0].object
	if broken, isBroken := p.brokenBinding(first); isBroken {
		broken.Message += "\n" + p.describeDenied(group)
		broken.Impact = "" // The diagnosis gives it the impacts of its consequences.
		return broken
	}
	what := "would change"
	switch {
	case first.loss.Binding == nil && object.Workload != nil:
		what = "has needs that no role in the manifests meets"
	case first.loss.Binding == nil:
		what = "lacks what the new version needs"
	case p.Applied.Objects[object.ID] == nil:
		what = "would be removed"
	case object.Workload != nil:
		what = "would run as another account"
	}
	component := p.nameOf(first.who.User)
	if first.isNeed() {
		component = first.Component
	}
	return report.Result{
		Key:    keyOf(report.CheckGrant, component, object.String()),
		Status: report.Warning, Reason: report.ReasonDenied, Fix: p.manifestFix(group), At: object.At,
		Message: fmt.Sprintf("%s: %s %s.\n%s", object.At, object, what, p.describeDenied(group)),
	}
}

// describeDenied returns a line for each of the first few identities that would be denied.
func (p *prediction) describeDenied(group []predictedDenial) string {
	const shown = 3
	var lines []string
	identities := report.GroupBy(group, func(d predictedDenial) string { return d.who.String() })
	for _, own := range identities[:min(len(identities), shown)] {
		own = own[:min(len(own), maxReviews)]
		requests := report.GroupBy(own, func(d predictedDenial) report.Request { return d.Request })
		listed := report.List(requests, func(same []predictedDenial) string {
			return same[0].Request.ForNode("<node>").Describe()
		})
		lines = append(lines, fmt.Sprintf("It would deny %s: %s.", p.describe(own[0].who), listed))
	}
	if len(identities) > shown {
		lines = append(lines, fmt.Sprintf("It affects %d more identities, which -v lists.", len(identities)-shown))
	}
	isOfAccount := func(d predictedDenial) bool { return isAccount(d.who) }
	if p.Client != nil && !slices.ContainsFunc(group, isOfAccount) {
		lines = append(lines, "Only RBAC was evaluated. "+
			"If the cluster has an authorizer after RBAC, such as a cloud's, the loss is uncertain.")
	}
	return strings.Join(lines, "\n")
}

// manifestFix says what to change in the manifests.
func (p *prediction) manifestFix(group []predictedDenial) report.Fix {
	first, object, lost := group[0], group[0].object, group[0].loss
	isPlainRole := object.Role != nil && object.Role.Aggregation == nil
	wasAggregated := lost.Role != nil && lost.Role.Aggregation != nil
	var fix report.Fix
	switch {
	case p.Applied.Objects[object.ID] == nil && lost.Binding != nil:
		fix = advise("Keep %s in the manifests, as it is at %s.", object, object.At).And(p.hookAdvice(object.ID))
	case object.Binding != nil && lost.Binding != nil && object.Binding.Role == lost.Role.Ref:
		dropped := report.List(slices.DeleteFunc(lost.Binding.Subjects(), object.Binding.Names), rbac.Subject.String)
		fix = advise("At %s, keep among the subjects: %s.", object.At, cmp.Or(dropped, first.who.String()))
	case isPlainRole && wasAggregated && p.changesLabels(object.Role):
		fix = advise("At %s, keep the labels by which %s aggregates this role.", object.At, lost.Role.AsRole())
	case isPlainRole:
		fix = advise("At %s, add these under rules:", object.At).And(rulesOf(group))
	default:
		role, namespace := "ClusterRole", first.Request.Namespace
		isElsewhere := func(d predictedDenial) bool { return d.Request.Namespace != namespace }
		if namespace != "" && !slices.ContainsFunc(group, isElsewhere) {
			role = "Role in " + namespace
		}
		who := first.who.OnNode("<node>")
		fix = advise("Add a %s with these rules to the manifests, and bind it to %s:", role, who).And(rulesOf(group))
		if p.after.LacksAccount(who.User) {
			fix = advise("If serviceAccountName is a mistake, correct it, and ignore the rest of this fix.").And(fix)
		}
	}
	if first.who.IsPerson() && lost.Binding != nil && p.isReplaced(lost) {
		fix = fix.And(advise("To change a name, bind both first, and remove the old name once logins carry the new name."))
	}
	if !first.isNeed() {
		fix = fix.And(advise("If the loss is meant, accept it."))
	}
	return fix
}

// hookAdvice explains why an object would not exist although the manifests have it, if it is a hook.
func (p *prediction) hookAdvice(id manifest.ID) report.Fix {
	if hook := p.hook(id); hook != nil {
		return advise("At %s it is a hook, which this upgrade does not run or does not leave in place.", hook.At)
	}
	return report.Fix{}
}

func (p *prediction) changesLabels(role *rbac.Role) bool {
	old := p.before.Policy.Role(role.Ref)
	return old != nil && old.Labels != role.Labels
}

// rulesOf returns a line of YAML for each rule that would end the denials. Each is
// written as JSON, so that a line break in a name stays escaped.
func rulesOf(group []predictedDenial) report.Fix {
	var fix report.Fix
	seen, isListed := map[string]bool{}, map[[2]string]bool{}
	for _, d := range group {
		rules := rbac.RulesFor([]report.Request{d.Request})
		if d.loss.Binding != nil {
			id := [2]string{d.who.String(), d.loss.Binding.String()}
			if rules = d.loss.Rules; isListed[id] {
				continue
			}
			isListed[id] = true
		}
		for _, rule := range rules {
			if text, _ := json.Marshal(rule); !seen[string(text)] {
				seen[string(text)], fix.Advice = true, append(fix.Advice, "- "+string(text))
			}
		}
	}
	return fix
}
