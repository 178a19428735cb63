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
func (e *extension) addExposure(p *plan.Plan) {
	const name = "everyone"
	seen := map[*rbac.Binding]bool{}
	for _, who := range rbac.Everyone() {
		component := plan.Component{Name: name + "/" + who.User + cmp.Or(who.Groups...), Identity: &plan.Identity{User: who.User, Groups: who.Groups, Method: report.MethodSubject}}
		for _, grant := range e.Policy.Grants(who) {
			binding := grant.Binding
			if grant.Role == nil || seen[binding] || (binding.Namespace != "" && !p.Watch.Trusts(binding.Namespace)) || len(component.Permissions) == maxRequests {
				continue
			}
			for _, rule := range grant.Role.Rules {
				request, way := rbac.OpensUp(rule, binding.Namespace)
				if way == "" || e.isForbidden(binding) || slices.ContainsFunc(component.Permissions, func(p plan.Permission) bool { return p.Request == request }) {
					continue
				}
				seen[binding] = true
				component.Permissions = append(component.Permissions, plan.Permission{
					Request: request, Forbidden: true, Severity: report.Failing, Impact: fmt.Sprintf("Everyone in %s can %s.", who, way),
				})
				break
			}
		}
		if !slices.Contains(p.Disabled, name) {
			e.Components = append(e.Components, component)
		}
	}
}

// isForbidden reports whether a component's own rules already tell of the binding.
func (e *extension) isForbidden(binding *rbac.Binding) bool {
	return slices.ContainsFunc(e.Components, func(c plan.Component) bool {
		who := rbac.Subject{User: c.Identity.User, Groups: c.Identity.Groups}
		return slices.ContainsFunc(c.Permissions, func(p plan.Permission) bool { return p.Forbidden && e.Policy.Allowing(who, p.Request) == binding })
	})
}
