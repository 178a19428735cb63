package needs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// addWorkloads adds what the watched workloads lack.
func (b *builder) addWorkloads() {
	v := b.platform.View
	b.Coverage = &report.Coverage{Workloads: len(v.Workloads)}
	b.Departures = v.Departures
	isWatched := map[string]bool{}
	for _, account := range b.platform.Accounts {
		for _, w := range account.Workloads {
			watched := report.Watched{Workload: w.String(), Component: account.Component.Name, Depth: b.depthOf(w), Why: w.Why, User: account.User}
			b.Coverage.Watched = append(b.Coverage.Watched, watched)
		}
		if isWatched[account.User] = true; account.Missing {
			b.addMissingAccount(account.Component)
		}
		if i := slices.IndexFunc(account.Workloads, cluster.Workload.UsesAccount); i >= 0 {
			b.addAccount(account, account.Workloads[i])
		}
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

func (b *builder) addAccount(account Account, first cluster.Workload) {
	who, v := rbac.Subject{User: account.User}, b.platform.View
	evidence := func(e *rbac.Expected) report.Evidence {
		return max(e.Evidence, b.platform.evidenceOf(who, e.Binding))
	}
	// The first that would allow a request is its cause, so the loudest go first.
	losses := slices.SortedStableFunc(slices.Values(account.Losses), func(a, b cluster.Loss) int {
		return cmp.Or(cmp.Compare(evidence(a.Expected), evidence(b.Expected)), cmp.Compare(b.Standing, a.Standing))
	})
	if account.Vouched {
		for _, guess := range b.Policy.Likely(who.User, first.Name, first.Release, v.HasAccount) {
			if !slices.ContainsFunc(account.Losses, func(l cluster.Loss) bool { return l.Role.Ref == guess.Role.Ref }) {
				losses = append(losses, cluster.Loss{Expected: guess})
			}
		}
	}
	var quiet, waiting []report.Request
	reviewed := 0
	for _, l := range losses {
		b.expectations.Own[who.User] = append(b.expectations.Own[who.User], l.Expected)
		need := plan.Permission{Evidence: evidence(l.Expected), Harm: l.Standing == cluster.Harmful}
		switch rules, at := rbac.Subtract(b.Policy.Lacking(who, l.Expected), v.Unserved), l.Binding.Namespace; {
		case len(rules) == 0:
		case l.Standing == cluster.Quiet:
			quiet = append(quiet, rbac.Expand(rules, at, maxCounted)...)
		case reviewed == maxGrants:
			waiting = append(waiting, rbac.Expand(rules, at, maxCounted)...)
		// What is accepted, or reviewed for another loss, must not keep a later one waiting.
		case b.add(account.Component, rules, at, need, maxRequests):
			reviewed++
		}
	}
	skip := func(target string, reason report.Reason, format string, args ...any) {
		key := report.Key{Check: report.CheckPermission, Component: account.Component.Name, Target: target}
		b.Results = append(b.Results, report.Result{Key: key, Status: report.Skipped, Reason: reason, Message: fmt.Sprintf(format, args...)})
	}
	list := func(requests []report.Request) string {
		return report.List(report.Distinct(requests, report.Request.String, nil), report.Request.String)
	}
	if len(quiet) > 0 {
		skip("past losses", report.ReasonDenied, "%s does without these, which it lost with a new image, together with others, or over %s ago: %s. "+
			"That is a problem again if it turns unready or restarts.", first, model.Duration(b.platform.Watch.WarnFor), list(quiet))
	}
	if len(waiting) > 0 {
		skip("further losses", report.ReasonTooLarge, "These are reviewed once its other losses are mended or accepted: %s.", list(waiting))
	}
	if account.Forgot {
		skip("older losses", report.ReasonTooLarge, "It has lost more grants than are remembered, so the oldest are no longer checked.")
	}
}

// addMissingAccount sees what reviews cannot: they pass for as long as a binding remains.
func (b *builder) addMissingAccount(component plan.Component) {
	namespace, name, _ := component.Identity.Who().ServiceAccount()
	ref := kube.Ref{Kind: kube.ServiceAccount, Namespace: namespace, Name: name}
	result := ref.Missing(report.Key{Check: report.CheckDiscovery, Component: component.Name, Target: ref.Target()})
	result.Impact = component.Impact
	result.Message = fmt.Sprintf("%s needs service account %s/%s, which does not exist. "+
		"Its tokens are refused, and no new one is issued.", component.Workload, namespace, name)
	const again = "Apply its manifest again, which also restores the account's annotations"
	result.Fix = report.Advise(again+", or create it as follows. Either way its pods need new tokens:",
		report.Words("kubectl", "--namespace="+namespace, "create", "serviceaccount", name))
	if kind, path, _ := strings.Cut(component.Workload, " "); kind != "CronJob" {
		workload := strings.ToLower(kind) + strings.TrimPrefix(path, namespace)
		result.Fix.Commands = append(result.Fix.Commands, report.Words("kubectl", "--namespace="+namespace, "rollout", "restart", workload))
	}
	// A tenant can delete its own account.
	if component.Unvouched {
		result.Status, result.Fix = report.Warning, report.Advise(again+", and restart its pods. "+report.HowToVouch)
	}
	b.Results = append(b.Results, result)
}
