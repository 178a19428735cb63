package compare

import (
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// lossesOfPeople returns the grants that administrators, and the people that the configuration declares, would lose.
func (p *prediction) lossesOfPeople(all []rbac.Change) []rbac.Change {
	return filter(all, func(loss rbac.Change) bool {
		counts := loss.IsAdministrative() || p.Watch.Declares(loss.Who)
		return loss.Who.IsPerson() && counts && p.diff.IsWholeGrant(loss) && !p.wasTooWide(loss)
	})
}

// wasTooWide reports whether the exporter itself reports the lost grant as too wide.
func (p *prediction) wasTooWide(loss rbac.Change) bool {
	return loss.IsExposure() || p.before.plan.Forbids(loss.Grant, loss.Who)
}

// levelForPerson is stricter than a running exporter about a name that is replaced in one step, since there is
// still time to bind both names first. Removing a single user is quiet.
func (p *prediction) levelForPerson(loss rbac.Change) cluster.LossLevel {
	grantedAt := func(who rbac.Subject) time.Time { return p.externalUser(who).GrantedAt }
	switch {
	case p.Watch.Declares(loss.Who), p.locksOut(loss):
		return cluster.Harmful
	case p.diff.IsRename(loss, grantedAt, p.Now):
		return cluster.Quiet
	case p.isReplaced(loss):
		return cluster.Harmful
	case loss.Who.User == "": // It is a group.
		return cluster.Open
	default:
		return cluster.Quiet
	}
}

// locksOut reports whether loss is known to leave no administrator with access.
func (p *prediction) locksOut(loss rbac.Change) bool {
	seesAll := p.Client != nil || (p.Existing != nil && p.Existing.Count > 0)
	return seesAll && p.after.plan.Provider == "" &&
		p.externalUser(loss.Who).LostAdminAccess(loss.Grant) && !p.after.Policy.HasAccessManager()
}

// isReplaced reports whether a new administrator takes over the grant: any group for a group, or one with a
// similar name.
func (p *prediction) isReplaced(loss rbac.Change) bool {
	return slices.ContainsFunc(p.newAdministrators(), func(other rbac.Subject) bool {
		return (loss.Who.User == "" && other.User == "") || other.HasSimilarName(loss.Who)
	})
}

func (p *prediction) findNewAdministrators() []rbac.Subject {
	isOld := map[string]bool{}
	for _, who := range p.before.Policy.Administrators() {
		isOld[who.String()] = true
	}
	return filter(p.after.Policy.Administrators(), func(who rbac.Subject) bool { return !isOld[who.String()] })
}

// externalUser returns what the live cluster's history records about who.
func (p *prediction) externalUser(who rbac.Subject) cluster.ExternalUser {
	for _, user := range p.ExternalUsers {
		if user.Who.Is(who) {
			return user
		}
	}
	return cluster.ExternalUser{Who: who}
}
