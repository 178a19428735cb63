package needs

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// addExposure adds a forbidden request for each binding that lets everyone escalate. Bindings in tenants'
// namespaces are left out.
func (b *builder) addExposure() {
	const name = "everyone"
	if slices.Contains(b.platform.Disabled, name) {
		return
	}
	seen := map[*rbac.Binding]bool{}
	for _, who := range rbac.Everyone() {
		component := plan.Component{
			Name:     name + "/" + who.User + cmp.Or(who.Groups...),
			Identity: &plan.Identity{User: who.User, Groups: who.Groups, Method: report.MethodSubject},
		}
		for _, grant := range b.Policy.Grants(who) {
			binding := grant.Binding
			isFull := len(component.Permissions) == maxRequests
			if isFull || grant.Role == nil || seen[binding] || !b.platform.Trusts(binding.Namespace) {
				continue
			}
			for _, rule := range grant.Role.Rules {
				request, escalation := rbac.UnsafeForEveryone(rule, binding.Namespace)
				if escalation == "" || b.isForbidden(binding) || indexOf(component.Permissions, request) >= 0 {
					continue
				}
				seen[binding] = true
				component.Permissions = append(component.Permissions, plan.Permission{
					Request: request, Forbidden: true, Severity: report.Failing,
					Impact: fmt.Sprintf("Everyone in %s can %s.", who, escalation),
				})
				break
			}
		}
		b.Components = append(b.Components, component)
	}
}

// isForbidden reports whether binding allows a request that a component forbids, and so is reported already.
func (b *builder) isForbidden(binding *rbac.Binding) bool {
	return slices.ContainsFunc(b.Components, func(c plan.Component) bool {
		who := c.Identity.Who()
		return slices.ContainsFunc(c.Permissions, func(p plan.Permission) bool {
			return p.Forbidden && b.Policy.Allowing(who, p.Request) == binding
		})
	})
}
