package refusal

import (
	"cmp"
	"context"
	"fmt"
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
	// The control plane's go first, since lookups are few.
	slices.SortStableFunc(runs, func(a, b run) int { return -cmp.Compare(a.owner.name, b.owner.name) })
	var callers []caller
	for _, r := range runs {
		var pods []*corev1.Pod
		if c.pods != nil && !r.source.IsLoopback() {
			pods = c.pods.at(ctx, r.source)
		}
		if found, ok := trace(platform, r, pods); ok && !slices.Contains(platform.Disabled, found.component.Name) {
			callers = append(callers, found)
		}
	}
	var results []report.Result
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
	for _, pod := range pods {
		user := rbac.AccountUser(pod.Namespace, pod.Spec.ServiceAccountName)
		component, isPlatform := p.ComponentOf(user)
		// The pods on a host's network share its address, so there the name must fit too.
		if isProgram := r.program != "" && strings.Contains(pod.Name, r.program) && !isControlPlaneProgram(r.program); !pod.Spec.HostNetwork || (isPlatform && isProgram) {
			found.component, found.user, found.place = component, user, fmt.Sprintf(" (pod %s/%s)", pod.Namespace, pod.Name)
			return found, isPlatform
		}
		found.place = " (Node " + pod.Spec.NodeName + ")"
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
