// Package needs adds to what profiles say a component needs: whatever it lacks
// of the grants that it should hold. It compares objects, and asks nothing, so a
// healthy cluster costs no review.
package needs

import (
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Extend returns components with the requests that they lack, and policy with
// what it should be.
func Extend(p *plan.Plan, components []plan.Component, policy *rbac.Policy) ([]plan.Component, *rbac.Policy) {
	if policy == nil || p.Stock == nil {
		return components, policy
	}
	expectations := rbac.Expectations{Shipped: policy.Shipped(p.Stock), Own: map[string][]*rbac.Expected{}}
	extended := slices.Clone(components)
	// A grant that many share is reviewed for the first of them.
	claimed := map[claim]bool{}
	for i, component := range extended {
		if !component.Stock {
			continue
		}
		who := rbac.Subject{User: component.Identity.User, Groups: component.Identity.Groups}
		expectations.Own[who.User] = policy.Rebound(who, expectations.Shipped)
		for _, expected := range expectations.Of(who) {
			if expected.Optional {
				continue
			}
			for _, request := range policy.Lacking(who, expected) {
				if c := (claim{expected, request}); !claimed[c] {
					claimed[c] = true
					extended[i] = withNeed(extended[i], request)
				}
			}
		}
	}
	return extended, policy.Expecting(expectations)
}

type claim struct {
	expected *rbac.Expected
	request  report.Request
}

// withNeed adds request as a warning, unless the component's profile says more.
func withNeed(component plan.Component, request report.Request) plan.Component {
	if slices.ContainsFunc(component.Permissions, func(p plan.Permission) bool { return p.Request == request }) {
		return component
	}
	need := plan.Permission{Request: request, Severity: report.Warning}
	if i := slices.IndexFunc(component.IfLost, func(p plan.Permission) bool { return rbac.Covers(p.Request, request) }); i >= 0 {
		need.Severity, need.Impact = component.IfLost[i].Severity, component.IfLost[i].Impact
	}
	component.Permissions = append(slices.Clip(component.Permissions), need)
	return component
}
