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

// caller is a run of 401s that has been traced to a component.
type caller struct {
	run
	component plan.Component
	// user is set for a workload, and place says where it runs.
	user, place string
	isHere      bool
}

// rejectedLogins has a result for each component whose logins keep failing. A 401 has
// no user, and anyone may claim any user agent, so alone it is a warning.
func (c *Check) rejectedLogins(ctx context.Context, platform *needs.Platform, runs []run) []report.Result {
	// The platform's and the control plane's go first, since lookups are few.
	slices.SortStableFunc(runs, func(a, b run) int {
		return cmp.Or(cmp.Compare(a.owner.side, b.owner.side), cmp.Compare(b.owner.name, a.owner.name))
	})
	if c.pods != nil && c.ledger != nil {
		sources := len(report.GroupBy(runs, func(r run) netip.Addr { return r.source }))
		c.ledger.setAddresses(c.pods.survey(ctx, platform, c.ledger.wasCrowded() || sources > maxLookups))
	}
	var callers []caller
	for _, r := range runs {
		var pods []*corev1.Pod
		if c.pods != nil && !r.source.IsLoopback() {
			// A node's address may also be that of pods which the survey leaves out.
			pods = c.pods.surveyed[r.source]
			if len(pods) == 0 || (!isControlPlaneProgram(r.program) && senderAmong(platform, r.program, pods) == nil) {
				pods = c.pods.at(ctx, r.source)
			}
		}
		if found, ok := trace(platform, r, pods); ok && !slices.Contains(platform.Disabled, found.component.Name) {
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
		component := own[0].component
		result := report.Result{
			Key:    report.Key{Check: report.CheckRefusal, Component: component.Name, Target: "logins"},
			Status: report.Warning, Reason: report.ReasonUnauthenticated, Impact: cmp.Or(component.Impact, "It can do none of its work."),
			Message: "The audit log shows that the API server keeps answering 401 to " + report.List(own, func(c caller) string {
				return fmt.Sprintf("user agent %q from %s%s, %s", c.program, c.source, c.place, c.tally())
			}) + ".",
			Fix: report.Advise("Run kube-auth-exporter check --scope=node on that host, which names the credential and renews it. If that finds nothing, restart the program: it still holds an old one."),
		}
		if own[0].user != "" {
			result.Fix = report.Advise("Restart its pods, which gives them new tokens. If that does not help, its kubeconfig or Secret holds a credential that is no longer valid.")
			result.Faults = report.Faults(report.LoggedAuthError{Component: component.Name, Reason: report.ReasonUnauthenticated})
			if c.pods.isHarmed(own[0].user) && platform.Vouches(own[0].user) {
				result.Status = report.Failing
			}
		} else if !slices.ContainsFunc(own, func(c caller) bool { return !c.isHere }) {
			result.Faults = report.Faults(report.AuditedUnauthorized{Component: component.Name})
		}
		results = append(results, result)
	}
	return results
}

// trace is not ok for strangers and tenants. pods are those that have the run's address.
func trace(p *needs.Platform, r run, pods []*corev1.Pod) (found caller, ok bool) {
	found = caller{run: r, isHere: isLocal(r.source)}
	if pod := senderAmong(p, r.program, pods); pod != nil {
		found.user, found.place = userOf(pod), fmt.Sprintf(" (pod %s/%s)", pod.Namespace, pod.Name)
		found.component, ok = p.ComponentOf(found.user)
		return found, ok
	}
	if len(pods) > 0 {
		found.place = " (Node " + pods[0].Spec.NodeName + ")"
	}
	if found.isHere && found.place == "" {
		found.place = " (the API server's own host)"
		if p.View == nil && !r.source.IsLoopback() {
			found.place = " (this host)"
		}
	}
	found.component.Name = r.program
	if i := slices.IndexFunc(p.Components, func(c plan.Component) bool { return c.Name == r.program }); i >= 0 {
		found.component = p.Components[i]
	}
	return found, isControlPlaneProgram(r.program) && (found.place != "" || isInternal(r.source))
}

// senderAmong returns the one of the pods at an address that runs program, or nil.
func senderAmong(p *needs.Platform, program string, pods []*corev1.Pod) *corev1.Pod {
	for _, pod := range pods {
		_, isWatched := p.ComponentOf(userOf(pod))
		// The pods on a host's network share its address, so there the name must fit too.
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
	own, _ := net.InterfaceAddrs() // Without them, only loopback is known to be here.
	return address.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool { return strings.HasPrefix(a.String(), address.String()+"/") })
}

func isControlPlaneProgram(name string) bool {
	return slices.Contains([]string{"kubelet", "kube-proxy", "kube-scheduler", "kube-controller-manager"}, name)
}

// isInternal includes the shared address space, from which some clouds number pods.
func isInternal(address netip.Addr) bool {
	return address.IsLoopback() || address.IsPrivate() || netip.MustParsePrefix("100.64.0.0/10").Contains(address)
}
