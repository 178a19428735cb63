// Package cluster builds the View: a cluster's policy, accounts and workloads, which of them are watched, and
// the grants that they have lost. It also stores that history in a file or a ConfigMap. Other packages only
// read the View.
// It is in the facts layer, and may import only that and the client, model and base layers.
package cluster

import (
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Objects are the objects of a cluster. Each field is nil exactly when its error is set.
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
	// BuiltIn are the controllers and control-plane programs, with their losses of stock grants.
	BuiltIn   []Account
	Recreated []Recreated
	// ExternalUsers are those that have losses, are missing, or got their grant at a known time.
	ExternalUsers []ExternalUser
	// NewNeeds are the grants that the Kubernetes version of a predicted view newly requires.
	NewNeeds []*rbac.Expected
	// Others are further subjects whose losses are known.
	Others []SubjectLosses
	// Orphaned and Had are as in rbac.Expectations.
	Orphaned []*rbac.Expected
	Had      map[rbac.Ref]bool
	// StoppedAccounts are the accounts that were watched, and run nothing now.
	StoppedAccounts []report.StoppedAccount
	// Unserved matches the lost requests that are for APIs which the cluster does not serve.
	Unserved []rbacv1.PolicyRule
	// HasHistory is set if a loss would be on record. HistorySource describes where the history comes from.
	HasHistory    bool
	HistorySource string
	// Results report what keeps the exporter from reading the cluster or storing the history.
	Results []report.Result

	// isDue is set if the passing of time alone can change the view.
	isDue bool
	// releases is the cache of runs. It is filled before the view is published, if at all.
	releases map[rbac.Release]bool
}

// Account is the watched workloads that log in as one service account.
type Account struct {
	User string
	// Name is the namespace and name of the oldest workload, or of the one that was oldest when a loss began.
	Name      string
	Workloads []Workload
	// Vouched is set if any workload is vouched, Restarts if any restarts, and Harmed if any restarts or is
	// unready.
	Vouched, Harmed, Restarts bool
	// Missing is set when the service account does not exist.
	Missing bool
	Losses  []Loss
	// LossesTruncated is set if it had more losses than are kept.
	LossesTruncated bool
}

// Loss is a grant as it was before it was reduced or removed.
type Loss struct {
	*rbac.Expected
	Level LossLevel
}

// LossLevel is how serious a loss is.
type LossLevel int

// The levels, the least serious first.
const (
	// Quiet seems intended, and is only recorded.
	Quiet LossLevel = iota - 2
	// Uncertain was quiet, but its workload now shows harm that may have another cause.
	Uncertain
	// Open has done no harm so far.
	Open
	// Harmful has harmed its workload, or has left its account with no grant.
	Harmful
)

// Workload is a watched workload.
type Workload struct {
	*kube.Workload
	// Vouched is set when something that only an administrator controls makes it part of the platform. Otherwise
	// it may be a tenant's, and its logs, events and images prove nothing.
	Vouched bool
	// Unready overrides kube.Workload.Unready during a roll-out that the workload's status does not show.
	Unready bool
	// Why is the reason that it is watched, as shown to the user.
	Why string
}

// SubjectLosses is a user or a group with what it has lost.
type SubjectLosses struct {
	Who    rbac.Subject
	Losses []rbac.Change
	// Harmful has the bindings whose loss is certain to do harm.
	Harmful map[rbac.Ref]bool
	// Impact may be empty.
	Impact string
	// Limit is the most requests to list. Past it, each loss gets only its first.
	Limit int
}

func (v *View) isComplete() bool { return v.Inventory != nil && v.Policy != nil }

// runs reports whether any workload belongs to release.
func (v *View) runs(release rbac.Release) bool {
	if v.releases == nil {
		v.releases = map[rbac.Release]bool{}
		for _, w := range v.Workloads {
			v.releases[w.Release] = true
		}
	}
	return v.releases[release]
}

// LacksAccount reports whether user's service account should exist and does not.
// The controller-manager makes default, and a namespace that is being deleted may
// lose its accounts before its workloads.
func (v *View) LacksAccount(user string) bool {
	namespace, name, isAccount := rbac.Subject{User: user}.ServiceAccount()
	return isAccount && name != rbac.DefaultAccount && !v.HasAccount(user) && !v.Namespaces[namespace].Terminating
}

// watch fills in v.Watched. Only what an administrator controls counts: an image or a label is never enough. A
// role or binding that counted before still counts, since its loss is the fault to report.
func (v *View) watch(rules plan.Watch, before func(user string) accountState) {
	var watched []Workload
	for _, w := range v.Workloads {
		own, user := Workload{Workload: w, Vouched: true, Unready: w.Unready}, w.User()
		switch {
		case rules.Excludes(w.Namespace, w.Name):
			continue
		case rules.Includes(w.Namespace, w.Name), rules.Declares(rbac.Subject{User: user}):
			own.Why = "it is in a platform namespace, or the configuration names it"
		case v.Policy.HasClusterRoleOf(w.Release, w.Namespace),
			w.Release.Kind != "" && before(user).Release == w.Release.String():
			own.Why = "a ClusterRole belongs to its " + w.Release.Kind
		case before(user).Named, v.Policy.IsBoundClusterWide(user):
			own.Vouched, own.Why = false, "a ClusterRoleBinding names its account, or did; nothing vouches for it"
		default:
			continue
		}
		watched = append(watched, own)
	}
	for _, workloads := range report.GroupBy(watched, Workload.User) {
		account := Account{User: workloads[0].User(), Name: workloads[0].Path(), Workloads: workloads}
		for _, w := range workloads {
			account.Vouched = account.Vouched || w.Vouched
			account.Harmed = account.Harmed || (w.UsesAccount() && w.Unready)
			account.Missing = account.Missing || (!w.Idle && v.LacksAccount(account.User))
		}
		v.Watched = append(v.Watched, account)
	}
}
