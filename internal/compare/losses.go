package compare

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxLosses bounds the lost requests that get results of their own, and maxReviews
// those that are asked about. A fix still lists every lost rule.
const (
	maxLosses  = 20_000
	maxReviews = 200
)

// budget is how many lost requests may still be listed.
type budget int

// spend adds a holder's losses to v, and reports whether all of them will be listed.
func (b *budget) spend(v *cluster.View, holder cluster.SubjectLosses) bool {
	holder.Limit = int(*b)
	v.Others = append(v.Others, holder)
	for _, loss := range holder.Losses {
		*b -= budget(len(rbac.Expand(loss.Rules, loss.Binding.Namespace, int(*b)+1)))
	}
	isWhole := *b >= 0
	*b = max(0, *b)
	return isWhole
}

// nodeOf returns the name that stands for report.NodeName.
func nodeOf(p *plan.Plan) string { return cmp.Or(cmp.Or(p.Nodes...), "any-node") }

// recordLosses gives the future view what its identities would lose. They are the
// components, the accounts of the workloads that remain, administrators, and the system's other
// identities that a binding names.
func (f *forecast) recordLosses() {
	var order []rbac.Subject
	seen, intent := map[[2]string]bool{}, f.intent()
	add := func(was, who rbac.Subject) {
		id, onNode := [2]string{was.String(), who.String()}, who.OnNode(nodeOf(f.after.plan))
		if seen[id] {
			return
		}
		lost := f.diff.Lost(onNode)
		if seen[id] = true; was.User != who.User {
			lost = f.diff.LostByMoving(was, who)
		}
		if lost = slices.DeleteFunc(lost, f.wasTooWide); len(lost) > 0 && f.losses[id[1]] == nil {
			order = append(order, who)
		}
		f.losses[id[1]] = append(f.losses[id[1]], lost...)
	}
	for _, component := range f.after.plan.Components {
		if who := component.Identity.Who(); who.IsKnown() && who.User != rbac.Anonymous {
			add(who, who)
		}
	}
	for _, w := range f.after.Workloads {
		if old := f.earlier[workloadID(w)]; old != nil && w.UsesAccount() {
			was := rbac.Subject{User: old.User()}
			if add(was, rbac.Subject{User: w.User()}); f.retired[was.User] {
				add(was, was) // Its old pods.
			}
		}
	}
	for _, user := range slices.Sorted(maps.Keys(f.movedTo)) {
		was, who := rbac.Subject{User: user}, rbac.Subject{User: f.movedTo[user].User()}
		// Its roles may name it and its namespace, so only what is sure to harm it counts.
		if lost := f.diff.LostByMoving(was, who); f.losses[who.String()] == nil {
			isMeant := func(loss rbac.Change) bool { return intent.standingOf(who, loss) != cluster.Harmful }
			if f.losses[who.String()] = slices.DeleteFunc(lost, isMeant); len(f.losses[who.String()]) > 0 {
				order = append(order, who)
			}
		}
	}
	all := f.diff.Losses()
	for _, own := range report.GroupBy(f.lossesOfPeople(all), func(loss rbac.Change) string { return loss.Who.String() }) {
		if who := own[0].Who; f.losses[who.String()] == nil {
			f.losses[who.String()], order = own, append(order, who)
		}
	}
	for _, loss := range all {
		who := loss.Who
		_, _, isAccount := who.ServiceAccount()
		switch {
		case who.IsPerson():
		case who.NodeName() != "":
			who.Groups = []string{rbac.NodesGroup}
			fallthrough
		// An account with no workload in sight may be that of an operator's pods, a Job or a CNI plugin.
		case isAccount && !f.retired[who.User] && !f.before.LacksAccount(who.User) && !f.after.LacksAccount(who.User),
			!isAccount && !who.IsBroad() && rbac.IsSystemName(who.User+cmp.Or(who.Groups...)) && !slices.Contains(who.Groups, rbac.NodesGroup):
			add(who, who)
		}
	}
	left := budget(maxLosses)
	for _, who := range order {
		holder := cluster.SubjectLosses{Who: who, Harmful: map[rbac.Ref]bool{}}
		for _, loss := range f.losses[who.String()] {
			if who.IsPerson() {
				holder.Impact = needs.ImpactOnExternalUser(who, f.locksOut(loss))
			}
			if standing := intent.standingOf(who, loss); standing == cluster.Quiet {
				f.meant = append(f.meant, loss)
			} else {
				holder.Losses, holder.Harmful[loss.Binding.Ref] = append(holder.Losses, loss), holder.Harmful[loss.Binding.Ref] || standing == cluster.Harmful
			}
		}
		left.spend(f.after.View, holder)
	}
}

// denials returns what w's identities need and are refused. It also returns w's policy with what it should be.
func (w world) denials(answer func(access.Question) access.Answer) ([]report.Result, *rbac.Policy) {
	known := slices.DeleteFunc(slices.Clone(w.plan.Components), func(c plan.Component) bool { return !c.Identity.Who().IsKnown() })
	needed := needs.Of(w.View, w.plan, known)
	var results []report.Result
	for _, component := range needed.Components {
		found := access.NewReview(component, []string{nodeOf(w.plan)}).Judge(answer)
		results = append(results, slices.DeleteFunc(found.Results, func(r report.Result) bool {
			_, isDenied := report.FaultOf[report.Denied](r)
			return !isDenied
		})...)
	}
	return results, needed.Policy
}

func (w world) answer(q access.Question) access.Answer { return access.ByPolicy(w.Policy, q) }

// askOtherAuthorizers clears the denials that an authorizer other than RBAC allows
// today. One that comes after RBAC is seen only where RBAC refuses the request today.
func (c Change) askOtherAuthorizers(ctx context.Context, denials []report.Result) {
	questions := make([]access.Question, min(len(denials), maxReviews))
	for i := range questions {
		denied, _ := report.FaultOf[report.Denied](denials[i])
		n := diagnose.Denial{Denied: denied}
		questions[i] = access.Question{Method: report.MethodSubject, As: n.Identity().LoggedIn(), Request: n.Asked()}
	}
	for i, answer := range access.NewPass(c.Client).AskOnce(ctx, questions) {
		// A version may change what the Node authorizer allows.
		denied, _ := report.FaultOf[report.Denied](denials[i])
		if answer.Allowed && !strings.HasPrefix(answer.AllowedBy, "RBAC:") && (denied.From == 0 || !questions[i].As.IsNode()) {
			denials[i] = report.Result{
				Key: denials[i].Key, Status: report.OK,
				Message: "RBAC would not allow it. Another authorizer does today, so the loss is uncertain.",
			}
		}
	}
}
