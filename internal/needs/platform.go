package needs

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Platform joins a plan to a view. It is the one place that says whose identity a
// user name is, and whether anyone vouches for it. It is never changed.
type Platform struct {
	*plan.Plan
	// View is nil in the node scope, where trust depends on the namespace alone.
	View     *cluster.View
	Accounts []Account

	byUser map[string]plan.Component
}

// Account is a watched service account with its component. That is the plan's first component for the
// account, or else a new one that is named after its oldest workload.
type Account struct {
	cluster.Account
	Component plan.Component
}

// PlatformOf returns the Platform of p and v. v may be nil.
func PlatformOf(p *plan.Plan, v *cluster.View) *Platform {
	platform := &Platform{Plan: p, View: v, byUser: map[string]plan.Component{}}
	for _, component := range slices.Backward(p.Components) {
		if identity := component.Identity; identity != nil {
			platform.byUser[cmp.Or(identity.User, identity.Usual.User)] = component
		}
	}
	delete(platform.byUser, "")
	delete(platform.byUser, rbac.Anonymous)
	for _, account := range cmp.Or(v, &cluster.View{}).Watched {
		// The plan also excludes the workloads of disabled components.
		account.Workloads = slices.DeleteFunc(slices.Clone(account.Workloads), func(w cluster.Workload) bool {
			return p.Watch.Excludes(w.Namespace, w.Name)
		})
		if len(account.Workloads) > 0 {
			platform.add(account)
		}
	}
	return platform
}

func (p *Platform) add(account cluster.Account) {
	first := account.Workloads[0]
	component, isPlanned := p.byUser[account.User]
	if !isPlanned {
		component = plan.Component{
			Name:     cmp.Or(account.Name, first.Path()),
			Impact:   first.String() + " cannot do the work that needs these requests.",
			Identity: &plan.Identity{User: account.User, Method: p.Method},
		}
	}
	component.Workload = cmp.Or(component.Workload, first.String())
	component.Unvouched = !account.Vouched
	p.byUser[account.User] = component
	if !slices.Contains(p.Disabled, component.Name) {
		p.Accounts = append(p.Accounts, Account{account, component})
	}
}

// ComponentOf returns the component that logs in as user. isWatched is false if there is none, or it is disabled.
func (p *Platform) ComponentOf(user string) (component plan.Component, isWatched bool) {
	who := rbac.Subject{User: user}
	if who.NodeName() != "" {
		user = rbac.NodeUserPrefix + report.NodeName
	}
	component, found := p.byUser[user]
	namespace, name, isAccount := who.ServiceAccount()
	switch {
	case found:
	case strings.HasPrefix(user+":", rbac.NodeUserPrefix):
		component.Name = "kubelet"
	case rbac.IsControlPlane(user):
		component.Name = strings.TrimPrefix(user, "system:")
	case isAccount && p.View == nil && p.Watch.Trusts(namespace):
		component.Name = namespace + "/" + name
	}
	return component, component.Name != "" && !slices.Contains(p.Disabled, component.Name)
}

// Vouches reports whether only an administrator chooses what user runs and asks for.
func (p *Platform) Vouches(user string) bool {
	if namespace, _, isAccount := (rbac.Subject{User: user}).ServiceAccount(); isAccount && p.Trusts(namespace) {
		return true
	}
	// The configuration may name a tenant only to say what it must not do.
	component, _ := p.ComponentOf(user)
	return component.Name != "" && !component.Unvouched && !component.OnlyForbids()
}

// Trusts reports whether only an administrator writes to a namespace, or to the
// cluster-wide objects if it is empty.
func (p *Platform) Trusts(namespace string) bool { return namespace == "" || p.Watch.Trusts(namespace) }

// evidenceOf returns the evidence for a binding that who was seen to hold. It is only Guessed where a
// tenant has a choice: a tenant controls the bindings in its namespace, and its accounts are in the groups
// for everyone.
func (p *Platform) evidenceOf(who rbac.Subject, binding *rbac.Binding) report.Evidence {
	own, _, isAccount := who.ServiceAccount()
	isVouched := !isAccount || p.Vouches(who.User)
	isOwn := isVouched && binding.Namespace == own
	if isOwn || (p.Trusts(binding.Namespace) && (isVouched || !binding.IsWideFor(who))) {
		return report.Seen
	}
	return report.Guessed
}
