package needs

import (
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// addBuiltIn adds what the controllers and control-plane programs were seen to lose.
func (b *builder) addBuiltIn() {
	for _, account := range b.platform.View.BuiltIn {
		who := rbac.Subject{User: account.User}
		component, isWatched := b.platform.ComponentOf(who.User)
		if _, name, isAccount := who.ServiceAccount(); isAccount && component.Name == "" {
			component = plan.Component{Name: name, Identity: &plan.Identity{User: who.User, Method: b.platform.Method}}
			isWatched = !slices.Contains(b.platform.Disabled, name)
		}
		for _, loss := range account.Losses {
			if rules := b.Policy.Lacking(who, loss.Expected); isWatched && component.Identity != nil && len(rules) > 0 {
				b.expectations.Own[who.User] = append(b.expectations.Own[who.User], loss.Expected)
				b.add(component, rules, loss.Binding.Namespace, plan.Permission{Evidence: report.Seen}, maxRequests)
			}
		}
	}
}

// addNew adds the new needs in grants that their subjects lack, for the components for which counts is true.
func (b *builder) addNew(grants []*rbac.Expected, counts func(plan.Component) bool) {
	// Tenants can bind one subject in any number of namespaces, so those are limited. The rest are reported as
	// the first are fixed.
	inTenants := map[string]int{}
	for _, e := range grants {
		isLacking := false
		for _, who := range e.Binding.Subjects() {
			component, isChecked := b.holderOf(who, e)
			isOverLimit := inTenants[component.Name] == maxTenantGrants && !b.platform.Trusts(e.Binding.Namespace)
			if !isChecked || !counts(component) || isOverLimit {
				continue
			}
			if rules := b.Policy.Lacking(who, e); len(rules) > 0 {
				need := plan.Permission{Evidence: e.Evidence, Impact: e.New.Impact}
				if b.platform.evidenceOf(who, e.Binding) == report.Guessed || component.Unvouched {
					need.Evidence = report.Guessed
				}
				if b.add(component, rules, e.Binding.Namespace, need, maxNew) && !b.platform.Trusts(e.Binding.Namespace) {
					inTenants[component.Name]++
				}
				isLacking = true
			}
		}
		if isLacking {
			b.expectations.New = append(b.expectations.New, e)
		}
	}
}

// holderOf returns the component that who is, or else one that is named after it.
func (b *builder) holderOf(who rbac.Subject, e *rbac.Expected) (component plan.Component, isChecked bool) {
	component, isWatched := b.platform.ComponentOf(who.User)
	switch {
	case component.Name != "" && !isWatched, b.platform.View.LacksAccount(who.User):
		return component, false
	// A stock binding names programs that may not run here.
	case component.Identity == nil && e.Evidence == report.Shipped && e.Binding.IsStock():
		return component, false
	case component.Identity == nil || component.Identity.User != who.User,
		b.platform.evidenceOf(who, e.Binding) == report.Guessed:
		component = plan.Component{Name: who.String(), Identity: &plan.Identity{User: who.User, Groups: who.Groups}}
	}
	// Another instance of a program, such as a second scheduler, is affected as the first is.
	if i, isKnown := b.at[e.New.Program]; isKnown && component.Name != e.New.Program {
		component.IfLost = slices.Concat(component.IfLost, b.Components[i].IfLost)
	}
	return component, true
}
