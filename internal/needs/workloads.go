package needs

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	t.state.open(ctx, t.Client, t.history, t.Roster)
	accounts := t.Roster.Accounts(p, inventory, e.Policy)
	if t.history.observe(accounts, e.Policy, trusted(p, inventory), t.Now()) {
		t.state.unsaved = true
	}
	t.state.save(t.history, t.Roster)

	ending := sync.OnceValue(func() map[string]bool { return t.endingNamespaces(ctx) })
	e.Coverage = &report.Coverage{Workloads: len(inventory.Workloads)}
	for _, account := range accounts {
		for _, w := range account.Workloads {
			e.Coverage.Watched = append(e.Coverage.Watched, report.Watched{Workload: w.String(), Component: account.Name, Depth: t.depthOf(p, w), Why: w.Why})
		}
		account.Workloads = slices.DeleteFunc(slices.Clone(account.Workloads), func(w discover.Watched) bool { return w.Idle })
		if len(account.Workloads) > 0 {
			e.addMissingAccount(account.Component, inventory, ending)
		}
		account.Workloads = slices.DeleteFunc(account.Workloads, func(w discover.Watched) bool { return w.Kubeconfig != "" })
		if len(account.Workloads) > 0 {
			t.addAccount(ctx, e, p, account, inventory)
		}
	}
	// A profile may log in with another account than its workload's.
	for _, component := range p.Components {
		if component.Workload != "" {
			e.addMissingAccount(component, inventory, ending)
		}
	}
	e.Results = slices.Concat(e.Results, t.state.results, refusals(slices.Concat(inventory.Refused, t.pods.refused)))
}

// trusted reports whether a RoleBinding in a namespace is the platform's affair.
// One that has no account left has been deleted, along with its bindings.
func trusted(p *plan.Plan, inventory *watch.Inventory) func(namespace string) bool {
	inUse := sync.OnceValue(func() map[string]bool {
		namespaces := map[string]bool{"kube-system": true, "kube-public": true, "kube-node-lease": true}
		for account := range inventory.Accounts {
			namespaces[account.Namespace] = true
		}
		return namespaces
	})
	return func(namespace string) bool { return p.Watch.Trusts(namespace) && inUse()[namespace] }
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
			return w.Unready || t.pods.restarted(ctx, t.Client, w.Workload, t.Now())
		})
	})
	var quiet []report.Request
	reviewed := 0
	for _, grant := range expected {
		lacking := e.Policy.Lacking(who, grant)
		switch isSeen := grant.Origin == rbac.Seen; {
		case len(lacking) == 0, reviewed == maxGrants:
		case isSeen && t.Now().Sub(grant.Lost) > p.Watch.WarnFor && !isHarmed():
			quiet = append(quiet, lacking...)
		case !isSeen && slices.Contains(quiet, lacking[0]):
		case isHarmed(), isSeen && slices.Contains(grant.Binding.Users, who.User) && !e.Policy.GrantsAnything(who):
			e.add(account.Component, grant, lacking, report.Failing, maxRequests)
			reviewed++
		default:
			e.add(account.Component, grant, lacking, report.Warning, maxRequests)
			reviewed++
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

// endingNamespaces are being deleted, and may lose their accounts before their
// workloads. If they cannot be listed, a missing account is reported all the same.
func (t *Tracker) endingNamespaces(ctx context.Context) map[string]bool {
	var list metav1.PartialObjectMetadataList
	options := metav1.ListOptions{FieldSelector: "status.phase=Terminating", Limit: 500}
	if t.Client.List(ctx, corev1.SchemeGroupVersion.WithResource("namespaces"), "", options, &list) != nil {
		return nil
	}
	ending := map[string]bool{}
	for _, namespace := range list.Items {
		ending[namespace.Name] = true
	}
	return ending
}

// addMissingAccount sees what reviews cannot: they pass for as long as a binding remains.
func (e *extension) addMissingAccount(component plan.Component, inventory *watch.Inventory, ending func() map[string]bool) {
	namespace, name, isAccount := rbac.Subject{User: component.Identity.User}.ServiceAccount()
	// The controller-manager makes default, so its absence is no fault of a workload's.
	if !isAccount || name == rbac.DefaultAccount || inventory.HasAccount(component.Identity.User) || ending()[namespace] {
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
	e.Results = append(e.Results, result)
}

// refusals is the result about what the exporter's role lacks, and it does without.
func refusals(refused []report.Request) []report.Result {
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
