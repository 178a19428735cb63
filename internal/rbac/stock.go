package rbac

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// controllerPrefix starts the names of the built-in controllers' roles and bindings.
const controllerPrefix = "system:controller:"

// Stock is the RBAC that one version of Kubernetes, and its kubeadm, make.
type Stock struct {
	// Minor is the version that was recorded.
	Minor  int
	Roles  []StockRole
	Grants []StockGrant
	// Inexact is set when the server's version is not the one that was recorded.
	Inexact bool
	// IsNewest is set when no later version was recorded.
	IsNewest bool
}

// StockRole is a stock role, bound or not.
type StockRole struct {
	*Role
	Kubeadm bool
	// Added has the rules that each version added to the role, the newest first.
	Added []Addition
}

// Addition is what one minor version added to a role that was there before.
type Addition struct {
	Minor int
	Rules []rbacv1.PolicyRule
}

// hasJustAdded reports whether the newest addition is from the server's own version.
func (s *Stock) hasJustAdded(added []Addition) bool {
	return !s.Inexact && len(added) > 0 && added[0].Minor == s.Minor
}

// Additions returns what each version added to a role, the newest first. forms has the role's rules by
// minor version.
func Additions(forms map[int][]rbacv1.PolicyRule) []Addition {
	var added []Addition
	minors := slices.Sorted(maps.Keys(forms))
	for i := len(minors) - 1; i > 0; i-- {
		form, previous := forms[minors[i]], forms[minors[i-1]]
		if reflect.DeepEqual(form, previous) { // Most versions leave a role as it was.
			continue
		}
		if rules := Subtract(form, previous); len(rules) > 0 {
			added = append(added, Addition{minors[i], rules})
		}
	}
	return added
}

// StockGrant is a stock binding with its role.
type StockGrant struct {
	Grant
	// KubeadmBinding and KubeadmRole are set for what kubeadm makes.
	KubeadmBinding, KubeadmRole bool
	// GatedBinding is set when a feature gate can remove the binding. GatedRules are the rules that a gate can
	// remove from the role.
	GatedBinding bool
	GatedRules   []rbacv1.PolicyRule
	// Added is the same as in its StockRole.
	Added []Addition
}

// Shipped returns the grants of stock that this cluster should have. It leaves
// out what is absent on purpose, going by what else is there.
func (p *Policy) Shipped(stock *Stock) []*Expected {
	isKubeadm, gated := p.IsKubeadm(stock), p.gatedIn(stock)
	var shipped []*Expected
	for _, g := range stock.Grants {
		binding, role := p.bindings[g.Binding.Ref], p.roles[g.Role.Ref]
		e := &Expected{Grant: g.Grant, Evidence: report.Shipped, Gated: gated(g)}
		e.Optional = g.KubeadmBinding && !g.KubeadmRole && binding == nil
		// Another version may lack a controller, but then nothing makes its account either.
		mayBeAbsent := g.KubeadmRole || g.GatedBinding || (stock.Inexact && !g.isForProgram())
		if (g.KubeadmBinding && !isKubeadm) || (mayBeAbsent && binding == nil && role == nil) || p.isFrozen(e) {
			continue
		}
		// If only the API server has written a role, any rule that it lacks is absent from that version. k3s and
		// MicroK8s run the server under names of their own.
		isUntouched := role != nil && len(role.Rules) > 0 &&
			slices.Contains([]string{"kube-apiserver", "k3s", "kubelite"}, role.Manager)
		switch {
		case stock.Inexact && role != nil && (isUntouched || role.Manager == "" || g.KubeadmRole):
			e.Role, e.Gated = role, nil
		case stock.Inexact:
			e.Substitute = stock.Minor
		// The recorded rules may have been added in a later patch release than the one that the server runs.
		case isUntouched && stock.hasJustAdded(g.Added):
			e.Gated = slices.Concat(e.Gated, Subtract(g.Added[0].Rules, role.Rules))
		}
		shipped = append(shipped, e)
	}
	return shipped
}

// IsKubeadm reports whether any of kubeadm's bindings is left.
func (p *Policy) IsKubeadm(stock *Stock) bool {
	return slices.ContainsFunc(stock.Grants, func(g StockGrant) bool {
		return strings.HasPrefix(g.Binding.Name, "kubeadm:") && p.bindings[g.Binding.Ref] != nil
	})
}

// isForProgram reports whether g is made for a controller or a control-plane program.
func (g StockGrant) isForProgram() bool {
	isController := strings.HasPrefix(g.Binding.Name, controllerPrefix)
	return !g.KubeadmBinding && (isController || slices.ContainsFunc(g.Binding.Users, IsControlPlane))
}

// gatedIn returns a function that gives the rules of a grant whose feature gate may be off. A gate is
// known to be on if one of the cluster's stock roles names an API group or resource that only gated rules
// name.
func (p *Policy) gatedIn(stock *Stock) func(StockGrant) []rbacv1.PolicyRule {
	always, named := sets.New[schema.GroupResource](), sets.New[schema.GroupResource]()
	for _, g := range stock.Grants {
		always.Insert(apisOf(Subtract(g.Role.Rules, g.GatedRules)...)...)
		if live := p.roles[g.Role.Ref]; live != nil && g.GatedRules != nil {
			named.Insert(apisOf(live.Rules...)...)
		}
	}
	enabled := named.Difference(always)
	return func(g StockGrant) []rbacv1.PolicyRule {
		if g.GatedBinding {
			return nil // A gate that makes a whole role is on if that role is here.
		}
		return report.Filter(g.GatedRules, func(rule rbacv1.PolicyRule) bool { return !enabled.HasAny(apisOf(rule)...) })
	}
}

// apisOf returns each API group that rules name, alone and with each of its resources.
func apisOf(rules ...rbacv1.PolicyRule) []schema.GroupResource {
	var apis []schema.GroupResource
	for _, rule := range rules {
		for _, group := range rule.APIGroups {
			for _, resource := range append([]string{""}, rule.Resources...) {
				apis = append(apis, schema.GroupResource{Group: group, Resource: resource})
			}
		}
	}
	return apis
}

// Reconciled returns p as it would be after an API server with this stock policy has started. That only
// adds, and skips objects with autoupdate=false. kubeadm's roles are updated only if they exist.
func (p *Policy) Reconciled(stock *Stock) *Policy {
	edit := Edit{Reconcile: true}
	for _, role := range stock.Roles {
		if !role.Kubeadm || p.roles[role.Ref] != nil {
			edit.Roles = append(edit.Roles, role.Role)
		}
	}
	for _, g := range stock.Grants {
		if !g.KubeadmBinding {
			edit.Bindings = append(edit.Bindings, g.Binding)
		}
	}
	roles, bindings := p.Objects()
	editedRoles, editedBindings := p.edited(edit)
	maps.Copy(roles, editedRoles)
	maps.Copy(bindings, editedBindings)
	return policyFrom(roles, bindings).Filled()
}

// Rebound returns the grants in which a distribution's own binding gives who a
// stock role. Each has the role as it is shipped.
func (p *Policy) Rebound(who Subject, shipped []*Expected) []*Expected {
	var expected []*Expected
	for _, binding := range p.bindingsOf(who) {
		isStock := slices.ContainsFunc(shipped, func(e *Expected) bool { return e.Binding.Ref == binding.Ref })
		i := slices.IndexFunc(shipped, func(e *Expected) bool { return e.Role.Ref == binding.Role })
		if i >= 0 && !isStock {
			expected = append(expected, &Expected{
				Grant: Grant{binding, shipped[i].Role}, Evidence: report.Shipped, IsRebound: true,
				Gated: shipped[i].Gated, Substitute: shipped[i].Substitute,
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
			if _, name, ok := who.ServiceAccount(); ok && strings.HasPrefix(g.Binding.Name, controllerPrefix) {
				accounts = append(accounts, name)
			}
		}
	}
	return sortedSet(accounts)
}

// BuiltIn returns the controllers and control-plane programs that the API server's own
// ClusterRoleBindings name. It goes by their label, and so holds for any version.
func (p *Policy) BuiltIn() []string {
	var users []string
	for user, bindings := range p.byUser {
		if slices.ContainsFunc(bindings, func(b *Binding) bool {
			return b.Namespace == "" && (strings.HasPrefix(b.Name, controllerPrefix) || IsControlPlane(user)) && b.IsStock()
		}) {
			users = append(users, user)
		}
	}
	return users
}
