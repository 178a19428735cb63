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

// keptQuiet is how long a quiet loss of an outsider stays on record. No harm can bring it back.
const keptQuiet = 30 * 24 * time.Hour

// ExternalUser logs in from outside the cluster: an administrator, a group of them, a subject
// that the configuration declares, or an account that no workload runs as, such as a pipeline's.
type ExternalUser struct {
	Who    rbac.Subject
	Losses []Loss
	// Arrived is when it got its grant, and is zero if that was before the history began.
	Arrived time.Time
	// IsGuest is set for a user who arrived while no binding gave an administrator a way in.
	// Whoever let them in is in the group system:masters, and may as well take the grant back.
	IsGuest bool
	// Missing is set for an account that has been deleted from under its bindings.
	Missing bool
	// LockedOut is set if no administrator has had a way in since it lost its own.
	LockedOut bool
}

// groupMark starts the key of a group's record, as it starts no user's name.
const groupMark = "\x00"

func keyOf(who rbac.Subject) string { return cmp.Or(who.User, groupMark+cmp.Or(who.Groups...)) }

func subjectAt(key string) rbac.Subject {
	if group, isGroup := strings.CutPrefix(key, groupMark); isGroup {
		return rbac.Subject{Groups: []string{group}}
	}
	return rbac.Subject{User: key}
}

// outsiders returns the keys of those that are to be followed now. records are those of the workloads' accounts.
func (h *History) outsiders(v *View, rules plan.Watch, records map[string]*record) []string {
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
		if r.Outside {
			keys.Insert(key)
		} else {
			keys.Delete(key) // What it lost as a workload's account ends with that record.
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

// observeOutsiders adds their records to those of the workloads' accounts.
func (h *History) observeOutsiders(v *View, rules plan.Watch, diff *rbac.Diff, records map[string]*record) {
	upgrading := sets.New[string]()
	for user, r := range records {
		if namespace, _, _ := subjectAt(user).ServiceAccount(); r.Earlier != "" {
			upgrading.Insert(namespace)
		}
	}
	for _, key := range h.outsiders(v, rules, records) {
		who, old := subjectAt(key), h.records[key]
		r, isKept := h.nextOfOutsider(v, rules, diff, who, upgrading)
		if !isKept {
			continue
		}
		if records[key] = r; old == nil || !r.equal(old) || diff.Touches(h.counted(who), who) {
			h.changes++
		}
		if r.GoneSince.IsZero() && (len(r.losses) > 0 || !r.Arrived.IsZero()) {
			v.ExternalUsers = append(v.ExternalUsers, ExternalUser{Who: who, Losses: r.unjudged(), Arrived: r.Arrived, IsGuest: r.IsGuest})
		} else if r.isMissed(v, rules, who) {
			v.ExternalUsers = append(v.ExternalUsers, ExternalUser{Who: who, Missing: true})
		}
	}
}

// nextOfOutsider returns who's new record. upgrading are the namespaces in which a workload is getting a new image.
func (h *History) nextOfOutsider(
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

	r = &record{standing: standing{Outside: true}}
	if old != nil {
		r.standing, r.losses = old.standing, slices.Clone(old.losses)
		for _, change := range diff.LostByName(who) {
			if diff.IsWholeGrant(change) {
				isMeant := h.wasExposed(change.Binding.Ref) || (who.IsPerson() && diff.IsRename(change, h.arrived, now))
				r.losses = append(r.losses, loss{lostAt(diff, change, now), fate{Meant: isMeant}})
			}
		}
	} else if who.IsPerson() && h.last.objects.Policy != nil {
		r.Arrived = now
		r.IsGuest = who.User != "" && !slices.ContainsFunc(diff.Before.Administrators(), func(other rbac.Subject) bool {
			return !cmp.Or(h.records[keyOf(other)], &record{}).IsGuest
		})
	}
	r.losses = slices.DeleteFunc(r.losses, func(l loss) bool {
		isStale := (l.Meant || l.Outlived) && !isDeclared && now.Sub(l.Lost) > rules.WarnFor+keptQuiet
		return isStale || !counts(l.Grant) || len(diff.After.Lacking(who, l.Expected)) == 0
	})
	for i := range r.losses {
		// It may be the account of an operator's pods, whose roles change with the operator's image.
		l := &r.losses[i]
		l.Meant = l.Meant || (isAccount && upgrading.Has(own) && now.Sub(l.Lost) <= together && !l.IsAdministrative())
	}
	r.Named = r.Named || (isAccount && v.Policy.IsBoundClusterWide(who.User))
	r.Vouched = !isAccount || isDeclared || h.trusted.Has(own)
	r.limit(h.trusted)

	// An account that is deleted and made again is still held to its grants.
	if isAccount && (!v.HasAccount(who.User) || v.Namespaces[own].Terminating) {
		r.GoneSince = cmp.Or(r.GoneSince, now)
		return r, old != nil && (now.Sub(r.GoneSince) < lifecycle.RemovalGracePeriod || r.isMissed(v, rules, who))
	}
	r.GoneSince = time.Time{}
	return r, len(r.losses) > 0 || slices.ContainsFunc(diff.After.Grants(who), counts)
}

// isMissed reports whether a deleted account seems to be needed: it is declared, or is still bound as an administrator.
func (r *record) isMissed(v *View, rules plan.Watch, who rbac.Subject) bool {
	if r.GoneSince.IsZero() || !v.LacksAccount(who.User) {
		return false
	}
	return rules.Declares(who) ||
		(v.Now.Sub(r.GoneSince) < rules.WarnFor && slices.ContainsFunc(v.Policy.GrantsIn([]string{""}, who), rbac.Grant.IsAdministrative))
}

// wasExposed reports whether a binding let everyone escalate when it was last seen, so that we asked for its removal.
func (h *History) wasExposed(ref rbac.Ref) bool {
	whole := h.last.objects.Policy
	return whole != nil && whole.Binding(ref) != h.policy.Binding(ref)
}

func (h *History) arrived(who rbac.Subject) time.Time {
	return cmp.Or(h.records[keyOf(who)], &record{}).Arrived
}

// judgeOutsiders says how loud their losses are.
func (h *History) judgeOutsiders(v *View) {
	now, rules := instant(v.Now), h.last.rules
	lockout := h.lockout(v)
	for i := range v.ExternalUsers {
		o := &v.ExternalUsers[i]
		_, name, isAccount := o.Who.ServiceAccount()
		for j := range o.Losses {
			l := &h.records[keyOf(o.Who)].losses[j]
			locksOut := !lockout.IsZero() && o.LostAdminAccess(l.Grant) && lockout.Sub(l.Lost) <= together
			neverQuiet := isAccount && name != rbac.DefaultAccount && (!h.holdsAnything(o.Who) || h.isUnbound(l.Role, o.Who))
			isOutlived := now.Sub(l.Lost) >= rules.WarnFor
			if isOver := isOutlived && !locksOut && !neverQuiet; isOver != l.Outlived {
				l.Outlived = isOver
				h.changes++
			}
			switch o.LockedOut = o.LockedOut || locksOut; {
			case rules.Declares(o.Who):
				o.Losses[j].Level = Harmful
			case (l.Meant || isOutlived) && !neverQuiet:
				o.Losses[j].Level = Quiet
			}
		}
	}
}

// lockout returns when the last administrator lost its way in, or zero if one is left.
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
	return o.Who.IsPerson() && lost.ManagesAccess() && !o.IsGuest
}
