// Package needs says which requests should be allowed, each with its evidence. To
// what the plan declares, it adds whatever a component lacks of the grants that
// Kubernetes ships for it, that it was seen to hold, or that seem meant for it. It
// compares objects, so a healthy cluster costs no review. It does no I/O.
package needs

import (
	"cmp"
	"math"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// These bound the reviews and series of one account: so many requests of so many grants.
	maxRequests = 10
	maxGrants   = 4
	// maxNew is more than any version has added to one stock role.
	maxNew = 100
	// maxTenantGrants bounds one subject's new needs in tenants' namespaces.
	maxTenantGrants = 50
	// maxCounted bounds the requests that one grant is taken to stand for.
	maxCounted = 10_000
)

// Needs is what is to be reviewed.
type Needs struct {
	Components []plan.Component
	// Policy knows what it should be. It is nil if the view has none.
	Policy *rbac.Policy
	// Findings are what takes no review.
	report.Findings
}

// Of adds to components, which are those of p whose identities are known.
func Of(v *cluster.View, p *plan.Plan, components []plan.Component) Needs {
	if v.Policy == nil {
		return Needs{Components: components, Findings: report.Findings{History: v.HistorySource}}
	}
	b := &builder{
		platform: PlatformOf(p, v), Needs: Needs{Components: slices.Clone(components), Policy: v.Policy, Findings: report.Findings{History: v.HistorySource}},
		at:           map[string]int{},
		expectations: rbac.Expectations{Own: map[string][]*rbac.Expected{}, Orphaned: v.Orphaned, Had: v.Had, Trusts: p.Watch.Trusts},
	}
	for i, component := range components {
		b.at[component.Name] = i
	}
	if p.Stock != nil {
		b.expectations.Shipped = v.Policy.Shipped(p.Stock)
		for _, component := range components {
			if component.Stock {
				b.addStock(component)
			}
		}
		// Where the stock policy is known, it says more than the history can.
		if p.Stock.Inexact {
			b.addBuiltIn()
		}
		b.addNew(v.NewNeeds, func(plan.Component) bool { return true })
		// Any other holder may still run an older version.
		b.addNew(v.Policy.MissedAdditions(p.Stock), func(c plan.Component) bool { return c.Stock })
	}
	b.addExposure()
	if v.Inventory != nil {
		b.addWorkloads()
	}
	for _, outsider := range v.ExternalUsers {
		b.addOutsider(outsider)
	}
	for _, holder := range v.Others {
		b.addHolder(holder)
	}
	b.Components = slices.DeleteFunc(b.Components, func(c plan.Component) bool { return len(c.Permissions) == 0 })
	b.Policy = v.Policy.Expecting(b.expectations)
	return b.Needs
}

// builder is one call of Of.
type builder struct {
	Needs
	platform     *Platform
	expectations rbac.Expectations
	// at is the index in Components of each component, by name.
	at map[string]int
}

func (b *builder) addStock(component plan.Component) {
	who := component.Identity.Who()
	b.expectations.Own[who.User] = b.Policy.Rebound(who, b.expectations.Shipped)
	for _, e := range b.expectations.Of(who) {
		if e.Optional || e.Evidence != report.Shipped || !b.platform.Trusts(e.Binding.Namespace) {
			continue
		}
		need, limit := plan.Permission{Evidence: report.Shipped}, math.MaxInt
		if component.Unvouched {
			need.Evidence = report.Guessed
		}
		if rules := b.Policy.Lacking(who, e); len(rules) > 0 {
			if e.Binding.IsWideFor(who) {
				limit = maxRequests // Every component has lost the same.
			}
			b.add(component, rules, e.Binding.Namespace, need, limit)
		}
	}
}

// addHolder lists a subject's losses under its own name.
func (b *builder) addHolder(holder cluster.SubjectLosses) {
	who := holder.Who
	component := plan.Component{
		Name: who.OnNode("<node>").String(), Check: report.CheckGrant, Identity: &plan.Identity{User: who.User, Groups: who.Groups},
	}
	for _, planned := range b.platform.Components {
		if planned.Identity != nil && planned.Identity.Who().String() == who.String() {
			component.IfLost = append(component.IfLost, planned.IfLost...)
		}
	}
	listed := map[report.Request]bool{}
	for _, loss := range holder.Losses {
		need := plan.Permission{Evidence: b.platform.evidenceOf(who, loss.Binding), Harm: holder.Harmful[loss.Binding.Ref]}
		need.Impact = holder.Impact
		for _, need.Request = range rbac.Expand(loss.Rules, loss.Binding.Namespace, max(1, holder.Limit-len(listed))) {
			if !listed[need.Request] {
				listed[need.Request], component.Permissions = true, append(component.Permissions, rated(component, need))
			}
		}
	}
	b.Components = append(b.Components, component)
}

// add has the requests of rules reviewed for component. Those past limit are only counted.
// It reports whether any is new, and not accepted.
func (b *builder) add(component plan.Component, rules []rbacv1.PolicyRule, namespace string, need plan.Permission, limit int) (isNews bool) {
	if _, known := b.at[component.Name]; !known {
		b.at[component.Name], b.Components = len(b.Components), append(b.Components, component)
	}
	own := &b.Components[b.at[component.Name]]
	own.Permissions = slices.Clone(own.Permissions)
	// A component's own impact is that of the requests which its profile names.
	need.Impact = cmp.Or(need.Impact, component.Name+" cannot do the part of its work that takes these requests.")
	// What is accepted uses up no limit, or it would hide the rest. A pattern may accept any number, so it has its own.
	patternLimit := limit
	for _, need.Request = range rbac.Expand(rules, namespace, maxCounted) {
		accepted := b.acceptanceOf(own.Key(need.Request))
		switch i := slices.IndexFunc(own.Permissions, func(p plan.Permission) bool { return p.Request == need.Request }); {
		case i >= 0 && own.Permissions[i].Evidence == report.Guessed && !own.Permissions[i].Forbidden:
			own.Permissions[i].Evidence, own.Permissions[i].Harm = need.Evidence, need.Harm
		case i >= 0:
		case accepted != nil && len(accepted.Targets) > 0:
			own.Permissions = append(own.Permissions, rated(*own, need))
		case accepted != nil && patternLimit > 0:
			own.Permissions, patternLimit = append(own.Permissions, rated(*own, need)), patternLimit-1
		case accepted != nil:
		case limit == 0:
			own.Permissions[len(own.Permissions)-1].Untried++
		default:
			own.Permissions, limit, isNews = append(own.Permissions, rated(*own, need)), limit-1, true
		}
	}
	return isNews
}

// acceptanceOf returns the first that covers a denial at key, or nil.
func (b *builder) acceptanceOf(key report.Key) *config.Acceptance {
	for i, a := range b.platform.Accept {
		if a.Matches(report.Result{Key: key, Reason: report.ReasonDenied}, b.platform.View.Now) {
			return &b.platform.Accept[i]
		}
	}
	return nil
}

// rated gives need the severity and impact that component's profile has for losing it.
func rated(component plan.Component, need plan.Permission) plan.Permission {
	if i := slices.IndexFunc(component.IfLost, func(p plan.Permission) bool { return rbac.Covers(p.Request, need.Request) }); i >= 0 {
		need.Severity, need.Impact = component.IfLost[i].Severity, component.IfLost[i].Impact
	}
	return need
}
