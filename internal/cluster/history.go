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
	// keptWithAccount is how long a workload that is gone is remembered, while its account is left.
	keptWithAccount = 24 * time.Hour
)

// History is what a cluster's watched accounts could do before, and how they have
// fared since. It does no I/O, and the zero History remembers nothing. A copy stays as it is.
type History struct {
	// policy is the last one that was observed, and trusted the namespaces whose bindings counted then.
	policy  *rbac.Policy
	trusted sets.Set[string]
	// records are by user name, or as keyOf has it.
	records  map[string]*record
	orphaned []*rbac.Expected
	had      map[rbac.Ref]bool
	// last is what was last observed whole.
	last observation
	// changes counts the observations that changed what is stored.
	changes int
}

type observation struct {
	rules   plan.Watch
	objects Objects
	now     time.Time
}

// Observe brings h up to date, and returns the view of these objects, for Judge to
// finish. What changes while some are not known is found later.
func (h *History) Observe(rules plan.Watch, objects Objects, now time.Time) *View {
	v := &View{Now: now, Objects: objects}
	if v.Inventory != nil {
		v.watch(rules, func(user string) standing { return cmp.Or(h.records[user], &record{}).standing })
	}
	if v.isWhole() {
		// What lets everyone escalate is reported, and will go. It must cover no loss, and leave none.
		h.trusted = trusted(rules, objects)
		policy := v.Policy.Unexposed(h.trusted.Has)
		h.observeAccounts(v, rules, rbac.NewDiff(h.policy, policy))
		h.observeBindings(v.Policy)
		h.policy, h.last = policy, observation{rules, objects, now}
	}
	v.Orphaned, v.Had = h.orphaned, h.had
	return v
}

// trusted returns the namespaces whose RoleBindings are the platform's affair. One
// that has no account left has been deleted, along with its bindings.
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

// counted returns the namespaces whose bindings count for who. Tenants may give
// and take as they please, so those are the trusted ones and its own.
func (h *History) counted(who rbac.Subject) []string {
	own, _, _ := who.ServiceAccount()
	return sets.List(h.trusted.Clone().Insert(own))
}

// observeAccounts gives v's accounts their losses. It also follows those whose workloads have gone.
func (h *History) observeAccounts(v *View, rules plan.Watch, diff *rbac.Diff) {
	records, now := make(map[string]*record, len(v.Watched)), instant(v.Now)
	builtIn := h.builtIn(v)
	observe := func(user string, account *Account) {
		who, r, old := rbac.Subject{User: user}, &record{}, h.records[user]
		counted := h.counted(who)
		if old != nil {
			*r = *old
			r.Outside = false
			r.losses = slices.Concat(old.losses, r.newLosses(who, diff, now))
		}
		r.Named = r.Named || v.Policy.IsBoundClusterWide(user)
		r.losses = slices.DeleteFunc(r.losses, func(l loss) bool {
			return !slices.Contains(counted, l.Binding.Namespace) || len(diff.After.Lacking(who, l.Expected)) == 0
		})
		if r.BuiltIn = account == nil && builtIn.Has(user); r.BuiltIn {
			r.Vouched = true
			r.losses = slices.DeleteFunc(r.losses, func(l loss) bool { return !l.Binding.IsStock() || l.Binding.IsWideFor(who) })
		} else if account != nil {
			r.observeWorkloads(account, v.Policy, now)
		} else {
			r.rollOuts = map[string]rollOut{} // Its return is a roll-out.
		}
		r.limit(h.trusted)
		if records[user] = r; old == nil || !r.equal(old) || diff.Touches(counted, who) {
			h.changes++
		}
	}
	for i := range v.Watched {
		account := &v.Watched[i]
		observe(account.User, account)
		account.Losses = records[account.User].unjudged()
	}
	// An account that still has a workload is no longer to be watched.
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
		if r.BuiltIn || r.Outside || builtIn.Has(user) {
			continue
		}
		if away := now.Sub(r.GoneSince); r.GoneSince.IsZero() || away < lifecycle.RemovalGracePeriod || (away < keptWithAccount && v.HasAccount(user)) {
			observe(user, nil)
		}
	}
	h.observeOutsiders(v, rules, diff, records)
	if len(records) != len(h.records) {
		h.changes++
	}
	h.records = records
}

// builtIn returns the controllers that have an account, and the control-plane programs.
func (h *History) builtIn(v *View) sets.Set[string] {
	users := sets.New(v.Policy.BuiltIn()...)
	for user, r := range h.records {
		if r.BuiltIn {
			users.Insert(user)
		}
	}
	maps.DeleteFunc(users, func(user string, _ sets.Empty) bool { return !rbac.IsControlPlane(user) && !v.HasAccount(user) })
	return users
}

// instant is t as it is stored, so that == holds for the two.
func instant(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

// observeBindings keeps the roles that bindings have outlived, and notes which of
// kubeadm's bindings for people and for joining the cluster has.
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

// Merge takes in a history that was stored, by this process before it began or by
// another replica. What that one held and the cluster now lacks is a loss too.
func (h *History) Merge(other History) {
	if h.policy == nil {
		other.changes = h.changes
		*h = other
		return
	}
	if h.last.objects.Policy != nil {
		other.Observe(h.last.rules, h.last.objects, h.last.now)
	} else {
		// Both are stored ones, and are yet to be held against the cluster.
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

// held returns what h's accounts were last seen to hold.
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
