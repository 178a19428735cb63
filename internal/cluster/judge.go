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
	// proofPeriod is how long a workload must stay healthy without a grant before later harm is assumed to have
	// another cause.
	proofPeriod = time.Hour
	// minHarm is how long a workload must be unready to rule out a pod that is only being rescheduled.
	minHarm = time.Minute
	// harmHoldTime is how long harm still counts after it ends, since an operator that restarts is ready until
	// its caches time out.
	harmHoldTime = 10 * time.Minute
)

// Judge finishes the view that Observe last returned, once the harm to its accounts is known. It sets the
// level of each loss, and lists the accounts that no longer run a workload.
func (h *History) Judge(v *View) {
	if !v.isComplete() {
		return
	}
	now, running := instant(v.Now), map[string]*Account{}
	for i, account := range v.Watched {
		if slices.ContainsFunc(account.Workloads, func(w Workload) bool { return !w.Idle }) {
			running[account.User] = &v.Watched[i]
		}
	}
	h.judgeExternalUsers(v)
	for _, user := range slices.Sorted(maps.Keys(h.records)) {
		r, account := h.records[user], running[user]
		if r.BuiltIn || r.External {
			continue
		}
		before := record{r.accountState, slices.Clone(r.losses), r.rollOuts}
		r.observeHealth(account, now)
		if account == nil {
			stopped := report.StoppedAccount{User: user, Since: r.GoneSince, Uninstalled: h.isUninstalled(v, user)}
			v.StoppedAccounts = append(v.StoppedAccounts, stopped)
		} else {
			account.LossesTruncated = r.Truncated
			for i := range r.losses {
				account.Losses[i].Level = h.levelOf(v, account, r, &r.losses[i])
			}
		}
		if !r.equal(&before) {
			h.changes++
		}
	}
}

// observeHealth records since when the account has been healthy, harmed or gone. account is nil if it runs
// nothing.
func (r *record) observeHealth(account *Account, now time.Time) {
	var healthy, harmed, gone time.Time
	// A roll-out that is under way is not harm, but it does not end earlier harm either.
	isShort := account != nil && slices.ContainsFunc(account.Workloads, func(w Workload) bool {
		return w.UsesAccount() && w.Short
	})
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

// levelOf returns the level of l, and updates l's state.
func (h *History) levelOf(v *View, account *Account, r *record, l *loss) LossLevel {
	now, warnFor, who := instant(v.Now), h.last.rules.WarnFor, rbac.Subject{User: account.User}
	healthyFor := min(now.Sub(r.HealthySince), now.Sub(l.Lost))
	if !account.Harmed {
		l.Unneeded = l.Unneeded || healthyFor >= proofPeriod
		if healthyFor >= warnFor {
			l.PastWarnFor, l.CausedHarm = true, false
		}
	}
	isWide := l.Binding.IsWideFor(who)
	hasNoRules := slices.Contains(l.Binding.Users, who.User) && !h.hasOwnRules(who)
	isFromUninstalled := v.isFromUninstalled(l.Expected, who)
	mayBeIntended := isWide || l.PastWarnFor || (l.Upgraded && r.Images.replaces(l.Images)) || isFromUninstalled
	isQuiet := mayBeIntended && !l.CausedHarm && !hasNoRules && (isWide || !h.isUnbound(l.Role, who))
	switch {
	case account.Harmed && isQuiet && (l.Unneeded || isFromUninstalled):
		return Uncertain
	case account.Harmed:
		l.CausedHarm = l.CausedHarm || account.Restarts || now.Sub(r.HarmedSince) >= minHarm
		return Harmful
	case l.CausedHarm && healthyFor < harmHoldTime, hasNoRules:
		return Harmful
	case isQuiet:
		return Quiet
	default:
		return Open
	}
}

// hasOwnRules reports whether a binding that names who itself gives it any rule.
func (h *History) hasOwnRules(who rbac.Subject) bool {
	return HasRules(h.policy.GrantsIn(h.counted(who), who))
}

// HasRules reports whether any of grants has a role with a rule. The losses of an account with no rule left
// never go quiet.
func HasRules(grants []rbac.Grant) bool {
	return slices.ContainsFunc(grants, func(g rbac.Grant) bool { return g.Role != nil && len(g.Role.Rules) > 0 })
}

// isUnbound reports whether role still exists but has no binding that counts for who.
func (h *History) isUnbound(role *rbac.Role, who rbac.Subject) bool {
	counted := h.counted(who)
	counts := func(b *rbac.Binding) bool { return slices.Contains(counted, b.Namespace) }
	return h.policy.Role(role.Ref) != nil && !slices.ContainsFunc(h.policy.BindingsTo(role.Ref), counts)
}

// isFromUninstalled reports whether e's role is view, edit or admin, and every rule that who lacks was
// aggregated from a release that no longer runs. Helm leaves CRDs behind, so those APIs are still served.
// Other aggregated roles do not qualify, since their parts were made for their holders.
func (v *View) isFromUninstalled(e *rbac.Expected, who rbac.Subject) bool {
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

// isUninstalled reports whether an account that runs nothing was deleted, or else its roles and bindings were.
func (h *History) isUninstalled(v *View, user string) bool {
	roleRemains := func(l loss) bool { return v.Policy.Role(l.Role.Ref) != nil && v.Policy.BindingsTo(l.Role.Ref) == nil }
	who := rbac.Subject{User: user}
	isBound := len(v.Policy.GrantsIn(h.counted(who), who)) > 0
	return !v.HasAccount(user) || (!isBound && !slices.ContainsFunc(h.records[user].losses, roleRemains))
}

// isDue reports whether the passing of time alone can change h.
func (h *History) isDue() bool {
	for _, r := range h.records {
		isRecentlyGone := !r.GoneSince.IsZero() && h.last.now.Sub(r.GoneSince) < keptWithAccount
		if len(r.losses) > 0 || r.EarlierImages != "" || isRecentlyGone {
			return true
		}
		for _, o := range r.rollOuts {
			if !o.Since.IsZero() {
				return true
			}
		}
	}
	return false
}
