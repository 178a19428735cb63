package rbac

import (
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Stock is the RBAC that one version of Kubernetes, and its kubeadm, make.
type Stock struct {
	Grants []StockGrant
	// Inexact is set when the server's version is not the one that was recorded.
	Inexact bool
}

// StockGrant is a stock binding with its role.
type StockGrant struct {
	Grant
	// KubeadmBinding and KubeadmRole are set for what kubeadm makes.
	KubeadmBinding, KubeadmRole bool
	// GatedBinding is set when a feature gate can take the binding away, and
	// GatedRules are what one can take from the role.
	GatedBinding bool
	GatedRules   []rbacv1.PolicyRule
}

// Shipped returns the grants of stock that this cluster should have. It leaves
// out what is absent on purpose, going by what else is there.
func (p *Policy) Shipped(stock *Stock) []*Expected {
	isKubeadm := slices.ContainsFunc(stock.Grants, func(g StockGrant) bool {
		return strings.HasPrefix(g.Binding.Name, "kubeadm:") && p.bindings[g.Binding.Ref] != nil
	})
	open := p.openGates(stock)
	var shipped []*Expected
	for _, g := range stock.Grants {
		binding, role := p.bindings[g.Binding.Ref], p.roles[g.Role.Ref]
		e := &Expected{Grant: g.Grant, Evidence: report.Shipped}
		e.Optional = g.KubeadmBinding && !g.KubeadmRole && binding == nil
		mayBeAbsent := g.KubeadmRole || g.GatedBinding || stock.Inexact
		if (g.KubeadmBinding && !isKubeadm) || (mayBeAbsent && binding == nil && role == nil) || p.isFrozen(e) {
			continue
		}
		switch {
		case stock.Inexact && role != nil:
			e.Role = role // Another version may have taken rules away.
		case !g.GatedBinding: // A gate that makes a whole role is on if that role is here.
			e.Gated = slices.DeleteFunc(slices.Clone(g.GatedRules), func(rule rbacv1.PolicyRule) bool {
				return slices.ContainsFunc(rule.APIGroups, func(group string) bool { return open[group] })
			})
		}
		shipped = append(shipped, e)
	}
	return shipped
}

// openGates returns the API groups whose feature gate must be on: stock roles
// name them only behind a gate, and one of this cluster's stock roles does.
func (p *Policy) openGates(stock *Stock) map[string]bool {
	open, always := map[string]bool{}, map[string]bool{}
	for _, g := range stock.Grants {
		for _, rule := range Subtract(g.Role.Rules, g.GatedRules) {
			for _, group := range rule.APIGroups {
				always[group] = true
			}
		}
		if live := p.roles[g.Role.Ref]; live != nil && g.GatedRules != nil {
			for _, rule := range live.Rules {
				for _, group := range rule.APIGroups {
					open[group] = true
				}
			}
		}
	}
	maps.DeleteFunc(open, func(group string, _ bool) bool { return always[group] })
	return open
}

// Rebound returns the grants in which a distribution's own binding gives who a
// stock role. Each has the role as it is shipped.
func (p *Policy) Rebound(who Subject, shipped []*Expected) []*Expected {
	var expected []*Expected
	for _, binding := range p.bindingsOf(who) {
		isStock := slices.ContainsFunc(shipped, func(e *Expected) bool { return e.Binding.Ref == binding.Ref })
		if i := slices.IndexFunc(shipped, func(e *Expected) bool { return e.Role.Ref == binding.Role }); i >= 0 && !isStock {
			expected = append(expected, &Expected{
				Grant: Grant{binding, shipped[i].Role}, Evidence: report.Shipped, Gated: shipped[i].Gated, IsRebound: true,
			})
		}
	}
	return expected
}

// Controllers returns the accounts in kube-system under which the built-in controllers run.
func (s *Stock) Controllers() []string {
	var accounts []string
	for _, g := range s.Grants {
		for _, who := range g.Binding.Subjects() {
			if _, name, ok := who.ServiceAccount(); ok && strings.HasPrefix(g.Binding.Name, "system:controller:") {
				accounts = append(accounts, name)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(accounts)))
}
