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

// maxLosses limits the lost requests that get their own results, and maxReviews those that the API server is
// asked about. A fix still lists every lost rule.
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
	allListed := *b >= 0
	*b = max(0, *b)
	return allListed
}

// nodeOf returns the node name to substitute for report.NodeName.
func nodeOf(p *plan.Plan) string { return cmp.Or(cmp.Or(p.Nodes...), "any-node") }

// recordLosses adds the losses to the predicted view, except those that seem intended.
func (p *prediction) recordLosses() {
	left := budget(maxLosses)
	for _, who := range p.findLosses() {
		holder := cluster.SubjectLosses{Who: who, Harmful: map[rbac.Ref]bool{}}
		for _, loss := range p.losses[who.String()] {
			if who.IsPerson() {
				holder.Impact = needs.ImpactOnExternalUser(who, p.locksOut(loss))
			}
			level := p.levelOf(who, loss)
			if level == cluster.Quiet {
				p.intended = append(p.intended, loss)
				continue
			}
			holder.Losses = append(holder.Losses, loss)
			holder.Harmful[loss.Binding.Ref] = holder.Harmful[loss.Binding.Ref] || level == cluster.Harmful
		}
		left.spend(p.after.View, holder)
	}
}

// findLosses fills in p.losses, and returns the subjects that have losses. It considers the components, the
// accounts of the remaining workloads, administrators, and other system identities that a binding names.
func (p *prediction) findLosses() (subjects []rbac.Subject) {
	record := func(who rbac.Subject, lost []rbac.Change) {
		if len(lost) > 0 && p.losses[who.String()] == nil {
			subjects = append(subjects, who)
		}
		p.losses[who.String()] = append(p.losses[who.String()], lost...)
	}
	// add records what a client loses that logs in as was today, and as who afterwards.
	seen := map[[2]string]bool{}
	add := func(was, who rbac.Subject) {
		id := [2]string{was.String(), who.String()}
		if seen[id] {
			return
		}
		seen[id] = true
		lost := p.diff.Lost(who.OnNode(nodeOf(p.after.plan)))
		if was.User != who.User {
			lost = p.diff.LostByMoving(was, who)
		}
		record(who, slices.DeleteFunc(lost, p.wasTooWide))
	}
	for _, component := range p.after.plan.Components {
		if who := component.Identity.Who(); who.IsKnown() && who.User != rbac.Anonymous {
			add(who, who)
		}
	}
	for _, w := range p.after.Workloads {
		if old := p.oldWorkloads[workloadID(w)]; old != nil && w.UsesAccount() {
			was := rbac.Subject{User: old.User()}
			add(was, rbac.Subject{User: w.User()})
			if p.retired[was.User] {
				add(was, was) // The old pods keep the old account.
			}
		}
	}
	for _, user := range slices.Sorted(maps.Keys(p.movedTo)) {
		was, who := rbac.Subject{User: user}, rbac.Subject{User: p.movedTo[user].User()}
		// A moved workload's roles may refer to its old name and namespace, so only harmful losses count.
		if lost := p.diff.LostByMoving(was, who); p.losses[who.String()] == nil {
			isHarmless := func(loss rbac.Change) bool { return p.levelOf(who, loss) != cluster.Harmful }
			if p.losses[who.String()] = slices.DeleteFunc(lost, isHarmless); len(p.losses[who.String()]) > 0 {
				subjects = append(subjects, who)
			}
		}
	}
	all := p.diff.Losses()
	for _, own := range report.GroupBy(p.lossesOfPeople(all), func(c rbac.Change) string { return c.Who.String() }) {
		if who := own[0].Who; p.losses[who.String()] == nil {
			record(who, own)
		}
	}
	for _, loss := range all {
		switch who := loss.Who; {
		case who.IsPerson():
		case who.NodeName() != "":
			who.Groups = []string{rbac.NodesGroup}
			add(who, who)
		case p.mayBeInUse(who):
			add(who, who)
		}
	}
	return subjects
}

// mayBeInUse reports whether who is a specific system identity, or a service account that exists and is not
// retired. An account with no known workload may be used by an operator's pods, a Job or a CNI plugin.
func (p *prediction) mayBeInUse(who rbac.Subject) bool {
	if isAccount(who) {
		return !p.retired[who.User] && !p.before.LacksAccount(who.User) && !p.after.LacksAccount(who.User)
	}
	isSystem := rbac.IsSystemName(who.User + cmp.Or(who.Groups...))
	return isSystem && !who.IsBroad() && !slices.Contains(who.Groups, rbac.NodesGroup)
}

func isAccount(who rbac.Subject) bool {
	_, _, ok := who.ServiceAccount()
	return ok
}

// lossesOfPeople returns the grants that administrators, and the people that the configuration declares, would lose.
func (p *prediction) lossesOfPeople(all []rbac.Change) []rbac.Change {
	return report.Filter(all, func(loss rbac.Change) bool {
		counts := loss.IsAdministrative() || p.Watch.Declares(loss.Who)
		return loss.Who.IsPerson() && counts && p.diff.IsWholeGrant(loss) && !p.wasTooWide(loss)
	})
}

// wasTooWide reports whether the exporter itself reports the lost grant as too wide.
func (p *prediction) wasTooWide(loss rbac.Change) bool {
	return loss.IsExposure() || p.before.plan.Forbids(loss.Grant, loss.Who)
}

// denials returns the requests that w's identities need and are denied. It also returns w's policy with its
// expected grants.
func (w plannedView) denials(answer func(access.Question) access.Answer) ([]report.Result, *rbac.Policy) {
	known := report.Filter(w.plan.Components, func(c plan.Component) bool { return c.Identity.Who().IsKnown() })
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

func (w plannedView) answer(q access.Question) access.Answer { return access.ByPolicy(w.Policy, q) }

// askOtherAuthorizers clears the denials that an authorizer other than RBAC allows today. An authorizer that
// comes after RBAC answers only where RBAC denies the request today.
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
		isAllowed := answer.Allowed && !strings.HasPrefix(answer.AllowedBy, "RBAC:")
		if isAllowed && (denied.From == 0 || !questions[i].As.IsNode()) {
			denials[i] = okResult(denials[i].Key,
				"RBAC would not allow it. Another authorizer does today, so the loss is uncertain.")
		}
	}
}
