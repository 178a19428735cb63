// Package needs lists the requests that should be allowed, each with its evidence. To those that the plan
// declares, it adds whatever a component lacks of its stock, past or likely grants. It compares RBAC
// objects without I/O, so a healthy cluster costs no further review.
// It is in the facts layer, and may import only that and the client, model and base layers.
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
	// maxGrants and maxRequests limit an account's reviews and series: the lost grants, and the requests of each.
	maxRequests = 10
	maxGrants   = 4
	// maxNew is more than any version has added to one stock role.
	maxNew = 100
	// maxTenantGrants bounds one subject's new needs in tenants' namespaces.
	maxTenantGrants = 50
	// maxCounted limits the requests that one grant is expanded to.
	maxCounted = 10_000
)

// Needs is what is to be reviewed.
type Needs struct {
	Components []plan.Component
	// Policy has its Expectations set. It is nil if the view has no policy.
	Policy *rbac.Policy
	// Findings are the results that need no review.
	report.Findings
}

// Of returns the needs of a cluster. components are those of p whose identities are known.
func Of(v *cluster.View, p *plan.Plan, components []plan.Component) Needs {
	findings := report.Findings{History: v.HistorySource}
	if v.Policy == nil {
		return Needs{Components: components, Findings: findings}
	}
	b := &builder{
		Needs:    Needs{Components: slices.Clone(components), Policy: v.Policy, Findings: findings},
		platform: PlatformOf(p, v),
		at:       map[string]int{},
		expectations: rbac.Expectations{
			Own: map[string][]*rbac.Expected{}, Orphaned: v.Orphaned, Had: v.Had, Trusts: p.Watch.Trusts,
		},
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
		// The history is used only where the stock policy of the server's version is not known.
		if p.Stock.Inexact {
			b.addBuiltIn()
		}
		b.addNew(v.NewNeeds, func(plan.Component) bool { return true })
		// Only stock components count, since any other holder of the role may still run an older version.
		b.addNew(v.Policy.MissedAdditions(p.Stock), func(c plan.Component) bool { return c.Stock })
	}
	b.addExposure()
	if v.Inventory != nil {
		b.addWorkloads()
	}
	for _, user := range v.ExternalUsers {
		b.addExternalUser(user)
	}
	for _, holder := range v.Others {
		b.addHolder(holder)
	}
	b.Components = slices.DeleteFunc(b.Components, func(c plan.Component) bool { return len(c.Permissions) == 0 })
	b.Policy = v.Policy.Expecting(b.expectations)
	return b.Needs
}

// builder holds the state of one call of Of.
type builder struct {
	Needs
	platform     *Platform
	expectations rbac.Expectations
	// at is the index in Components of each component, by name.
	at map[string]int
}

// addStock adds what component lacks of the grants that Kubernetes ships for it.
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

// addHolder adds the losses of a subject as a component that is named after the subject.
func (b *builder) addHolder(holder cluster.SubjectLosses) {
	who := holder.Who
	component := plan.Component{
		Name: who.OnNode("<node>").String(), Check: report.CheckGrant,
		Identity: &plan.Identity{User: who.User, Groups: who.Groups},
	}
	for _, planned := range b.platform.Components {
		if planned.Identity != nil && planned.Identity.Who().String() == who.String() {
			component.IfLost = append(component.IfLost, planned.IfLost...)
		}
	}
	listed := map[report.Request]bool{}
	for _, loss := range holder.Losses {
		need := plan.Permission{
			Evidence: b.platform.evidenceOf(who, loss.Binding),
			Harm:     holder.Harmful[loss.Binding.Ref], Impact: holder.Impact,
		}
		for _, need.Request = range rbac.Expand(loss.Rules, loss.Binding.Namespace, max(1, holder.Limit-len(listed))) {
			if !listed[need.Request] {
				listed[need.Request] = true
				component.Permissions = append(component.Permissions, withSeverity(component, need))
			}
		}
	}
	b.Components = append(b.Components, component)
}

// add adds the requests of rules to component's permissions, each as a copy of need. Requests past limit
// are only counted. It reports whether it added a request that is not accepted.
func (b *builder) add(
	component plan.Component, rules []rbacv1.PolicyRule, namespace string, need plan.Permission, limit int,
) (added bool) {
	if _, known := b.at[component.Name]; !known {
		b.at[component.Name] = len(b.Components)
		b.Components = append(b.Components, component)
	}
	own := &b.Components[b.at[component.Name]]
	own.Permissions = slices.Clone(own.Permissions)
	// component.Impact describes only the requests that its profile names, so it is not used here.
	need.Impact = cmp.Or(need.Impact, component.Name+" cannot do the part of its work that needs these requests.")
	// Accepted requests do not count against limit, or they would hide the rest. A pattern may accept any
	// number of requests, so those have a separate limit.
	patternLimit := limit
	for _, need.Request = range rbac.Expand(rules, namespace, maxCounted) {
		accepted := b.acceptanceOf(own.Key(need.Request))
		switch i := indexOf(own.Permissions, need.Request); {
		case i >= 0 && own.Permissions[i].Evidence == report.Guessed && !own.Permissions[i].Forbidden:
			own.Permissions[i].Evidence, own.Permissions[i].Harm = need.Evidence, need.Harm
		case i >= 0:
		case accepted != nil && len(accepted.Targets) > 0:
			own.Permissions = append(own.Permissions, withSeverity(*own, need))
		case accepted != nil && patternLimit > 0:
			own.Permissions = append(own.Permissions, withSeverity(*own, need))
			patternLimit--
		case accepted != nil:
		case limit == 0:
			own.Permissions[len(own.Permissions)-1].Untried++
		default:
			own.Permissions = append(own.Permissions, withSeverity(*own, need))
			limit--
			added = true
		}
	}
	return added
}

func indexOf(permissions []plan.Permission, request report.Request) int {
	return slices.IndexFunc(permissions, func(p plan.Permission) bool { return p.Request == request })
}

// acceptanceOf returns the first acceptance that matches a denial at key, or nil.
func (b *builder) acceptanceOf(key report.Key) *config.Acceptance {
	for i, a := range b.platform.Accept {
		if a.Matches(report.Result{Key: key, Reason: report.ReasonDenied}, b.platform.View.Now) {
			return &b.platform.Accept[i]
		}
	}
	return nil
}

// withSeverity gives need the severity and impact that component's profile has for losing it.
func withSeverity(component plan.Component, need plan.Permission) plan.Permission {
	i := slices.IndexFunc(component.IfLost, func(p plan.Permission) bool { return rbac.Covers(p.Request, need.Request) })
	if i >= 0 {
		need.Severity, need.Impact = component.IfLost[i].Severity, component.IfLost[i].Impact
	}
	return need
}
