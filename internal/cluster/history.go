package cluster

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// maxLosses bounds what is remembered of the grants that a tenant can take from its account.
const maxLosses = 16

// History is what a cluster's watched accounts could do before. It does no I/O,
// and the zero History remembers nothing.
type History struct {
	// policy is the last one that was observed.
	policy *rbac.Policy
	// records are by user name.
	records  map[string]*record
	orphaned []*rbac.Expected
	had      map[rbac.Ref]bool
	// unsaved is set while the state file lacks a change.
	unsaved bool
}

type record struct {
	// named is set once a ClusterRoleBinding has named the account.
	named bool
	// counted are the namespaces whose bindings count for it.
	counted []string
	losses  []loss
	// templates has the last pod template that each workload had fully rolled out.
	templates map[string]uint64
}

// loss is a grant as it was before it gave less.
type loss struct {
	*rbac.Expected
	// templates are those that were rolled out then, and so may need it.
	templates map[string]uint64
}

// Observe brings h up to date, and returns the view of these objects. What changes
// while some are not known is found later.
func (h *History) Observe(rules plan.Watch, objects Objects, now time.Time) *View {
	v := &View{Now: now, Objects: objects}
	if v.Inventory != nil {
		v.watch(rules, func(user string) bool { return h.records[user] != nil && h.records[user].named })
	}
	if v.Inventory != nil && v.Policy != nil {
		// What lets everyone escalate is reported, and will go. It must cover no loss, and leave none.
		namespaces := trusted(rules, objects)
		policy := v.Policy.Unexposed(namespaces.Has)
		h.observeAccounts(v, rbac.NewDiff(h.policy, policy), namespaces)
		h.observeBindings(v.Policy)
		h.policy = policy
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

// observeAccounts gives v's accounts their losses. Tenants may give and take as they
// please, so a RoleBinding counts only in trusted namespaces and the account's own.
func (h *History) observeAccounts(v *View, diff *rbac.Diff, trusted sets.Set[string]) {
	records := make(map[string]*record, len(v.Watched))
	for i := range v.Watched {
		account := &v.Watched[i]
		who, r := rbac.Subject{User: account.User}, &record{}
		old := h.records[who.User]
		if old != nil {
			*r = *old
		}
		r.named = r.named || v.Policy.IsBoundClusterWide(who.User)
		r.counted = sets.List(trusted.Clone().Insert(account.Workloads[0].Namespace))
		// Losses come first: one that arrives with a finished roll-out was the old template's.
		if old != nil {
			r.addLosses(who, diff, v.Now)
		}
		r.observeTemplates(account.Workloads)
		r.losses = slices.DeleteFunc(slices.Clone(r.losses), func(l loss) bool {
			return !slices.Contains(r.counted, l.Binding.Namespace) || r.hasOutgrown(l) ||
				len(diff.After.Lacking(who, l.Expected)) == 0
		})
		own := 0
		for i, l := range slices.Backward(r.losses) {
			if !account.Vouched && !trusted.Has(l.Binding.Namespace) {
				if own++; own > maxLosses {
					r.losses = slices.Delete(r.losses, i, i+1)
				}
			}
		}
		for _, l := range r.losses {
			account.Losses = append(account.Losses, l.Expected)
		}
		records[who.User] = r
		h.unsaved = h.unsaved || old == nil || old.named != r.named || len(old.losses) != len(r.losses) ||
			!maps.Equal(old.templates, r.templates) || diff.Touches(r.counted, who)
	}
	h.unsaved, h.records = h.unsaved || len(records) != len(h.records), records
}

func (r *record) addLosses(who rbac.Subject, diff *rbac.Diff, now time.Time) {
	for _, change := range diff.Lost(who) {
		seen := diff.Before.Seen(change.Binding)
		seen.Lost = now
		r.losses = append(slices.Clip(r.losses), loss{seen, r.templates})
	}
}

func (r *record) observeTemplates(workloads []Workload) {
	templates := make(map[string]uint64, len(workloads))
	for _, w := range workloads {
		templates[w.String()] = w.Template
		if last, known := r.templates[w.String()]; known && (!w.Settled || w.Idle) {
			templates[w.String()] = last
		}
	}
	r.templates = templates
}

// hasOutgrown reports whether no pod is left that ran before l, so that the loss was meant.
func (r *record) hasOutgrown(l loss) bool {
	for workload, template := range l.templates {
		if now, remains := r.templates[workload]; remains && now == template {
			return false
		}
	}
	return true
}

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
		}
	}
	had := map[rbac.Ref]bool{}
	maps.Copy(had, h.had)
	for _, grant := range policy.GrantsIn([]string{"", "kube-public", "kube-system"}, rbac.PeopleAndJoining()) {
		had[grant.Binding.Ref] = true
	}
	h.had = had
}
