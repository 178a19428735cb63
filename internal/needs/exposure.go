package needs

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// addExposure has a request reviewed for each binding that lets everyone escalate.
// What a tenant opens up in its own namespace is its own affair.
func (b *builder) addExposure() {
	const name = "everyone"
	seen := map[*rbac.Binding]bool{}
	for _, who := range rbac.Everyone() {
		component := plan.Component{Name: name + "/" + who.User + cmp.Or(who.Groups...), Identity: &plan.Identity{User: who.User, Groups: who.Groups, Method: report.MethodSubject}}
		for _, grant := range b.Policy.Grants(who) {
			binding := grant.Binding
			if grant.Role == nil || seen[binding] || !b.platform.Trusts(binding.Namespace) || len(component.Permissions) == maxRequests {
				continue
			}
			for _, rule := range grant.Role.Rules {
				request, way := rbac.UnsafeForEveryone(rule, binding.Namespace)
				if way == "" || b.isForbidden(binding) || slices.ContainsFunc(component.Permissions, func(p plan.Permission) bool { return p.Request == request }) {
					continue
				}
				seen[binding] = true
				component.Permissions = append(component.Permissions, plan.Permission{
					Request: request, Forbidden: true, Severity: report.Failing, Impact: fmt.Sprintf("Everyone in %s can %s.", who, way),
				})
				break
			}
		}
		if !slices.Contains(b.platform.Disabled, name) {
			b.Components = append(b.Components, component)
		}
	}
}

// isForbidden reports whether a component's own rules already tell of the binding.
func (b *builder) isForbidden(binding *rbac.Binding) bool {
	return slices.ContainsFunc(b.Components, func(c plan.Component) bool {
		who := c.Identity.Who()
		return slices.ContainsFunc(c.Permissions, func(p plan.Permission) bool { return p.Forbidden && b.Policy.Allowing(who, p.Request) == binding })
	})
}
