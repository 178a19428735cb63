package needs

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// maxLosses bounds what is remembered of one account. The oldest loss goes first.
const maxLosses = 16

// history is what each watched account could do, by user name.
type history map[string]*record

type record struct {
	// Named is set once a ClusterRoleBinding has named the account.
	Named  bool
	Held   []*rbac.Expected
	Losses []loss
	// Templates has the last pod template that each workload had fully rolled out.
	Templates map[string]uint64
}

// loss is a grant as it was before it gave less.
type loss struct {
	*rbac.Expected
	// Templates are those that were rolled out then, and so may need it.
	Templates map[string]uint64
}

// view is what is known of the cluster at one moment.
type view struct {
	policy   *rbac.Policy
	now      time.Time
	trusted  []string
	wasNamed func(user string) bool
	// isHidden is true of a workload whose kind cannot be listed, and which may well be there.
	isHidden func(workload string) bool
}

// observe brings h up to date, and reports whether it has changed. Tenants may
// give and take as they please, so a RoleBinding counts only in the account's
// own namespace and in trusted ones.
func (h history) observe(accounts []discover.Account, v view) (changed bool) {
	watched := make(map[string]bool, len(accounts))
	for _, account := range accounts {
		who := rbac.Subject{User: account.Identity.User}
		watched[who.User] = true
		if h[who.User] == nil {
			h[who.User] = &record{}
		}
		counted := sets.List(sets.New(v.trusted...).Insert("", account.Workloads[0].Namespace))
		r := h[who.User]
		if !r.Named && v.wasNamed(who.User) {
			r.Named, changed = true, true
		}
		// Losses come first: one that arrives with a finished roll-out was the old template's.
		regranted := r.observeGrants(who, v.policy, counted, v.now)
		rolled := r.observeTemplates(account.Workloads, v.isHidden)
		before := len(r.Losses)
		r.Losses = slices.DeleteFunc(r.Losses, func(l loss) bool {
			return !slices.Contains(counted, l.Binding.Namespace) || r.hasOutgrown(l) || len(v.policy.Lacking(who, l.Expected)) == 0
		})
		r.Losses = r.Losses[max(0, len(r.Losses)-maxLosses):]
		changed = changed || regranted || rolled || len(r.Losses) != before
	}
	before := len(h)
	maps.DeleteFunc(h, func(user string, r *record) bool {
		return !watched[user] && !slices.ContainsFunc(slices.Collect(maps.Keys(r.Templates)), v.isHidden)
	})
	return changed || len(h) != before
}

func (r *record) observeGrants(who rbac.Subject, policy *rbac.Policy, namespaces []string, now time.Time) (changed bool) {
	gone := make(map[rbac.Grant]*rbac.Expected, len(r.Held))
	for _, old := range r.Held {
		gone[old.Grant] = old
	}
	var held []*rbac.Expected
	for _, grant := range policy.GrantsIn(namespaces, who.LoggedIn()) {
		if grant.Role == nil {
			continue
		}
		if old := gone[grant]; old != nil {
			held = append(held, old)
			delete(gone, grant)
		} else {
			held = append(held, &rbac.Expected{Grant: grant, Origin: rbac.Seen, Parts: policy.PartsOf(grant.Role)})
		}
	}
	for _, old := range r.Held {
		if gone[old.Grant] != nil {
			lost := *old
			lost.Lost = now
			r.Losses = append(r.Losses, loss{&lost, r.Templates})
		}
	}
	changed, r.Held = !slices.Equal(r.Held, held), held
	return changed
}

func (r *record) observeTemplates(workloads []discover.Watched, isHidden func(string) bool) (changed bool) {
	templates := make(map[string]uint64, len(workloads))
	for workload, last := range r.Templates {
		if isHidden(workload) {
			templates[workload] = last
		}
	}
	for _, w := range workloads {
		templates[w.String()] = w.Template
		if last, known := r.Templates[w.String()]; known && (!w.Settled || w.Idle) {
			templates[w.String()] = last
		}
	}
	changed, r.Templates = !maps.Equal(r.Templates, templates), templates
	return changed
}

// hasOutgrown reports whether no pod is left that ran before l, so that the loss was meant.
func (r *record) hasOutgrown(l loss) bool {
	for workload, template := range l.Templates {
		if now, remains := r.Templates[workload]; remains && now == template {
			return false
		}
	}
	return true
}
