package cluster

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// proof is how long a workload must do without a grant before harm is taken to have another cause.
	proof = time.Hour
	// lasting is how long a workload must be unready before that is more than a pod on the move.
	lasting = time.Minute
	// relapse is how long harm counts after it ends. An operator is ready until its caches time out.
	relapse = 10 * time.Minute
)

// Judge finishes the view that Observe returned last, once its accounts' harm is known.
// It says which losses are quiet, and which accounts have no workload left.
func (h *History) Judge(v *View) {
	if !v.isWhole() {
		return
	}
	now, running := instant(v.Now), map[string]*Account{}
	for i, account := range v.Watched {
		if slices.ContainsFunc(account.Workloads, func(w Workload) bool { return !w.Idle }) {
			running[account.User] = &v.Watched[i]
		}
	}
	h.judgeOutsiders(v)
	for _, user := range slices.Sorted(maps.Keys(h.records)) {
		r, account := h.records[user], running[user]
		if r.BuiltIn || r.Outside {
			continue
		}
		before := record{r.standing, slices.Clone(r.losses), r.rollOuts}
		if r.observeHealth(account, now); account == nil {
			v.StoppedAccounts = append(v.StoppedAccounts, report.StoppedAccount{User: user, Since: r.GoneSince, Uninstalled: h.isUninstalled(v, user)})
		} else {
			account.LossesTruncated = r.Forgot
			for i := range r.losses {
				account.Losses[i].Level = h.standingOf(v, account, r, &r.losses[i])
			}
		}
		if !r.equal(&before) {
			h.changes++
		}
	}
}

// observeHealth takes nil for an account that runs nothing.
func (r *record) observeHealth(account *Account, now time.Time) {
	var healthy, harmed, gone time.Time
	// A roll-out that is under way is no harm, but neither does it end any.
	isShort := account != nil && slices.ContainsFunc(account.Workloads, func(w Workload) bool { return w.UsesAccount() && w.Short })
	switch {
	case account == nil:
		gone = cmp.Or(r.GoneSince, now)
	case len(r.losses) == 0:
	case account.Harmed || (isShort && !r.HarmedSince.IsZero()):
		account.Harmed, harmed = true, cmp.Or(r.HarmedSince, now)
	default:
		healthy = cmp.Or(r.HealthySince, now)
	}
	r.HealthySince, r.HarmedSince, r.GoneSince = healthy, harmed, gone
}

// standingOf also brings l's fate up to date.
func (h *History) standingOf(v *View, account *Account, r *record, l *loss) LossLevel {
	now, warnFor, who := instant(v.Now), h.last.rules.WarnFor, rbac.Subject{User: account.User}
	healthyFor := min(now.Sub(r.HealthySince), now.Sub(l.Lost))
	if !account.Harmed {
		if l.Proven = l.Proven || healthyFor >= proof; healthyFor >= warnFor {
			l.Outlived, l.Hurt = true, false
		}
	}
	isWide := l.Binding.IsWideFor(who)
	isBare := slices.Contains(l.Binding.Users, who.User) && !h.holdsAnything(who)
	isOfUninstalled := v.isOfUninstalled(l.Expected, who)
	mayBeMeant := isWide || l.Outlived || (l.Upgraded && r.Images.replaces(l.Images)) || isOfUninstalled
	isQuiet := mayBeMeant && !l.Hurt && !isBare && (isWide || !h.isUnbound(l.Role, who))
	switch {
	case account.Harmed && isQuiet && (l.Proven || isOfUninstalled):
		return Uncertain
	case account.Harmed:
		l.Hurt = l.Hurt || account.Restarts || now.Sub(r.HarmedSince) >= lasting
		return Harmful
	case l.Hurt && healthyFor < relapse, isBare:
		return Harmful
	case isQuiet:
		return Quiet
	default:
		return Open
	}
}

// holdsAnything reports whether a binding that names who itself gives it any rule.
func (h *History) holdsAnything(who rbac.Subject) bool {
	return slices.ContainsFunc(h.policy.GrantsIn(h.counted(who), who), func(g rbac.Grant) bool {
		return g.Role != nil && len(g.Role.Rules) > 0
	})
}

// isUnbound reports whether role is left, and has no binding that counts for who.
func (h *History) isUnbound(role *rbac.Role, who rbac.Subject) bool {
	counted := h.counted(who)
	return h.policy.Role(role.Ref) != nil && !slices.ContainsFunc(h.policy.BindingsTo(role.Ref), func(b *rbac.Binding) bool {
		return slices.Contains(counted, b.Namespace)
	})
}

// isOfUninstalled reports whether all that who lacks of view, edit or admin came from releases that run no more.
// Helm leaves their CRDs, so their APIs are still served. Any other role's parts were made for its holder.
func (v *View) isOfUninstalled(e *rbac.Expected, who rbac.Subject) bool {
	if !e.Role.IsUserFacing() {
		return false
	}
	rest := *e
	rest.Gated = nil
	for _, part := range e.Parts {
		if release := part.Release(); release.Kind != "" && v.Policy.Role(part.Ref) == nil && !v.runs(release) {
			rest.Gated = append(rest.Gated, part.Rules...)
		}
	}
	return rest.Gated != nil && len(v.Policy.Lacking(who, &rest)) == 0
}

// isUninstalled reports whether an account that runs nothing has gone too, or else its roles and bindings.
func (h *History) isUninstalled(v *View, user string) bool {
	hasRole := func(l loss) bool { return v.Policy.Role(l.Role.Ref) != nil && v.Policy.BindingsTo(l.Role.Ref) == nil }
	who := rbac.Subject{User: user}
	return !v.HasAccount(user) || (len(v.Policy.GrantsIn(h.counted(who), who)) == 0 && !slices.ContainsFunc(h.records[user].losses, hasRole))
}

// isDue reports whether the passing of time can change what h says.
func (h *History) isDue() bool {
	for _, r := range h.records {
		isRolling := slices.ContainsFunc(slices.Collect(maps.Values(r.rollOuts)), func(o rollOut) bool { return !o.Since.IsZero() })
		if len(r.losses) > 0 || r.Earlier != "" || (!r.GoneSince.IsZero() && h.last.now.Sub(r.GoneSince) < keptWithAccount) || isRolling {
			return true
		}
	}
	return false
}
