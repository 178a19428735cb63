package cluster

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/lifecycle"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

const (
	// maxLosses bounds the losses of one account, and maxOwnLosses those that a tenant can cause.
	maxLosses, maxOwnLosses = 100, 16
	// keptWithAccount is how long the record of a deleted workload is kept if its service account still exists.
	keptWithAccount = 24 * time.Hour
)

// History tracks the grants that a cluster's watched accounts have lost, and the health of their workloads
// since. It does no I/O. The zero History is empty, and a copy is unaffected by later observations.
type History struct {
	// policy is the last observed policy. trusted are the namespaces whose bindings counted then.
	policy  *rbac.Policy
	trusted sets.Set[string]
	// records are keyed by keyOf, which is the user name for all but groups.
	records  map[string]*record
	orphaned []*rbac.Expected
	had      map[rbac.Ref]bool
	// last is the last observation that had both the policy and the inventory.
	last observation
	// changes counts the observations that changed what is stored.
	changes int
}

type observation struct {
	rules   plan.Watch
	objects Objects
	now     time.Time
}

// Observe updates h and returns the view of these objects, which Judge must then finish. If the policy or the
// inventory is unknown, h stays as it is, and a later call finds the changes.
func (h *History) Observe(rules plan.Watch, objects Objects, now time.Time) *View {
	v := &View{Now: now, Objects: objects}
	if v.Inventory != nil {
		v.watch(rules, h.stateAt)
	}
	if v.isComplete() {
		// A binding that lets everyone escalate is reported and will be removed. Ignore it, so that it hides no loss
		// and its removal is not a loss.
		h.trusted = trusted(rules, objects)
		policy := v.Policy.Unexposed(h.trusted.Has)
		h.observeAccounts(v, rules, rbac.NewDiff(h.policy, policy))
		h.observeBindings(v.Policy)
		h.policy, h.last = policy, observation{rules, objects, now}
	}
	v.Orphaned, v.Had = h.orphaned, h.had
	return v
}

// trusted returns the namespaces whose RoleBindings belong to the platform, and "" for ClusterRoleBindings. A
// namespace with no service account has been deleted, along with its bindings.
func trusted(rules plan.Watch, objects Objects) sets.Set[string] {
	names := sets.New("kube-system", "kube-public", "kube-node-lease")
	for account := range objects.Accounts {
		names.Insert(account.Namespace)
	}
	maps.DeleteFunc(names, func(name string, _ sets.Empty) bool {
		return !rules.Trusts(name) || objects.Namespaces[name].Terminating
	})
	return names.Insert("")
}

// counted returns the namespaces whose bindings count for who: the trusted ones and its own. Other tenants may
// grant and revoke access as they like.
func (h *History) counted(who rbac.Subject) []string {
	own, _, _ := who.ServiceAccount()
	return sets.List(h.trusted.Clone().Insert(own))
}

// observeAccounts updates the records and fills in the losses of v's accounts. It also keeps the records of
// accounts whose workloads were recently deleted.
func (h *History) observeAccounts(v *View, rules plan.Watch, diff *rbac.Diff) {
	records, now := make(map[string]*record, len(v.Watched)), instant(v.Now)
	builtIn := h.builtIn(v)
	observe := func(user string, account *Account) {
		who, r, old := rbac.Subject{User: user}, &record{}, h.records[user]
		counted := h.counted(who)
		if old != nil {
			*r = *old
			r.External = false
			r.losses = slices.Concat(old.losses, r.newLosses(who, diff, now))
		}
		r.Named = r.Named || v.Policy.IsBoundClusterWide(user)
		r.losses = slices.DeleteFunc(r.losses, func(l loss) bool {
			return !slices.Contains(counted, l.Binding.Namespace) || len(diff.After.Lacking(who, l.Expected)) == 0
		})
		if r.BuiltIn = account == nil && builtIn.Has(user); r.BuiltIn {
			r.Vouched = true
			r.losses = slices.DeleteFunc(r.losses, func(l loss) bool {
				return !l.Binding.IsStock() || l.Binding.IsWideFor(who)
			})
		} else if account != nil {
			r.observeWorkloads(account, v.Policy, now)
		} else {
			r.rollOuts = map[string]rollOut{} // If a workload comes back, that counts as a roll-out.
		}
		r.limit(h.trusted)
		h.put(records, user, r, diff)
	}
	for i := range v.Watched {
		account := &v.Watched[i]
		observe(account.User, account)
		account.Losses = records[account.User].unjudged()
	}
	// An unwatched account that still has a workload is no longer meant to be watched, so its record is dropped.
	left := maps.Clone(h.records)
	for _, w := range v.Workloads {
		delete(left, w.User())
	}
	for _, user := range sets.List(builtIn) {
		if records[user] == nil {
			observe(user, nil)
			v.BuiltIn = append(v.BuiltIn, Account{User: user, Vouched: true, Losses: records[user].unjudged()})
		}
	}
	for user, r := range left {
		if r.BuiltIn || r.External || builtIn.Has(user) {
			continue
		}
		goneFor := now.Sub(r.GoneSince)
		isRecent := r.GoneSince.IsZero() || goneFor < lifecycle.RemovalGracePeriod
		if isRecent || (goneFor < keptWithAccount && v.HasAccount(user)) {
			observe(user, nil)
		}
	}
	h.observeExternalUsers(v, rules, diff, records)
	if len(records) != len(h.records) {
		h.changes++
	}
	h.records = records
}

// put adds r to the next records, and counts a change if what is stored about its subject differs.
func (h *History) put(next map[string]*record, key string, r *record, diff *rbac.Diff) {
	next[key] = r
	who := subjectAt(key)
	if old := h.records[key]; old == nil || !r.equal(old) || diff.Touches(h.counted(who), who) {
		h.changes++
	}
}

// stateAt returns the state in the record with this key, or the zero state if there is no such record.
func (h *History) stateAt(key string) accountState {
	return cmp.Or(h.records[key], &record{}).accountState
}

// builtIn returns the controllers that have an account, and the control-plane programs.
func (h *History) builtIn(v *View) sets.Set[string] {
	users := sets.New(v.Policy.BuiltIn()...)
	for user, r := range h.records {
		if r.BuiltIn {
			users.Insert(user)
		}
	}
	maps.DeleteFunc(users, func(user string, _ sets.Empty) bool {
		return !rbac.IsControlPlane(user) && !v.HasAccount(user)
	})
	return users
}

// instant rounds t as the stored format does, so that a time still equals itself after a round trip.
func instant(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

// observeBindings keeps the deleted roles that bindings still refer to. It also records which of kubeadm's
// bindings for people and for joining the cluster has had.
func (h *History) observeBindings(policy *rbac.Policy) {
	known := map[rbac.Ref]*rbac.Expected{}
	for _, e := range h.orphaned {
		known[e.Binding.Ref] = e
	}
	h.orphaned = nil
	for _, binding := range policy.Broken() {
		e := known[binding.Ref]
		if e == nil && h.policy != nil && h.policy.Binding(binding.Ref) != nil {
			e = h.policy.Seen(h.policy.Binding(binding.Ref))
		}
		if e != nil && e.Role != nil && e.Role.Ref == binding.Role {
			h.orphaned = append(h.orphaned, e)
			if known[binding.Ref] == nil && h.trusted.Has(binding.Namespace) {
				h.changes++
			}
		}
	}
	had := map[rbac.Ref]bool{}
	maps.Copy(had, h.had)
	for _, grant := range policy.GrantsIn([]string{"", "kube-public", "kube-system"}, rbac.PeopleAndJoining()) {
		had[grant.Binding.Ref] = true
	}
	if len(had) != len(h.had) {
		h.changes++
	}
	h.had = had
}

// Merge adds a history that an earlier process or another replica stored. A grant that the stored history
// holds and the cluster now lacks becomes a loss.
func (h *History) Merge(other History) {
	if h.policy == nil {
		other.changes = h.changes
		*h = other
		return
	}
	if h.last.objects.Policy != nil {
		other.Observe(h.last.rules, h.last.objects, h.last.now)
	} else {
		// Both histories were stored, and neither has been compared with the cluster yet.
		h.policy = rbac.PolicyOf(slices.Concat(other.held(), h.held()))
	}
	records, had := maps.Clone(other.records), maps.Clone(h.had)
	for user, r := range h.records {
		records[user] = r.merged(other.records[user])
	}
	maps.Copy(had, other.had)
	h.records, h.had, h.orphaned = records, had, slices.Concat(other.orphaned, h.orphaned)
	if h.last.objects.Policy != nil {
		h.observeBindings(h.last.objects.Policy)
	}
}

// held returns the grants that h's accounts were last seen to hold.
func (h *History) held() []*rbac.Expected {
	var held []*rbac.Expected
	seen := map[*rbac.Binding]bool{}
	for key := range h.records {
		for _, grant := range h.policy.Grants(subjectAt(key).LoggedIn()) {
			if grant.Role != nil && !seen[grant.Binding] {
				seen[grant.Binding], held = true, append(held, h.policy.Seen(grant.Binding))
			}
		}
	}
	return held
}
