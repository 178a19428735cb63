package compare

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// getsNewImage reports whether w stops running one of its images. Moving to a mirror, or adding a digest, does
// not count.
func (p *prediction) getsNewImage(w *kube.Workload) bool {
	isSame := func(a, b string) bool {
		_, aTag := kube.SplitImage(a)
		_, bTag := kube.SplitImage(b)
		_, aDigest, _ := strings.Cut(a, "@")
		_, bDigest, _ := strings.Cut(b, "@")
		return programIn(a) == programIn(b) && aTag == bTag && (aDigest == bDigest || aDigest == "" || bDigest == "")
	}
	old := p.oldWorkloads[workloadID(w)]
	return old != nil && slices.ContainsFunc(old.Images, func(was string) bool {
		return !slices.ContainsFunc(w.Images, func(image string) bool { return isSame(was, image) })
	})
}

// levelOf predicts whether a loss is intended, by the rules by which a running exporter lets a loss go quiet.
func (p *prediction) levelOf(who rbac.Subject, loss rbac.Change) cluster.LossLevel {
	workloads, account := p.newByUser[who.User], accountID(who.User)
	runsOldImage := func(w *kube.Workload) bool { return p.oldWorkloads[workloadID(w)] != nil && !p.getsNewImage(w) }
	hasToken := func(w *kube.Workload) bool { return w.HasToken(p.after.Account(w.User())) }
	// An account with no rule left, or a role that loses its last binding, never goes quiet.
	neverQuiet := func() bool { return !cluster.HasRules(p.after.Policy.Grants(who)) || p.isUnbound(loss) }
	switch {
	case who.IsPerson() && loss.Who.Is(who.Named()) && p.diff.IsWholeGrant(loss):
		return p.levelForPerson(loss)
	case p.retired[who.User]:
		return cluster.Quiet // Only its old pods are left to lose it.
	case len(workloads) == 0 && account.Name != "" && p.Watch.Declares(who) && p.diff.IsWholeGrant(loss):
		return cluster.Harmful
	case slices.ContainsFunc(workloads, hasToken) && !loss.Binding.IsWideFor(who) &&
		(neverQuiet() || p.isEmptied(who, loss) || p.losesClusterBinding(who, loss)):
		return cluster.Harmful
	// The roles view, edit and admin change with the APIs that an add-on serves.
	case len(p.upgraded) > 0 && loss.Role.IsUserFacing() && p.isStillBound(who, loss):
		return cluster.Quiet
	case slices.ContainsFunc(workloads, p.getsNewImage) && !slices.ContainsFunc(workloads, runsOldImage):
		return cluster.Quiet
	// An account with no workload is used by the pods that the release's operator creates.
	case len(workloads) == 0 && p.Applied.Objects[account] != nil && p.upgraded.Has(account.Namespace) && !neverQuiet():
		return cluster.Quiet
	default:
		return cluster.Open
	}
}

// isEmptied reports whether who keeps a binding whose role is left with no rule.
func (p *prediction) isEmptied(who rbac.Subject, loss rbac.Change) bool {
	role := p.after.Policy.Role(loss.Role.Ref)
	return role != nil && len(role.Rules) == 0 && loss.Binding.Namespace == "" && p.isStillBound(who, loss)
}

func (p *prediction) isStillBound(who rbac.Subject, loss rbac.Change) bool {
	binding := p.after.Policy.Binding(loss.Binding.Ref)
	return binding != nil && binding.Role == loss.Role.Ref && binding.Names(who.LoggedIn())
}

// losesClusterBinding reports whether who loses a ClusterRoleBinding and gets no binding in its place. That is
// likely intended only if the role has a single purpose, or is removed too while who keeps others.
func (p *prediction) losesClusterBinding(who rbac.Subject, loss rbac.Change) bool {
	if loss.Binding.Namespace != "" || loss.Role.IsSinglePurpose() || p.isStillBound(who, loss) {
		return false
	}
	grants := p.after.Policy.GrantsIn([]string{"", accountID(who.User).Namespace}, who)
	grants = slices.DeleteFunc(grants, func(g rbac.Grant) bool { return g.Role == nil || g.Role.IsSinglePurpose() })
	isReplaced := slices.ContainsFunc(grants, func(g rbac.Grant) bool {
		old := p.before.Policy.Binding(g.Binding.Ref)
		return (old == nil || old.Role != g.Binding.Role || !old.Names(who)) && g.Role.Overlaps(loss.Role)
	})
	hasOthers := slices.ContainsFunc(grants, func(g rbac.Grant) bool { return g.Binding.Namespace == "" })
	return !isReplaced && (p.after.Policy.Role(loss.Role.Ref) != nil || !hasOthers)
}

// isUnbound reports whether the role of a loss still has some of the lost rules, but no holder that exists.
func (p *prediction) isUnbound(loss rbac.Change) bool {
	role := p.after.Policy.Role(loss.Role.Ref)
	if role == nil || role.IsStock() {
		return false
	}
	keepsRules := !reflect.DeepEqual(rbac.Subtract(loss.Rules, role.Rules), rbac.Subtract(loss.Rules, nil))
	isInUse := func(user string) bool { return !p.after.LacksAccount(user) && !p.retired[user] }
	return keepsRules && !slices.ContainsFunc(p.after.Policy.BindingsTo(role.Ref), func(b *rbac.Binding) bool {
		return len(b.Groups) > 0 || slices.ContainsFunc(b.Users, isInUse)
	})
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
	return report.Filter(p.after.Policy.Administrators(), func(who rbac.Subject) bool { return !isOld[who.String()] })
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

// intendedLosses lists the losses that seem intended.
func (p *prediction) intendedLosses() []report.Result {
	var results []report.Result
	for _, loss := range p.intended {
		object := p.locate(append(p.partsOf(p.before, loss.Role), bindingID(loss.Binding.Ref))...)
		why := "together with a new image"
		if p.retired[loss.Who.User] {
			why = "from an account that the new pods no longer use"
		}
		why += ". Only old pods may miss it, during the roll-out"
		if loss.Who.IsPerson() {
			why = "from a person who leaves, or a name whose successor is bound already"
		}
		for _, request := range rbac.Expand(loss.Rules, loss.Binding.Namespace, maxGains-len(results)) {
			results = append(results, report.Result{
				Key:    keyOf(report.CheckGrant, loss.Who.String(), request.String()),
				Status: report.OK, At: object.At,
				Message: fmt.Sprintf("Dropped through %s: %s, %s.", object.At, object, why),
			})
		}
	}
	return results
}

func hasVersion(role *rbac.Role, tag string) bool {
	const label = "app.kubernetes.io/version"
	return role != nil && strings.TrimPrefix(role.Labels.Map()[label], "v") == strings.TrimPrefix(tag, "v")
}

// olderRoles notes the workloads whose image moves to a later minor version while a role keeps the old version
// label. Most such releases need nothing new, so it does not warn.
func (p *prediction) olderRoles() []report.Result {
	var results []report.Result
	for _, o := range p.Applied.Sorted() {
		if o.Workload == nil || !p.getsNewImage(o.Workload) {
			continue
		}
		_, was := kube.SplitImage(p.oldWorkloads[o.ID].Images[0])
		_, now := kube.SplitImage(o.Workload.Images[0])
		from, fromErr := version.ParseGeneric(was)
		to, toErr := version.ParseGeneric(now)
		if fromErr != nil || toErr != nil || !to.WithPatch(0).GreaterThan(from.WithPatch(0)) {
			continue
		}
		grants := p.after.Policy.Grants(rbac.Subject{User: o.Workload.User()})
		if i := slices.IndexFunc(grants, func(g rbac.Grant) bool { return hasVersion(g.Role, was) }); i >= 0 {
			results = append(results, report.Result{
				Key:    keyOf(report.CheckCoverage, p.nameOf(o.Workload.User()), o.String()),
				Status: report.OK, At: o.At,
				Message: fmt.Sprintf("%s: its image goes to %s, and %s is still labelled as that of %s. "+
					"Whether the new image needs more cannot be seen from here: compare the role with the upstream role.",
					o.At, to, grants[i].Role.AsRole(), from),
			})
		}
	}
	return results
}
