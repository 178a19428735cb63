package compare

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// intent tells the losses that the manifests' makers mean from those that they do not.
type intent struct {
	*forecast
	// upgraded are the namespaces in which a workload of the manifests gets a new image.
	upgraded sets.Set[string]
}

func (f *forecast) intent() intent {
	i := intent{f, sets.New[string]()}
	for _, o := range f.Applied.Objects {
		if o.Workload != nil && f.getsNewImage(o.Workload) {
			i.upgraded.Insert(o.Namespace)
		}
	}
	return i
}

// getsNewImage reports whether w stops running something. A mirror or an added digest is the same program.
func (f *forecast) getsNewImage(w *kube.Workload) bool {
	isSame := func(a, b string) bool {
		_, aTag := kube.SplitImage(a)
		_, bTag := kube.SplitImage(b)
		_, aDigest, _ := strings.Cut(a, "@")
		_, bDigest, _ := strings.Cut(b, "@")
		return programIn(a) == programIn(b) && aTag == bTag && (aDigest == bDigest || aDigest == "" || bDigest == "")
	}
	old := f.earlier[workloadID(w)]
	return old != nil && slices.ContainsFunc(old.Images, func(was string) bool {
		return !slices.ContainsFunc(w.Images, func(image string) bool { return isSame(was, image) })
	})
}

// standingOf follows the rules by which a running exporter lets a loss go quiet.
func (i intent) standingOf(who rbac.Subject, loss rbac.Change) cluster.LossLevel {
	workloads := i.users[who.User]
	runsOldImage := func(w *kube.Workload) bool { return i.earlier[workloadID(w)] != nil && !i.getsNewImage(w) }
	account := accountID(who.User)
	usesToken := slices.ContainsFunc(workloads, func(w *kube.Workload) bool { return w.HasToken(i.after.Account(w.User())) })
	switch {
	case who.IsPerson() && loss.Who.Is(who.Named()) && i.diff.IsWholeGrant(loss):
		return i.standingOfPerson(loss)
	case len(workloads) == 0 && !i.retired[who.User] && account.Name != "" && i.Watch.Declares(who) && i.diff.IsWholeGrant(loss):
		return cluster.Harmful
	case i.retired[who.User]:
		return cluster.Quiet // Only its old pods are left to lose it.
	case usesToken && !loss.Binding.IsWideFor(who) && (i.isBare(who) || i.isUnbound(loss) || i.isEmptied(who, loss) || i.isCutOff(who, loss)):
		return cluster.Harmful
	// The roles view, edit and admin follow what an add-on serves.
	case len(i.upgraded) > 0 && loss.Role.IsUserFacing() && i.isStillBound(who, loss):
		return cluster.Quiet
	case slices.ContainsFunc(workloads, i.getsNewImage) && !slices.ContainsFunc(workloads, runsOldImage):
		return cluster.Quiet
	// An account with no workload is that of the pods which the release's operator runs.
	case len(workloads) == 0 && i.Applied.Objects[account] != nil && i.upgraded.Has(account.Namespace) && !i.isBare(who) && !i.isUnbound(loss):
		return cluster.Quiet
	default:
		return cluster.Open
	}
}

// isEmptied reports whether who keeps a binding whose role is left with no rule.
func (i intent) isEmptied(who rbac.Subject, loss rbac.Change) bool {
	role := i.after.Policy.Role(loss.Role.Ref)
	return role != nil && len(role.Rules) == 0 && loss.Binding.Namespace == "" && i.isStillBound(who, loss)
}

func (i intent) isStillBound(who rbac.Subject, loss rbac.Change) bool {
	binding := i.after.Policy.Binding(loss.Binding.Ref)
	return binding != nil && binding.Role == loss.Role.Ref && binding.Names(who.LoggedIn())
}

func (i intent) isBare(who rbac.Subject) bool {
	return !slices.ContainsFunc(i.after.Policy.Grants(who), func(g rbac.Grant) bool { return g.Role != nil && len(g.Role.Rules) > 0 })
}

// isCutOff reports whether who loses a ClusterRoleBinding and gets no binding in its place. A maker
// means that only if the role goes too and others are left, or if the role serves one purpose.
func (i intent) isCutOff(who rbac.Subject, loss rbac.Change) bool {
	if loss.Binding.Namespace != "" || loss.Role.IsSinglePurpose() || i.isStillBound(who, loss) {
		return false
	}
	grants := slices.DeleteFunc(i.after.Policy.GrantsIn([]string{"", accountID(who.User).Namespace}, who), func(g rbac.Grant) bool {
		return g.Role == nil || g.Role.IsSinglePurpose()
	})
	isReplaced := slices.ContainsFunc(grants, func(g rbac.Grant) bool {
		old := i.before.Policy.Binding(g.Binding.Ref)
		return (old == nil || old.Role != g.Binding.Role || !old.Names(who)) && g.Role.Overlaps(loss.Role)
	})
	hasOthers := slices.ContainsFunc(grants, func(g rbac.Grant) bool { return g.Binding.Namespace == "" })
	return !isReplaced && (i.after.Policy.Role(loss.Role.Ref) != nil || !hasOthers)
}

// isUnbound reports whether the role of a loss still has its rules, and is left with no holder that exists.
func (i intent) isUnbound(loss rbac.Change) bool {
	role := i.after.Policy.Role(loss.Role.Ref)
	if role == nil || role.IsStock() || reflect.DeepEqual(rbac.Subtract(loss.Rules, role.Rules), rbac.Subtract(loss.Rules, nil)) {
		return false
	}
	return !slices.ContainsFunc(i.after.Policy.BindingsTo(role.Ref), func(b *rbac.Binding) bool {
		return len(b.Groups) > 0 || slices.ContainsFunc(b.Users, func(user string) bool { return !i.after.LacksAccount(user) && !i.retired[user] })
	})
}

// meantLosses lists what goes on purpose.
func (f *forecast) meantLosses() []report.Result {
	var results []report.Result
	for _, loss := range f.meant {
		object, why := f.place(append(f.partsOf(f.before, loss.Role), bindingID(loss.Binding.Ref))...), "together with a new image"
		if f.retired[loss.Who.User] {
			why = "from an account that the new pods no longer use"
		}
		why += ". Only old pods may miss it, during the roll-out"
		if loss.Who.IsPerson() {
			why = "from a person who leaves, or a name whose successor is bound already"
		}
		for _, request := range rbac.Expand(loss.Rules, loss.Binding.Namespace, maxGains-len(results)) {
			results = append(results, report.Result{
				Key: report.Key{Check: report.CheckGrant, Component: loss.Who.String(), Target: request.String()}, Status: report.OK, At: object.At,
				Message: fmt.Sprintf("Dropped through %s: %s, %s.", object.At, object, why),
			})
		}
	}
	return results
}

// olderRoles notes the workloads whose image moves to a later minor version than their
// roles say that they are of. Most such releases need nothing new, so it does not warn.
func (f *forecast) olderRoles() []report.Result {
	var results []report.Result
	for _, o := range f.Applied.Sorted() {
		if o.Workload == nil || !f.getsNewImage(o.Workload) {
			continue
		}
		_, was := kube.SplitImage(f.earlier[o.ID].Images[0])
		_, now := kube.SplitImage(o.Workload.Images[0])
		from, notFrom := version.ParseGeneric(was)
		to, notTo := version.ParseGeneric(now)
		if notFrom != nil || notTo != nil || !to.WithPatch(0).GreaterThan(from.WithPatch(0)) {
			continue
		}
		grants := f.after.Policy.Grants(rbac.Subject{User: o.Workload.User()})
		if i := slices.IndexFunc(grants, func(g rbac.Grant) bool {
			return g.Role != nil && strings.TrimPrefix(g.Role.Labels.Map()["app.kubernetes.io/version"], "v") == strings.TrimPrefix(was, "v")
		}); i >= 0 {
			results = append(results, report.Result{
				Key: report.Key{Check: report.CheckCoverage, Component: f.nameOf(o.Workload.User()), Target: o.String()}, Status: report.OK, At: o.At,
				Message: fmt.Sprintf("%s: its image goes to %s, and %s is still labelled as that of %s. "+
					"Whether the new image needs more cannot be seen from here: compare the role with its maker's.", o.At, to, grants[i].Role.AsRole(), from),
			})
		}
	}
	return results
}
