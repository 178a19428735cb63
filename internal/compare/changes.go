package compare

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// additionalNeeds returns the grants whose requests need an additional permission from w's version on.
func (u *upgrade) additionalNeeds(w plannedView) []*rbac.Expected {
	var needs []*rbac.Expected
	_, bindings := w.Policy.Objects()
	for _, change := range u.changes {
		if change.Since != w.plan.Minor || len(change.Holds) == 0 {
			continue
		}
		why := &rbac.NewNeed{Why: change.Message, Impact: change.Impact, Caution: change.Caution}
		for _, ref := range slices.SortedFunc(maps.Keys(bindings), rbac.Ref.Compare) {
			grant := w.Policy.Seen(bindings[ref])
			lacks := func(r profile.Rule) bool { return len(rbac.Naming(grant.Role.Rules, r.Policy())) == 0 }
			if grant.Role == nil || slices.ContainsFunc(change.Holds, lacks) {
				continue
			}
			evidence := report.Seen
			if change.IsGuess {
				evidence = report.Guessed
			}
			if grant.Parts == nil {
				grant.Parts = []*rbac.Role{grant.Role}
			}
			for _, part := range grant.Parts {
				if rules := additionalRules(change, part); len(rules) > 0 {
					needs = append(needs, rbac.Needing(grant.Grant, part, rules, evidence, why))
				}
			}
		}
	}
	return needs
}

// additionalRules returns what the holders of role newly need.
func additionalRules(change profile.Change, role *rbac.Role) []rbacv1.PolicyRule {
	rules := rbac.Naming(role.Rules, change.Holds[0].Policy())
	for i := range rules {
		if change.Needs.Verbs != nil {
			rules[i].Verbs = change.Needs.Verbs
		}
		if change.Needs.Resources != nil {
			rules[i].Resources = change.Needs.Resources
		}
	}
	return rules
}

// notices returns a result for each change in w's version that affects this cluster, other than those of
// additionalNeeds.
func (u *upgrade) notices(ctx context.Context, w plannedView) []report.Result {
	var results []report.Result
	for _, change := range u.changes {
		first := max(change.Since, u.Minor+1)
		if first != w.plan.Minor || first > max(change.Since, change.Until) || len(change.Holds) > 0 {
			continue
		}
		result := report.Result{
			Key:     keyOf(report.CheckUpgrade, "kubernetes", change.Name),
			Status:  cmp.Or(change.Status, report.OK),
			Message: fmt.Sprintf("From 1.%d: %s", first, change.Message),
			Impact:  change.Impact, Fix: report.Lines(change.Fix),
		}
		if result.Status != report.OK {
			result.Reason = report.ReasonDenied
		}
		switch affected, err := u.affectedBy(ctx, change, w); {
		case err != nil:
			results = append(results, kube.RequestFailed(result.Key, err))
		case change.Find == "":
			results = append(results, result)
		case len(affected) > 0:
			result.Message += ": " + report.Join(affected) + "."
			results = append(results, result)
		}
	}
	return results
}

// affectedBy returns the names of what a change affects, using the resolver that change.Find names.
func (u *upgrade) affectedBy(ctx context.Context, change profile.Change, w plannedView) ([]string, error) {
	switch change.Find {
	case "":
		return nil, nil
	case "generated-tokens":
		return u.generatedTokens(ctx, w)
	case "shared-front-proxy-ca":
		return u.sharedFrontProxyCAs(ctx, w)
	case "kubelet-kubeconfig":
		return w.kubeletCredentialUsers(), nil
	case "device-status-writers":
		return w.deviceStatusWriters(), nil
	case "missing-kubeadm-binding":
		binding := &rbac.Binding{Ref: rbac.Ref{Name: change.Name}}
		if w.Policy.IsKubeadm(w.plan.Stock) && w.Policy.Binding(binding.Ref) == nil {
			return []string{binding.String()}, nil
		}
		return nil, nil
	default:
		return nil, fmt.Errorf("no resolver is called %q", change.Find)
	}
}

// generatedTokens returns the bound service accounts that have an auto-generated token Secret and no workload.
// If they are used at all, it is from outside the cluster.
func (u *upgrade) generatedTokens(ctx context.Context, w plannedView) ([]string, error) {
	if u.Client == nil {
		return nil, nil
	}
	isInside := sets.New(w.Policy.BuiltIn()...)
	for _, workload := range w.Workloads {
		isInside.Insert(workload.User())
	}
	var found []string
	listing := kube.Listing{Resource: corev1.SchemeGroupVersion.WithResource("serviceaccounts")}
	err := kube.Each(ctx, u.Client, listing, &corev1.ServiceAccountList{}, func(account *corev1.ServiceAccount) {
		who := rbac.Subject{User: rbac.AccountUser(account.Namespace, account.Name)}
		hasToken := slices.ContainsFunc(account.Secrets, func(s corev1.ObjectReference) bool {
			return strings.Contains(s.Name, "-token-")
		})
		isBound := slices.ContainsFunc(w.Policy.Grants(who), func(g rbac.Grant) bool { return !g.Binding.IsStock() })
		if hasToken && isBound && !isInside.Has(who.User) {
			found = append(found, account.Namespace+"/"+account.Name)
		}
	})
	return report.Prefer(found, func(path string) bool {
		namespace, _, _ := strings.Cut(path, "/")
		return w.plan.Watch.Trusts(namespace)
	}), err
}

// sharedFrontProxyCAs returns the client CAs that are also front-proxy CAs, with no limit on names. Any
// certificate that they issue can impersonate any user.
func (u *upgrade) sharedFrontProxyCAs(ctx context.Context, w plannedView) ([]string, error) {
	if u.Client == nil || w.plan.Provider != "" {
		return nil, nil
	}
	ref := kube.Ref{Kind: kube.ConfigMap, Namespace: metav1.NamespaceSystem, Name: "extension-apiserver-authentication"}
	values, err := u.Client.Values(ctx, ref)
	var allowed []string
	if err != nil || (json.Unmarshal(values["requestheader-allowed-names"], &allowed) == nil && len(allowed) > 0) {
		return nil, err
	}
	var shared []string
	for _, ca := range certificatesIn(values["requestheader-client-ca-file"]) {
		if slices.ContainsFunc(certificatesIn(values["client-ca-file"]), ca.Equal) {
			shared = append(shared, strconv.Quote(ca.Subject.CommonName))
		}
	}
	return shared, nil
}

// kubeletCredentialUsers returns the watched workloads that use the kubelet's kubeconfig and have no profile.
func (w plannedView) kubeletCredentialUsers() []string {
	node := rbac.Subject{User: rbac.NodeUserPrefix + nodeOf(w.plan), Groups: []string{rbac.NodesGroup}}
	mayList := func(resource string) bool {
		return w.Policy.Allows(node, report.Request{Verb: "list", Resource: resource})
	}
	if mayList("nodes") && mayList("pods") {
		return nil
	}
	var found []string
	for _, account := range w.Watched {
		for _, workload := range account.Workloads {
			isProfiled := slices.ContainsFunc(w.plan.Components, func(c plan.Component) bool {
				return c.Workload == workload.String()
			})
			if !workload.Idle && !isProfiled && slices.Contains(w.plan.KubeletFiles, workload.Kubeconfig) {
				found = append(found, workload.String())
			}
		}
	}
	return found
}

// deviceStatusWriters returns the watched workloads, other than schedulers, that may write a ResourceClaim's
// status but have no rule for resourceclaims/driver.
func (w plannedView) deviceStatusWriters() []string {
	var found []string
	for _, account := range w.Watched {
		who := rbac.Subject{User: account.User}
		hasRule := func(resource string, verbs ...string) bool {
			rule := rbacv1.PolicyRule{APIGroups: []string{"resource.k8s.io"}, Resources: []string{resource}, Verbs: verbs}
			return slices.ContainsFunc(w.Policy.Grants(who), func(g rbac.Grant) bool {
				return g.Role != nil && len(rbac.Naming(g.Role.Rules, rule)) > 0
			})
		}
		isDriver := hasRule("resourceclaims/driver",
			"associated-node:update", "associated-node:patch", "arbitrary-node:update", "arbitrary-node:patch")
		isScheduler := w.Policy.Allows(who, report.Request{Verb: "create", Resource: "pods/binding"})
		if hasRule("resourceclaims/status", "update", "patch") && !isDriver && !isScheduler {
			found = append(found, account.Workloads[0].String())
		}
	}
	return found
}
