package needs

import (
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
	isWatched := map[string]bool{}
	for _, account := range b.platform.Accounts {
		for _, w := range account.Workloads {
			watched := report.Watched{Workload: w.String(), Component: account.Component.Name, Depth: b.depthOf(w), Why: w.Why}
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
	expected := report.Prefer(account.Losses, func(e *rbac.Expected) bool { return evidence(e) == report.Seen })
	if account.Vouched {
		for _, guess := range b.Policy.Likely(who.User, first.Name, first.Release, v.HasAccount) {
			if !slices.ContainsFunc(account.Losses, func(e *rbac.Expected) bool { return e.Role.Ref == guess.Role.Ref }) {
				expected = append(expected, guess)
			}
		}
	}
	b.expectations.Own[who.User] = append(b.expectations.Own[who.User], expected...)
	// quiet are the lost requests that it seems to do without.
	var quiet []report.Request
	reviewed := 0
	for _, e := range expected {
		need := plan.Permission{Evidence: evidence(e), Harm: account.Harmed}
		if slices.Contains(e.Binding.Users, who.User) && !b.holdsAnything(who) {
			need.Severity = report.Failing
		}
		mayBeMeant := e.Evidence == report.Seen && (v.Now.Sub(e.Lost) > b.platform.Watch.WarnFor || e.Binding.IsWideFor(who))
		switch rules := b.Policy.Lacking(who, e); {
		case len(rules) == 0:
		case mayBeMeant && !account.Harmed:
			quiet = append(quiet, rbac.Expand(rules, e.Binding.Namespace, maxCounted)...)
		case reviewed < maxGrants:
			b.add(account.Component, rules, e.Binding.Namespace, need, maxRequests)
			reviewed++
		}
	}
	if len(quiet) > 0 {
		b.Results = append(b.Results, report.Result{
			Key:    report.Key{Check: report.CheckPermission, Component: account.Component.Name, Target: "past losses"},
			Status: report.Skipped, Reason: report.ReasonDenied,
			Message: fmt.Sprintf("%s is healthy without these, which it lost over %s ago or together with everyone: %s. "+
				"That is a problem again if it turns unready or restarts.",
				first, model.Duration(b.platform.Watch.WarnFor), report.List(quiet, report.Request.String)),
		})
	}
}

// holdsAnything reports whether a binding that names who itself gives it any rule.
// What tenants bind in their own namespaces does not count.
func (b *builder) holdsAnything(who rbac.Subject) bool {
	own, _, _ := who.ServiceAccount()
	return slices.ContainsFunc(b.Policy.Grants(who), func(g rbac.Grant) bool {
		return g.Role != nil && len(g.Role.Rules) > 0 && (g.Binding.Namespace == own || b.platform.Trusts(g.Binding.Namespace))
	})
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
