package needs

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// addWorkloads adds what the watched workloads lack.
func (b *builder) addWorkloads() {
	v := b.platform.View
	b.Coverage = &report.Coverage{Workloads: len(v.Workloads)}
	b.StoppedAccounts = v.StoppedAccounts
	isWatched := map[string]bool{}
	for _, account := range b.platform.Accounts {
		for _, w := range account.Workloads {
			b.Coverage.Watched = append(b.Coverage.Watched, report.Watched{
				Workload: w.String(), Component: account.Component.Name, Depth: b.depthOf(w), Why: w.Why, User: account.User,
			})
		}
		isWatched[account.User] = true
		if account.Missing {
			b.addMissingAccount(account.Component)
		}
		if i := slices.IndexFunc(account.Workloads, cluster.Workload.UsesAccount); i >= 0 {
			b.addAccount(account, account.Workloads[i])
		}
	}
	for _, recreated := range v.Recreated {
		b.addRecreated(recreated)
	}
	// A profile may log in with another account than its workload's.
	for _, component := range b.platform.Components {
		if user := component.Identity.Who().User; component.Workload != "" && !isWatched[user] && v.LacksAccount(user) {
			b.addMissingAccount(component)
		}
	}
}

func (b *builder) depthOf(w cluster.Workload) report.Depth {
	name := w.String()
	switch {
	case slices.ContainsFunc(b.platform.Components, func(c plan.Component) bool { return c.Workload == name }):
		return report.DepthProfile
	case w.Kubeconfig != "":
		return report.DepthAccount
	case b.platform.View.HasHistory:
		return report.DepthHistory
	default:
		return report.DepthBindings
	}
}

// addAccount adds the losses of a watched account and, if it is vouched, the grants that seem meant for it.
func (b *builder) addAccount(account Account, first cluster.Workload) {
	who, losses := rbac.Subject{User: account.User}, slices.Clip(account.Losses)
	if account.Vouched {
		for _, guess := range b.Policy.Likely(who.User, first.Name, first.Release, b.platform.View.HasAccount) {
			if !slices.ContainsFunc(account.Losses, func(l cluster.Loss) bool { return l.Role.Ref == guess.Role.Ref }) {
				losses = append(losses, cluster.Loss{Expected: guess})
			}
		}
	}
	if quiet := b.addLosses(account.Component, who, losses, plan.Permission{}); quiet != "" {
		b.skipLosses(account.Component, fmt.Sprintf(
			"%s runs without these permissions, which it lost with a new image, together with others, or over %s ago: %s. "+
				"The loss is a problem again if the workload turns unready or restarts.",
			first, model.Duration(b.platform.Watch.WarnFor), quiet))
	}
	if account.LossesTruncated {
		b.skip(account.Component, "older losses", report.ReasonTooLarge,
			"This account has lost more grants than the history keeps, so the oldest are no longer checked.")
	}
}

// addLosses adds the requests of the losses that are not quiet, each as a copy of need. It returns the
// requests of the quiet losses, as text.
func (b *builder) addLosses(
	component plan.Component, who rbac.Subject, losses []cluster.Loss, need plan.Permission,
) string {
	evidence := func(e *rbac.Expected) report.Evidence {
		return max(e.Evidence, b.platform.evidenceOf(who, e.Binding))
	}
	// The first loss that would allow a request is taken as its cause, so the strongest evidence and the most
	// severe go first.
	losses = slices.SortedStableFunc(slices.Values(losses), func(a, b cluster.Loss) int {
		return cmp.Or(cmp.Compare(evidence(a.Expected), evidence(b.Expected)), cmp.Compare(b.Level, a.Level))
	})
	var quiet, waiting []report.Request
	reviewed := 0
	for _, l := range losses {
		b.expectations.Own[who.User] = append(b.expectations.Own[who.User], l.Expected)
		need.Evidence, need.Harm = evidence(l.Expected), l.Level == cluster.Harmful
		rules := rbac.Subtract(b.Policy.Lacking(who, l.Expected), b.platform.View.Unserved)
		switch at := l.Binding.Namespace; {
		case len(rules) == 0:
		case l.Level == cluster.Quiet:
			quiet = append(quiet, rbac.Expand(rules, at, maxCounted)...)
		case reviewed == maxGrants:
			waiting = append(waiting, rbac.Expand(rules, at, maxCounted)...)
		// A loss that is accepted, or that another loss covers, does not count against maxGrants.
		case b.add(component, rules, at, need, maxRequests):
			reviewed++
		}
	}
	list := func(requests []report.Request) string {
		return report.List(report.Distinct(requests, report.Request.String, nil), report.Request.Describe)
	}
	if len(waiting) > 0 {
		b.skip(component, "further losses", report.ReasonTooLarge,
			"These requests are reviewed once the subject's other losses are fixed or accepted: "+list(waiting)+".")
	}
	return list(quiet)
}

func (b *builder) skipLosses(component plan.Component, message string) {
	b.skip(component, "past losses", report.ReasonDenied, message)
}

func (b *builder) skip(component plan.Component, target string, reason report.Reason, message string) {
	key := report.Key{Check: report.CheckPermission, Component: component.Name, Target: target}
	b.Results = append(b.Results, report.Result{Key: key, Status: report.Skipped, Reason: reason, Message: message})
}
