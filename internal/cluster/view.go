// Package cluster is the one writer of what is known of a cluster: its policy,
// accounts and workloads, who is watched and why, and what they had before. It
// publishes that as a View, which everything else only reads.
package cluster

import (
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Objects are what a cluster holds. Each is nil exactly when its error is not.
type Objects struct {
	Policy *rbac.Policy
	*watch.Inventory
	Namespaces map[string]watch.Namespace

	PolicyErr, InventoryErr, NamespacesErr error
}

// View is a cluster at one moment: the present, a snapshot's, or the one that
// manifests would bring. It is never changed once it is published.
type View struct {
	Now time.Time
	Objects
	// Settling is set while the API server's authorizer may still be behind Policy.
	Settling bool

	// Watched are the accounts of the watched workloads, the oldest first.
	Watched []Account
	// Others are further subjects whose losses are known.
	Others []Holder
	// Orphaned and Had are as in rbac.Expectations.
	Orphaned []*rbac.Expected
	Had      map[rbac.Ref]bool
	// HasHistory is set if a loss would be on record.
	HasHistory bool
	// Results say what keeps the exporter from looking or remembering.
	Results []report.Result
}

// Account is the watched workloads that log in as one service account.
type Account struct {
	User      string
	Workloads []Workload
	// Vouched is set if any of them is, and Harmed if any restarts or is unready.
	Vouched, Harmed bool
	// Missing is set when the service account does not exist.
	Missing bool
	// Losses are its grants as they were before they gave less.
	Losses []*rbac.Expected
}

// Workload is a watched one.
type Workload struct {
	*kube.Workload
	// Vouched is set when an administrator's word makes it part of the platform.
	// Otherwise it may be a tenant's, and what it says or runs proves nothing.
	Vouched bool
	// Why says why it is watched, for people.
	Why string
}

// Holder is a user or a group with what it has lost.
type Holder struct {
	Who    rbac.Subject
	Losses []rbac.Change
	// Limit is the most requests to list. Past it, each loss gets only its first.
	Limit int
}

// UsesAccount reports whether w runs, and logs in as its service account.
func (w Workload) UsesAccount() bool { return !w.Idle && w.Kubeconfig == "" }

// LacksAccount reports whether user's service account should exist and does not.
// The controller-manager makes default, and a namespace that is being deleted may
// lose its accounts before its workloads.
func (v *View) LacksAccount(user string) bool {
	namespace, name, isAccount := rbac.Subject{User: user}.ServiceAccount()
	return isAccount && name != rbac.DefaultAccount && !v.HasAccount(user) && !v.Namespaces[namespace].Terminating
}

// watch fills in v.Watched. Only what an administrator controls counts: an image or
// a label is never enough. wasNamed is true of accounts that a ClusterRoleBinding
// named earlier, since losing that binding is the very fault to catch.
func (v *View) watch(rules plan.Watch, wasNamed func(user string) bool) {
	var watched []Workload
	for _, w := range v.Workloads {
		own, user := Workload{Workload: w, Vouched: true}, w.User()
		switch {
		case rules.Excludes(w.Namespace, w.Name):
			continue
		case rules.Includes(w.Namespace, w.Name), slices.Contains(rules.Accounts, user):
			own.Why = "it is in a platform namespace, or the configuration names it"
		case v.Policy.HasClusterRoleOf(w.Release, w.Namespace):
			own.Why = "a ClusterRole belongs to its " + w.Release.Kind
		case wasNamed(user), v.Policy.IsBoundClusterWide(user):
			own.Vouched, own.Why = false, "a ClusterRoleBinding names its account, or did; nothing vouches for it"
		default:
			continue
		}
		watched = append(watched, own)
	}
	for _, workloads := range report.GroupBy(watched, Workload.User) {
		account := Account{User: workloads[0].User(), Workloads: workloads}
		for _, w := range workloads {
			account.Vouched = account.Vouched || w.Vouched
			account.Harmed = account.Harmed || (w.UsesAccount() && w.Unready)
			account.Missing = account.Missing || (!w.Idle && v.LacksAccount(account.User))
		}
		v.Watched = append(v.Watched, account)
	}
}
