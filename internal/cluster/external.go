package cluster

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/lifecycle"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// keptQuiet is how long an external user's quiet loss stays on record. It has no workload, so no harm can
// bring the loss back.
const keptQuiet = 30 * 24 * time.Hour

// ExternalUser logs in from outside the cluster: an administrator, a group of them, a subject
// that the configuration declares, or an account that no workload runs as, such as a pipeline's.
type ExternalUser struct {
	Who    rbac.Subject
	Losses []Loss
	// GrantedAt is when it got its grant. It is zero if that was before the history began.
	GrantedAt time.Time
	// IsTemporary is set for a user who got access while no binding gave any administrator access. A member of
	// system:masters must have granted it, and can take it back without locking anyone out.
	IsTemporary bool
	// Missing is set for a service account that was deleted while bindings still name it.
	Missing bool
	// LockedOut is set if no administrator has had access since this user lost it.
	LockedOut bool
}

// groupPrefix starts the key of a group's record. No user name starts with it.
const groupPrefix = "\x00"

// keyOf returns the key of who's record, and subjectAt is its inverse.
func keyOf(who rbac.Subject) string { return cmp.Or(who.User, groupPrefix+cmp.Or(who.Groups...)) }

func subjectAt(key string) rbac.Subject {
	if group, isGroup := strings.CutPrefix(key, groupPrefix); isGroup {
		return rbac.Subject{Groups: []string{group}}
	}
	return rbac.Subject{User: key}
}

// externalUserKeys returns the keys of the external users to track. records are those of the workloads'
// accounts.
func (h *History) externalUserKeys(v *View, rules plan.Watch, records map[string]*record) []string {
	keys := sets.New[string]()
	for _, who := range slices.Concat(v.Policy.Administrators(), rules.Declared) {
		if _, _, isAccount := who.ServiceAccount(); isAccount || who.IsPerson() {
			keys.Insert(keyOf(who))
		}
	}
	for ref, account := range v.Accounts {
		user := rbac.AccountUser(ref.Namespace, ref.Name)
		if !account.IsHook && (h.trusted.Has(ref.Namespace) || v.Policy.IsBoundClusterWide(user)) {
			keys.Insert(user)
		}
	}
	for key, r := range h.records {
		if r.External {
			keys.Insert(key)
		} else {
			keys.Delete(key) // Its losses as a workload's account must end with that record.
		}
	}
	for _, w := range v.Workloads {
		keys.Delete(w.User())
	}
	maps.DeleteFunc(keys, func(key string, _ sets.Empty) bool {
		namespace, name, isAccount := subjectAt(key).ServiceAccount()
		return records[key] != nil || (isAccount && rules.Excludes(namespace, name))
	})
	return sets.List(keys)
}

// observeExternalUsers adds the records of external users to records, and lists the notable ones in v.
func (h *History) observeExternalUsers(v *View, rules plan.Watch, diff *rbac.Diff, records map[string]*record) {
	upgrading := sets.New[string]()
	for user, r := range records {
		if namespace, _, _ := subjectAt(user).ServiceAccount(); r.EarlierImages != "" {
			upgrading.Insert(namespace)
		}
	}
	for _, key := range h.externalUserKeys(v, rules, records) {
		who := subjectAt(key)
		r, isKept := h.nextExternalRecord(v, rules, diff, who, upgrading)
		if !isKept {
			continue
		}
		h.put(records, key, r, diff)
		if r.GoneSince.IsZero() && (len(r.losses) > 0 || !r.GrantedAt.IsZero()) {
			v.ExternalUsers = append(v.ExternalUsers, ExternalUser{
				Who: who, Losses: r.unjudged(), GrantedAt: r.GrantedAt, IsTemporary: r.IsTemporary,
			})
		} else if r.isStillNeeded(v, rules, who) {
			v.ExternalUsers = append(v.ExternalUsers, ExternalUser{Who: who, Missing: true})
		}
	}
}

// nextExternalRecord returns who's new record, and whether to keep it. upgrading are the namespaces in which a
// workload is getting a new image.
func (h *History) nextExternalRecord(
	v *View, rules plan.Watch, diff *rbac.Diff, who rbac.Subject, upgrading sets.Set[string],
) (r *record, isKept bool) {
	now, isDeclared, old := instant(v.Now), rules.Declares(who), h.records[keyOf(who)]
	own, _, isAccount := who.ServiceAccount()
	counts := func(g rbac.Grant) bool {
		switch at := g.Binding.Namespace; {
		case isDeclared:
			return h.trusted.Has(at) || at == own
		case isAccount:
			return h.trusted.Has(at) && !g.Binding.IsStock()
		default:
			return g.IsAdministrative()
		}
	}

	r = &record{accountState: accountState{External: true}}
	if old != nil {
		r.accountState, r.losses = old.accountState, slices.Clone(old.losses)
		for _, change := range diff.LostByName(who) {
			if diff.IsWholeGrant(change) {
				isIntended := h.wasExposed(change.Binding.Ref) || (who.IsPerson() && diff.IsRename(change, h.grantedAt, now))
				r.losses = append(r.losses, loss{lostAt(diff, change, now), lossState{Intended: isIntended}})
			}
		}
	} else if who.IsPerson() && h.last.objects.Policy != nil {
		r.GrantedAt = now
		isPermanent := func(other rbac.Subject) bool { return !h.stateAt(keyOf(other)).IsTemporary }
		r.IsTemporary = who.User != "" && !slices.ContainsFunc(diff.Before.Administrators(), isPermanent)
	}
	r.losses = slices.DeleteFunc(r.losses, func(l loss) bool {
		isStale := (l.Intended || l.PastWarnFor) && !isDeclared && now.Sub(l.Lost) > rules.WarnFor+keptQuiet
		return isStale || !counts(l.Grant) || len(diff.After.Lacking(who, l.Expected)) == 0
	})
	for i := range r.losses {
		// It may be the account of an operator's pods, whose roles change with the operator's image.
		l := &r.losses[i]
		isInUpgrade := isAccount && upgrading.Has(own) && now.Sub(l.Lost) <= upgradeWindow
		l.Intended = l.Intended || (isInUpgrade && !l.IsAdministrative())
	}
	r.Named = r.Named || (isAccount && v.Policy.IsBoundClusterWide(who.User))
	r.Vouched = !isAccount || isDeclared || h.trusted.Has(own)
	r.limit(h.trusted)

	// The record outlasts the account for a while, so that a recreated account is still expected to have its
	// grants.
	if isAccount && (!v.HasAccount(who.User) || v.Namespaces[own].Terminating) {
		r.GoneSince = cmp.Or(r.GoneSince, now)
		return r, old != nil && (now.Sub(r.GoneSince) < lifecycle.RemovalGracePeriod || r.isStillNeeded(v, rules, who))
	}
	r.GoneSince = time.Time{}
	return r, len(r.losses) > 0 || slices.ContainsFunc(diff.After.Grants(who), counts)
}

// isStillNeeded reports whether a deleted account is declared, or is recently deleted and still bound as an
// administrator.
func (r *record) isStillNeeded(v *View, rules plan.Watch, who rbac.Subject) bool {
	if r.GoneSince.IsZero() || !v.LacksAccount(who.User) {
		return false
	}
	isAdministrator := slices.ContainsFunc(v.Policy.GrantsIn([]string{""}, who), rbac.Grant.IsAdministrative)
	return rules.Declares(who) || (isAdministrator && v.Now.Sub(r.GoneSince) < rules.WarnFor)
}

// wasExposed reports whether a binding let everyone escalate when it was last seen. The exporter itself asks
// for the removal of such a binding.
func (h *History) wasExposed(ref rbac.Ref) bool {
	whole := h.last.objects.Policy
	return whole != nil && whole.Binding(ref) != h.policy.Binding(ref)
}

func (h *History) grantedAt(who rbac.Subject) time.Time { return h.stateAt(keyOf(who)).GrantedAt }

// judgeExternalUsers sets the level of each loss of an external user.
func (h *History) judgeExternalUsers(v *View) {
	now, rules := instant(v.Now), h.last.rules
	lockout := h.lockout(v)
	for i := range v.ExternalUsers {
		o := &v.ExternalUsers[i]
		_, name, isAccount := o.Who.ServiceAccount()
		for j := range o.Losses {
			l := &h.records[keyOf(o.Who)].losses[j]
			locksOut := !lockout.IsZero() && o.LostAdminAccess(l.Grant) && lockout.Sub(l.Lost) <= upgradeWindow
			neverQuiet := isAccount && name != rbac.DefaultAccount && (!h.hasOwnRules(o.Who) || h.isUnbound(l.Role, o.Who))
			isPastWarnFor := now.Sub(l.Lost) >= rules.WarnFor
			if isOver := isPastWarnFor && !locksOut && !neverQuiet; isOver != l.PastWarnFor {
				l.PastWarnFor = isOver
				h.changes++
			}
			o.LockedOut = o.LockedOut || locksOut
			switch {
			case rules.Declares(o.Who):
				o.Losses[j].Level = Harmful
			case (l.Intended || isPastWarnFor) && !neverQuiet:
				o.Losses[j].Level = Quiet
			}
		}
	}
}

// lockout returns when the last administrator lost access, or zero if an administrator still has access.
func (h *History) lockout(v *View) (last time.Time) {
	for _, o := range v.ExternalUsers {
		for _, l := range o.Losses {
			if o.LostAdminAccess(l.Grant) && l.Lost.After(last) {
				last = l.Lost
			}
		}
	}
	if !last.IsZero() && h.policy.HasAccessManager() {
		return time.Time{}
	}
	return last
}

// LostAdminAccess reports whether administrators relied on a grant that o has lost.
func (o ExternalUser) LostAdminAccess(lost rbac.Grant) bool {
	return o.Who.IsPerson() && lost.ManagesAccess() && !o.IsTemporary
}
