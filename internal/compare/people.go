package compare

import (
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// lossesOfPeople returns the grants that administrators, and the people that the configuration declares, would lose.
func (f *forecast) lossesOfPeople(all []rbac.Change) []rbac.Change {
	return slices.DeleteFunc(slices.Clone(all), func(loss rbac.Change) bool {
		counts := loss.IsAdministrative() || f.Watch.Declares(loss.Who)
		return !loss.Who.IsPerson() || !counts || !f.diff.IsWholeGrant(loss) || f.wasTooWide(loss)
	})
}

// wasTooWide reports whether we have asked for loss ourselves.
func (f *forecast) wasTooWide(loss rbac.Change) bool {
	return loss.IsExposure() || f.before.plan.Forbids(loss.Grant, loss.Who)
}

// standingOfPerson is stricter than a running exporter about a name that is replaced in
// one step, since it can still ask for both to be bound first. It lets a lone user leave.
func (f *forecast) standingOfPerson(loss rbac.Change) cluster.LossLevel {
	switch isGroup := loss.Who.User == ""; {
	case f.Watch.Declares(loss.Who), f.locksOut(loss):
		return cluster.Harmful
	case f.diff.IsRename(loss, func(who rbac.Subject) time.Time { return f.outsider(who).Arrived }, f.Now):
		return cluster.Quiet
	case f.isReplaced(loss):
		return cluster.Harmful
	case isGroup:
		return cluster.Open
	default:
		return cluster.Quiet
	}
}

// locksOut reports whether no administrator is known to be left with a way in.
func (f *forecast) locksOut(loss rbac.Change) bool {
	seesAll := f.Client != nil || (f.Existing != nil && f.Existing.Count > 0)
	return seesAll && f.after.plan.Provider == "" && f.outsider(loss.Who).LostAdminAccess(loss.Grant) && !f.after.Policy.HasAccessManager()
}

// isReplaced reports whether a new name takes over the grant: any group for a group, and for a user its namesake.
func (f *forecast) isReplaced(loss rbac.Change) bool {
	return slices.ContainsFunc(f.newAdministrators(), func(other rbac.Subject) bool {
		return (loss.Who.User == "" && other.User == "") || other.HasSimilarName(loss.Who)
	})
}

func (f *forecast) findNewAdministrators() []rbac.Subject {
	isOld := map[string]bool{}
	for _, who := range f.before.Policy.Administrators() {
		isOld[who.String()] = true
	}
	return slices.DeleteFunc(slices.Clone(f.after.Policy.Administrators()), func(who rbac.Subject) bool { return isOld[who.String()] })
}

// outsider returns what the live cluster's history knows of who.
func (f *forecast) outsider(who rbac.Subject) cluster.ExternalUser {
	if i := slices.IndexFunc(f.ExternalUsers, func(o cluster.ExternalUser) bool { return o.Who.Is(who) }); i >= 0 {
		return f.ExternalUsers[i]
	}
	return cluster.ExternalUser{Who: who}
}
