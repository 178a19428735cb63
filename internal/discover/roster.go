package discover

import (
	"cmp"
	"slices"
	"sync"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Roster says which workloads are watched. A tenant must not be able to raise an
// alert or to have a grant suggested, so only what an administrator controls
// counts: an image or a label is never enough. It is safe for concurrent use.
type Roster struct {
	mu sync.Mutex
	// named are the accounts in use that a ClusterRoleBinding has named while we
	// watched. Losing that binding is the very fault to catch.
	named map[string]bool
}

// Watched is a workload, with the reason why it is watched.
type Watched struct {
	*kube.Workload
	Why string
}

// Recall records that an earlier process saw a ClusterRoleBinding name the account.
func (r *Roster) Recall(user string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.named == nil {
		r.named = map[string]bool{}
	}
	r.named[user] = true
}

// WasNamed reports whether a ClusterRoleBinding has named the account.
func (r *Roster) WasNamed(user string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.named[user]
}

// Watched returns the watched workloads, oldest first. policy is nil when it is not known.
func (r *Roster) Watched(rules plan.Watch, inventory *watch.Inventory, policy *rbac.Policy) []Watched {
	r.mu.Lock()
	defer r.mu.Unlock()
	var watched []Watched
	named := map[string]bool{}
	for _, w := range inventory.Workloads {
		user, why := w.User(), ""
		if r.named[user] || policy.IsBoundClusterWide(user) {
			named[user] = true
		}
		switch {
		case named[user]:
			why = "a ClusterRoleBinding names its account, or did"
		case rules.Includes(w.Namespace, w.Name):
			why = "it is in a platform namespace, or the configuration names it"
		case policy.HasClusterRoleOf(w.Release, w.Namespace):
			why = "a ClusterRole belongs to its " + w.Release.Kind
		case len(policy.Misaddressed(user, inventory.HasAccount)) > 0:
			why = "a ClusterRoleBinding names an account of its account's name that does not exist"
		}
		if why != "" && !rules.Excludes(w.Namespace, w.Name) {
			watched = append(watched, Watched{w, why})
		}
	}
	r.named = named
	return watched
}

// Account is the watched workloads that log in as one service account.
type Account struct {
	// Component is the first that the plan has for the account, or else one that
	// is named after the oldest workload and needs nothing yet.
	plan.Component
	Workloads []Watched
}

// Accounts joins the watched workloads to the components of p.
func (r *Roster) Accounts(p *plan.Plan, inventory *watch.Inventory, policy *rbac.Policy) []Account {
	planned := map[string]plan.Component{}
	for _, component := range slices.Backward(p.Components) {
		if component.Identity != nil {
			planned[component.Identity.User] = component
		}
	}
	var accounts []Account
	for _, own := range report.GroupBy(r.Watched(p.Watch, inventory, policy), func(w Watched) string { return w.User() }) {
		first := own[0]
		component, isPlanned := planned[first.User()]
		if !isPlanned {
			component = plan.Component{
				Name: first.Path(), Impact: first.String() + " cannot do the work that takes these requests.",
				Identity: &plan.Identity{User: first.User(), Method: p.Method},
			}
		}
		if !slices.Contains(p.Disabled, component.Name) {
			component.Workload = cmp.Or(component.Workload, first.String())
			accounts = append(accounts, Account{component, own})
		}
	}
	return accounts
}
