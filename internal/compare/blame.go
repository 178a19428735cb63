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

// harm is a denial that the change would bring.
type harm struct {
	*diagnose.Denial
	who rbac.Subject
	// loss is what allows it today, and is zero for a new need. object is the one to put right.
	loss   rbac.Change
	object *manifest.Object
}

// isNeed reports whether a profile or the configuration asks for the request.
func (h harm) isNeed() bool { return h.Check != report.CheckGrant }

func (f *forecast) harmOf(n *diagnose.Denial) harm {
	h := harm{Denial: n, who: rbac.Subject(n.Who)}
	losses := f.losses[h.who.String()]
	i := slices.IndexFunc(losses, func(loss rbac.Change) bool { return loss.Allows(n.Asked()) })
	if i < 0 {
		h.object = f.homeOf(n)
		return h
	}
	h.loss = losses[i]
	binding := bindingID(h.loss.Binding.Ref)
	switch now := f.after.Policy.Binding(h.loss.Binding.Ref); {
	// It has another account, and the binding stays as it is.
	case now != nil && slices.Equal(now.Users, h.loss.Binding.Users) && !h.loss.Binding.Names(n.Identity().LoggedIn()):
		h.object = f.place(workloadID(f.users[h.who.User][0]))
	case now == nil || now.Role != h.loss.Role.Ref || !now.Names(n.Identity().LoggedIn()):
		h.object = f.place(binding)
	default:
		h.object = f.place(append(f.partsOf(f.before, h.loss.Role), binding)...)
	}
	return h
}

// homeOf returns the role in which a new need belongs, or else the workload that has it.
func (f *forecast) homeOf(n *diagnose.Denial) *manifest.Object {
	var ids []manifest.ID
	grants := f.after.Policy.GrantsIn([]string{"", n.Request.Namespace}, n.Identity())
	for _, grant := range report.Prefer(grants, func(g rbac.Grant) bool { return g.Binding == n.Cause.Binding }) {
		id := roleID(grant.Binding.Role)
		if grant.Role == nil {
			id = bindingID(grant.Binding.Ref)
		}
		if f.Applied.Objects[id] != nil {
			ids = append(ids, id)
		}
	}
	var workload string
	for _, component := range f.after.plan.Components {
		if component.Name == n.Component {
			workload = component.Workload
		}
	}
	kind, path, _ := strings.Cut(workload, " ")
	namespace, name, _ := strings.Cut(path, "/")
	return f.place(append(ids, manifest.ID{Kind: kind, Namespace: namespace, Name: name})...)
}

// brokenBinding returns the result about the binding that h goes through, if that would be broken.
func (f *forecast) brokenBinding(h harm) (report.Result, bool) {
	binding := cmp.Or(h.loss.Binding, h.object.Binding)
	if binding != nil {
		if result, isBroken := f.missingRole[binding.String()]; isBroken {
			return result, true
		}
	}
	for _, s := range f.strays[h.who.User] {
		if s.Allows(h.Asked()) && (h.loss.Binding == nil || h.loss.Role.Ref == s.Role.Ref) {
			return s.result, true
		}
	}
	return report.Result{}, false
}

// Blame implements diagnose.Manifests.
func (f *forecast) Blame(n *diagnose.Denial) string {
	h := f.harmOf(n)
	if broken, isBroken := f.brokenBinding(h); isBroken {
		return broken.Target
	}
	return h.object.String()
}

// Explain implements diagnose.Manifests.
func (f *forecast) Explain(denials []*diagnose.Denial) report.Result {
	var group []harm
	for _, n := range denials {
		h := f.harmOf(n)
		if n.Message = fmt.Sprintf("%s: It is granted today, and would not be.", h.object.At); h.isNeed() {
			n.Message = fmt.Sprintf("%s: It needs this, and would be denied.", h.object.At)
		}
		// Needs come first, and have impacts of their own.
		if group = append(group, h); !group[0].isNeed() {
			n.Impact = cmp.Or(n.Impact, "Whatever relies on these requests would be refused.")
		}
	}
	first, object := group[0], group[0].object
	if broken, isBroken := f.brokenBinding(first); isBroken {
		broken.Message, broken.Impact = broken.Message+"\n"+f.victims(group), "" // It takes over the impacts of its consequences.
		return broken
	}
	what := "would change"
	switch {
	case first.loss.Binding == nil && object.Workload != nil:
		what = "has needs that no role in the manifests meets"
	case first.loss.Binding == nil:
		what = "lacks what the new version needs"
	case f.Applied.Objects[object.ID] == nil:
		what = "would be removed"
	case object.Workload != nil:
		what = "would run as another account"
	}
	component := f.nameOf(first.who.User)
	if first.isNeed() {
		component = first.Component
	}
	return report.Result{
		Key:    report.Key{Check: report.CheckGrant, Component: component, Target: object.String()},
		Status: report.Warning, Reason: report.ReasonDenied, Fix: f.remedy(group), At: object.At,
		Message: fmt.Sprintf("%s: %s %s.\n%s", object.At, object, what, f.victims(group)),
	}
}

// victims has a line for each of the first few identities.
func (f *forecast) victims(group []harm) string {
	const shown = 3
	var lines []string
	victims := report.GroupBy(group, func(h harm) string { return h.who.String() })
	for _, own := range victims[:min(len(victims), shown)] {
		requests := report.GroupBy(own[:min(len(own), maxReviews)], func(h harm) report.Request { return h.Request })
		listed := report.List(requests, func(same []harm) string { return same[0].Request.ForNode("<node>").InWords() })
		lines = append(lines, fmt.Sprintf("It would deny %s: %s.", f.describe(own[0].who), listed))
	}
	if len(victims) > shown {
		lines = append(lines, fmt.Sprintf("It hurts %d more identities, which -v lists.", len(victims)-shown))
	}
	if f.Client != nil && !slices.ContainsFunc(group, func(h harm) bool { _, _, isAccount := h.who.ServiceAccount(); return isAccount }) {
		lines = append(lines, "This goes by RBAC. If the cluster has an authorizer after it, such as a cloud's, the loss is uncertain.")
	}
	return strings.Join(lines, "\n")
}

// remedy says what to write in the manifests.
func (f *forecast) remedy(group []harm) report.Fix {
	first, object, lost := group[0], group[0].object, group[0].loss
	isPlainRole := object.Role != nil && object.Role.Aggregation == nil
	var fix report.Fix
	switch {
	case f.Applied.Objects[object.ID] == nil && lost.Binding != nil:
		fix = report.Advise(fmt.Sprintf("Keep %s in the manifests, as it is at %s.", object, object.At)).And(f.hookAdvice(object.ID))
	case object.Binding != nil && lost.Binding != nil && object.Binding.Role == lost.Role.Ref:
		dropped := report.List(slices.DeleteFunc(lost.Binding.Subjects(), object.Binding.Names), rbac.Subject.String)
		fix = report.Advise(fmt.Sprintf("At %s, keep among the subjects: %s.", object.At, cmp.Or(dropped, first.who.String())))
	case isPlainRole && lost.Role != nil && lost.Role.Aggregation != nil && object.Role.Labels != f.labelsBefore(object):
		fix = report.Advise(fmt.Sprintf("At %s, keep the labels by which %s takes in its rules.", object.At, lost.Role.AsRole()))
	case isPlainRole:
		fix = report.Advise(fmt.Sprintf("At %s, add these under rules:", object.At)).And(rulesOf(group))
	default:
		where, namespace := "ClusterRole", first.Request.Namespace
		if namespace != "" && !slices.ContainsFunc(group, func(h harm) bool { return h.Request.Namespace != namespace }) {
			where = "Role in " + namespace
		}
		advice := fmt.Sprintf("Add a %s with these rules to the manifests, and bind it to %s:", where, first.who.OnNode("<node>"))
		fix = report.Advise(advice).And(rulesOf(group))
	}
	if first.who.IsPerson() && lost.Binding != nil && f.isReplaced(lost) {
		fix = fix.And(report.Advise("To change a name, bind both first, and remove the old one once logins carry the new one."))
	}
	if !first.isNeed() {
		fix = fix.And(report.Advise("If the loss is meant, accept it."))
	}
	return fix
}

// hookAdvice explains why an object goes though the manifests have it.
func (f *forecast) hookAdvice(id manifest.ID) report.Fix {
	if i := slices.IndexFunc(f.Applied.Hooks, func(hook *manifest.Object) bool { return hook.ID == id }); i >= 0 {
		return report.Advise(fmt.Sprintf("At %s it is a hook, which this upgrade does not run or does not leave in place.", f.Applied.Hooks[i].At))
	}
	return report.Fix{}
}

func (f *forecast) labelsBefore(object *manifest.Object) rbac.Tags {
	if old := f.before.Policy.Role(object.Role.Ref); old != nil {
		return old.Labels
	}
	return object.Role.Labels
}

// rulesOf returns a line of YAML for each rule that would end the denials. Each is
// written as JSON, so that a line break in a name stays escaped.
func rulesOf(group []harm) report.Fix {
	var fix report.Fix
	seen, isListed := map[string]bool{}, map[[2]string]bool{}
	for _, h := range group {
		rules := rbac.RulesFor([]report.Request{h.Request})
		if h.loss.Binding != nil {
			id := [2]string{h.who.String(), h.loss.Binding.String()}
			if rules = h.loss.Rules; isListed[id] {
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
