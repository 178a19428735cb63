package needs

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/common/model"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// These bound the reviews and series of one account: so many requests of so many grants.
const (
	maxRequests = 10
	maxGrants   = 4
)

// addWorkloads brings the history up to date, and adds what the watched workloads lack.
func (t *Tracker) addWorkloads(ctx context.Context, e *extension, p *plan.Plan, inventory *watch.Inventory) {
	t.state.open(ctx, t.Client, t.history)
	accounts := t.observe(p, inventory, e.Policy)
	t.state.save(t.history)

	t.lastProblems = nil
	ending := sync.OnceValue(func() map[string]bool { return t.lookups.endingNamespaces(ctx) })
	e.Coverage = &report.Coverage{Workloads: len(inventory.Workloads)}
	for _, account := range accounts {
		for _, w := range account.Workloads {
			e.Coverage.Watched = append(e.Coverage.Watched, report.Watched{Workload: w.String(), Component: account.Name, Depth: t.depthOf(p, w), Why: w.Why})
		}
		account.Workloads = slices.DeleteFunc(slices.Clone(account.Workloads), func(w discover.Watched) bool { return w.Idle })
		if len(account.Workloads) > 0 {
			t.addMissingAccount(ctx, e, account.Component, inventory, ending)
		}
		account.Workloads = slices.DeleteFunc(account.Workloads, func(w discover.Watched) bool { return w.Kubeconfig != "" })
		if len(account.Workloads) > 0 {
			t.addAccount(ctx, e, p, account, inventory)
		}
	}
	// A profile may log in with another account than its workload's.
	for _, component := range p.Components {
		if component.Workload != "" {
			t.addMissingAccount(ctx, e, component, inventory, ending)
		}
	}
	e.Results = slices.Concat(e.Results, t.state.results, withheld(slices.Concat(inventory.Refused, t.lookups.refused)))
}

// observe brings the history up to date, and returns the watched accounts.
func (t *Tracker) observe(p *plan.Plan, inventory *watch.Inventory, policy *rbac.Policy) []discover.Account {
	// The roster starts empty, and forgets an account whose workloads are out of sight.
	for user, r := range t.history {
		if r.Named {
			t.Roster.Recall(user)
		}
	}
	accounts := t.Roster.Accounts(p, inventory, policy)
	changed := t.history.observe(accounts, view{
		policy: policy, now: t.Now(), trusted: trusted(p, inventory), wasNamed: t.Roster.WasNamed,
		isHidden: func(workload string) bool {
			resource := resourceOf(workload)
			return slices.Contains(inventory.Refused, report.Request{Verb: "list", APIGroup: resource.Group, Resource: resource.Resource})
		},
	})
	t.state.unsaved = t.state.unsaved || changed
	return accounts
}

// trusted returns the namespaces whose RoleBindings are the platform's affair.
// A namespace that has no account left has been deleted, along with its bindings.
func trusted(p *plan.Plan, inventory *watch.Inventory) []string {
	inUse := sets.New("kube-system", "kube-public", "kube-node-lease")
	for account := range inventory.Accounts {
		inUse.Insert(account.Namespace)
	}
	return slices.DeleteFunc(inUse.UnsortedList(), func(namespace string) bool { return !p.Watch.Trusts(namespace) })
}

func (t *Tracker) depthOf(p *plan.Plan, w discover.Watched) report.Depth {
	switch {
	case slices.ContainsFunc(p.Components, func(c plan.Component) bool { return c.Workload == w.String() }):
		return report.DepthProfile
	case w.Kubeconfig != "":
		return report.DepthAccount
	case t.Continuous || t.state.recalled:
		return report.DepthHistory
	default:
		return report.DepthBindings
	}
}

func (t *Tracker) addAccount(ctx context.Context, e *extension, p *plan.Plan, account discover.Account, inventory *watch.Inventory) {
	who, first := rbac.Subject{User: account.Identity.User}, account.Workloads[0]
	var expected []*rbac.Expected
	for _, loss := range t.history[who.User].Losses {
		expected = append(expected, loss.Expected)
	}
	expected = append(expected, e.Policy.Meant(who.User, first.Name, first.Release, inventory.HasAccount)...)
	e.expectations.Own[who.User] = append(e.expectations.Own[who.User], expected...)

	isHarmed := sync.OnceValue(func() bool {
		return slices.ContainsFunc(account.Workloads, func(w discover.Watched) bool {
			return w.Unready || t.lookups.isCrashing(ctx, w.Workload, t.Now())
		})
	})
	isGone := sync.OnceValue(func() bool {
		return t.Continuous && !slices.ContainsFunc(account.Workloads, func(w discover.Watched) bool { return !t.lookups.isGone(ctx, w.String()) })
	})
	// quiet are the lost requests that it has long done without.
	var quiet []report.Request
	reviewed := 0
	for _, grant := range expected {
		lacking, severity := e.Policy.Lacking(who, grant), report.Warning
		switch wasHeld := grant.Origin == rbac.Seen; {
		case len(lacking) == 0, reviewed == maxGrants, isGone():
			continue
		case wasHeld && t.Now().Sub(grant.Lost) > p.Watch.WarnFor && !isHarmed():
			quiet = append(quiet, lacking...)
			continue
		case !wasHeld && slices.Contains(quiet, lacking[0]):
			continue // The same loss, as the remaining objects show it.
		case isHarmed(), wasHeld && slices.Contains(grant.Binding.Users, who.User) && !e.Policy.GrantsAnything(who):
			severity = report.Failing
		}
		e.add(account.Component, grant, lacking, severity, maxRequests)
		reviewed++
		for _, request := range lacking[:min(len(lacking), maxRequests)] {
			if !slices.ContainsFunc(account.Permissions, func(p plan.Permission) bool { return p.Request == request }) {
				t.lastProblems = append(t.lastProblems, report.Key{Check: report.CheckPermission, Component: account.Name, Target: request.String()})
			}
		}
	}
	if len(quiet) > 0 {
		e.Results = append(e.Results, report.Result{
			Key:    report.Key{Check: report.CheckPermission, Component: account.Name, Target: "past losses"},
			Status: report.Skipped, Reason: report.ReasonDenied,
			Message: fmt.Sprintf("%s has stayed healthy for over %s without: %s. That is a problem again if it turns unready or restarts.",
				first, model.Duration(p.Watch.WarnFor), report.List(quiet, report.Request.String)),
		})
	}
}

// addMissingAccount sees what reviews cannot: they pass for as long as a binding remains.
func (t *Tracker) addMissingAccount(ctx context.Context, e *extension, component plan.Component, inventory *watch.Inventory, ending func() map[string]bool) {
	namespace, name, isAccount := rbac.Subject{User: component.Identity.User}.ServiceAccount()
	// The controller-manager makes default, so its absence is no fault of a workload's.
	if !isAccount || name == rbac.DefaultAccount || inventory.HasAccount(component.Identity.User) || ending()[namespace] {
		return
	}
	if t.Continuous && (t.lookups.hasAccount(ctx, namespace, name) || t.lookups.isGone(ctx, component.Workload)) {
		return
	}
	ref := kube.Ref{Kind: kube.ServiceAccount, Namespace: namespace, Name: name}
	result := ref.Missing(report.Key{Check: report.CheckDiscovery, Component: component.Name, Target: ref.Target()})
	result.Impact = component.Impact
	result.Message = fmt.Sprintf("%s needs service account %s/%s, which does not exist. Its tokens are refused, and no new one is issued.", component.Workload, namespace, name)
	result.Fix = report.Advise("Apply the add-on's manifest again, which also restores the account's annotations, or create it as follows. Either way its pods need new tokens:",
		report.Words("kubectl", "--namespace="+namespace, "create", "serviceaccount", name))
	if kind, path, _ := strings.Cut(component.Workload, " "); kind != "CronJob" {
		result.Fix.Commands = append(result.Fix.Commands, report.Words("kubectl", "--namespace="+namespace, "rollout", "restart", strings.ToLower(kind)+strings.TrimPrefix(path, namespace)))
	}
	e.Results, t.lastProblems = append(e.Results, result), append(t.lastProblems, result.Key)
}

// withheld names the requests that the exporter's role lacks, and that it can do without.
func withheld(refused []report.Request) []report.Result {
	if len(refused) == 0 {
		return nil
	}
	var needs []string
	for _, request := range refused {
		needs = append(needs, request.String())
	}
	return []report.Result{{
		Key: exporterKey("workloads"), Status: report.Skipped, Reason: report.ReasonDenied,
		Message: "The exporter's role does not let it " + strings.Join(needs, ", ") + ". What it cannot list is not watched, " +
			"and what it cannot watch is listed each interval. The role of the current chart has all of these.",
	}}
}

func exporterKey(target string) report.Key {
	key := report.ExporterKey()
	key.Target = target
	return key
}
