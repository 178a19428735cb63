package refusal

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// caller is a source of 401s that has been traced to a component.
type caller struct {
	entry
	component plan.Component
	// user is set for a workload, and place says where it runs.
	user, place  string
	isOnThisHost bool
}

// rejectedLogins returns a result for each component whose logins keep failing.
func (c *Check) rejectedLogins(ctx context.Context, platform *needs.Platform, entries []entry) []report.Result {
	// Lookups are limited, so the platform and the control plane go first.
	slices.SortStableFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.owner.side, b.owner.side), cmp.Compare(b.owner.name, a.owner.name))
	})
	if c.pods != nil && c.audit != nil {
		sources := len(report.GroupBy(entries, func(e entry) netip.Addr { return e.source }))
		c.audit.setAddresses(c.pods.indexPlatform(ctx, platform, c.audit.hasOmitted401() || sources > maxLookups))
	}
	var callers []caller
	for _, e := range entries {
		var pods []*corev1.Pod
		if c.pods != nil && !e.source.IsLoopback() {
			// A node's address may also be that of pods which the index leaves out.
			pods = c.pods.index[e.source]
			if len(pods) == 0 || (!isControlPlaneProgram(e.program) && senderAmong(platform, e.program, pods) == nil) {
				pods = c.pods.at(ctx, e.source)
			}
		}
		if found, ok := trace(platform, e, pods); ok && !slices.Contains(platform.Disabled, found.component.Name) {
			callers = append(callers, found)
		}
	}
	var results []report.Result
	if c.pods != nil && len(c.pods.untraced) > 0 {
		results = append(results, skipped("sources of logins", report.ReasonNotVisible,
			"These addresses keep getting 401, and their pods are not yet known: %s.",
			report.List(slices.SortedFunc(maps.Keys(c.pods.untraced), netip.Addr.Compare), netip.Addr.String)))
	}
	for _, own := range report.GroupBy(callers, func(c caller) string { return c.component.Name }) {
		results = append(results, c.judgeLogins(platform, own))
	}
	return results
}

// judgeLogins returns the result for the callers of one component. A 401 names no
// user, and anyone can send any user agent, so without harm it is only a warning.
func (c *Check) judgeLogins(platform *needs.Platform, callers []caller) report.Result {
	component, user := callers[0].component, callers[0].user
	sources := report.List(callers, func(c caller) string {
		return fmt.Sprintf("user agent %q from %s%s, %s", c.program, c.source, c.place, c.occurrences())
	})
	result := report.Result{
		Key: keyOf(component.Name, "logins"), Status: report.Warning, Reason: report.ReasonUnauthenticated,
		Message: "The audit log shows that the API server keeps answering 401 to " + sources + ".",
		Impact:  cmp.Or(component.Impact, "It can do none of its work."),
		Fix: report.Advise("Run kube-auth-exporter check --scope=node on that host, " +
			"which names the credential and says how to renew it. " +
			"If that finds nothing, restart the program: it still holds an old credential."),
	}
	if user != "" {
		result.Fix = report.Advise("Restart its pods, which gives them new tokens. " +
			"If that does not help, its kubeconfig or Secret holds a credential that is no longer valid.")
		result.Faults = report.Faults(report.LoggedAuthError{Component: component.Name, Reason: result.Reason})
		if c.pods.isHarmed(user) && platform.Vouches(user) {
			result.Status = report.Failing
		}
	} else if !slices.ContainsFunc(callers, func(c caller) bool { return !c.isOnThisHost }) {
		result.Faults = report.Faults(report.AuditedUnauthorized{Component: component.Name})
	}
	return result
}

// trace finds the component behind an entry, given the pods at its address. It is not ok for tenants
// and unknown clients.
func trace(p *needs.Platform, e entry, pods []*corev1.Pod) (found caller, ok bool) {
	found = caller{entry: e, isOnThisHost: isLocal(e.source)}
	if pod := senderAmong(p, e.program, pods); pod != nil {
		found.user, found.place = userOf(pod), fmt.Sprintf(" (pod %s/%s)", pod.Namespace, pod.Name)
		found.component, ok = p.ComponentOf(found.user)
		return found, ok
	}
	if len(pods) > 0 {
		found.place = " (Node " + pods[0].Spec.NodeName + ")"
	}
	if found.isOnThisHost && found.place == "" {
		found.place = " (the API server's own host)"
		if p.View == nil && !e.source.IsLoopback() {
			found.place = " (this host)"
		}
	}
	found.component.Name = e.program
	if i := slices.IndexFunc(p.Components, func(c plan.Component) bool { return c.Name == e.program }); i >= 0 {
		found.component = p.Components[i]
	}
	return found, isControlPlaneProgram(e.program) && (found.place != "" || isInternal(e.source))
}

// senderAmong returns the pod that runs program among the pods at one address, or nil.
func senderAmong(p *needs.Platform, program string, pods []*corev1.Pod) *corev1.Pod {
	for _, pod := range pods {
		_, isWatched := p.ComponentOf(userOf(pod))
		// Pods on the host network have the node's address, so their name must match too.
		isProgram := program != "" && strings.Contains(pod.Name, program) && !isControlPlaneProgram(program)
		if !pod.Spec.HostNetwork || (isWatched && isProgram) {
			return pod
		}
	}
	return nil
}

func userOf(pod *corev1.Pod) string {
	return rbac.AccountUser(pod.Namespace, cmp.Or(pod.Spec.ServiceAccountName, rbac.DefaultAccount))
}

func isLocal(address netip.Addr) bool {
	own, _ := net.InterfaceAddrs() // On an error, only loopback counts as local.
	isSame := func(a net.Addr) bool { return strings.HasPrefix(a.String(), address.String()+"/") }
	return address.IsLoopback() || slices.ContainsFunc(own, isSame)
}

func isControlPlaneProgram(name string) bool {
	return slices.Contains([]string{"kubelet", "kube-proxy", "kube-scheduler", "kube-controller-manager"}, name)
}

// isInternal includes the shared address space of RFC 6598, which some clouds use for pods.
func isInternal(address netip.Addr) bool {
	return address.IsLoopback() || address.IsPrivate() || netip.MustParsePrefix("100.64.0.0/10").Contains(address)
}
