package refusal

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// platform says whose refusals may be problems. It is never changed.
type platform struct {
	*plan.Plan
	// accounts are those of watched workloads. They are nil in the node scope,
	// which has only the namespaces to go by.
	accounts []discover.Account
	byUser   map[string]plan.Component
}

func newPlatform(p *plan.Plan, accounts []discover.Account) *platform {
	byUser := map[string]plan.Component{}
	for _, component := range slices.Backward(p.Components) {
		if identity := component.Identity; identity != nil {
			byUser[cmp.Or(identity.User, identity.Usual.User)] = component
		}
	}
	for _, account := range accounts {
		byUser[account.Identity.User] = account.Component
	}
	delete(byUser, "")
	delete(byUser, rbac.Anonymous)
	return &platform{Plan: p, accounts: accounts, byUser: byUser}
}

// componentOf returns whose user it is, if that is the platform.
func (p *platform) componentOf(user string) (component plan.Component, found bool) {
	who := rbac.Subject{User: user}
	if who.NodeName() != "" {
		user = rbac.NodeUserPrefix + report.NodeName
	}
	component, found = p.byUser[user]
	namespace, name, isAccount := who.ServiceAccount()
	switch {
	case found:
	case strings.HasPrefix(user+":", rbac.NodeUserPrefix):
		component.Name = "kubelet"
	case rbac.IsControlPlane(user):
		component.Name = strings.TrimPrefix(user, "system:")
	case isAccount && p.accounts == nil && p.Watch.Trusts(namespace):
		component.Name = namespace + "/" + name
	}
	return component, component.Name != "" && !slices.Contains(p.Disabled, component.Name)
}

// counts reports whether a refusal is the platform's own trouble. A tenant decides
// what controllers ask for in its namespace, and a node is refused the objects of
// pods that are gone as a matter of course.
func (p *platform) counts(r refusal.Refusal) bool {
	_, found := p.componentOf(r.User)
	own, _, _ := r.Subject().ServiceAccount()
	namespace := r.Request.Namespace
	return found && (namespace == "" || namespace == own || p.Watch.Trusts(namespace)) && !r.Subject().FollowsPods(r.Request)
}

// concerns reports whether an audited event is worth keeping.
func (p *platform) concerns(event refusal.Audited) bool {
	switch event.Outcome {
	case refusal.Unauthenticated:
		return event.Source.IsValid() && (isInternal(event.Source) || isControlPlaneProgram(event.Program))
	case refusal.StaleToken:
		return true // The API server's own metric does not say whose it is.
	default:
		return !event.Impersonated && !event.IsTerminating() && p.counts(event.Refusal)
	}
}

func isControlPlaneProgram(name string) bool {
	return slices.Contains([]string{"kubelet", "kube-proxy", "kube-scheduler", "kube-controller-manager"}, name)
}

// isInternal includes the shared address space, from which some clouds number pods.
func isInternal(address netip.Addr) bool {
	return address.IsLoopback() || address.IsPrivate() || netip.MustParsePrefix("100.64.0.0/10").Contains(address)
}
