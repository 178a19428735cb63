package discover

import (
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover/cni"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func presenceKey(component string) report.Key { return discoveryKey(component, "presence") }

// component returns the entry for a name. The name may be that of a further install, such as "coredns/ns/account".
func (s *Settings) component(name string) (config.Component, bool) {
	i := slices.IndexFunc(s.Components, func(c config.Component) bool {
		return c.Name == name || (c.Workload != nil && strings.HasPrefix(name, c.Name+"/"))
	})
	if i < 0 {
		return config.Component{}, false
	}
	return s.Components[i], true
}

// mustExist returns the names without repeats, since each becomes a result's key.
func (s *Settings) mustExist() []string {
	return slices.Compact(slices.Sorted(slices.Values(s.Config.MustExist)))
}

// presence is the result for a name in mustExist.
func (s *Settings) presence(name string, found bool, where string) report.Result {
	if found {
		return report.Result{Key: presenceKey(name), Status: report.OK, Message: "Found " + where + "."}
	}
	component, known := s.component(name)
	result := report.Result{
		Key: presenceKey(name), Status: report.Failing, Reason: report.ReasonMissing, Impact: component.Impact,
		Message: "The configuration says that " + name + " must exist, and it was not found " + where + ".",
		Fix:     report.Advise("Restore it, or take it out of mustExist."),
	}
	switch {
	case !known && !s.isBuiltIn(name):
		result.Fix = report.Advise("No component has this name: correct it in mustExist.")
	case component.Workload != nil && where == inCluster:
		result.Fix = report.Advise("Install it or scale it up. " +
			"If it runs from a renamed image, describe that under the component's workload.")
	}
	return result
}

// isBuiltIn reports whether a profile, a distribution or package cni describes a component.
func (s *Settings) isBuiltIn(name string) bool {
	return cni.IsComponent(name) || slices.Contains(s.profiled, name)
}

const (
	inCluster = "in the cluster"
	onHost    = "on this host"
)

func isPlanned(p *plan.Plan, name string) bool {
	return slices.ContainsFunc(p.Components, func(c plan.Component) bool { return c.Name == name })
}

// presenceInCluster adds to results one for each name in mustExist, unless
// results already say why that component was skipped.
func (s *Settings) presenceInCluster(p *plan.Plan, known facts, results []report.Result) []report.Result {
	for _, name := range s.mustExist() {
		component, isDefined := s.component(name)
		switch found := isPlanned(p, name); {
		case slices.ContainsFunc(results, func(r report.Result) bool { return r.Key == presenceKey(name) }):
		case component.When == config.WhenNodeScope, !isDefined && s.isBuiltIn(name):
			results = append(results, skipped(presenceKey(name), "Only the node scope can find it."))
		case !found && isDefined && !known.complete:
			results = append(results, report.Result{
				Key: presenceKey(name), Status: report.Unknown, Reason: report.ReasonNotVisible, Impact: component.Impact,
				Message: "The exporter could not look for it.", Faults: report.Faults(report.APIUnavailable{}),
			})
		default:
			results = append(results, s.presence(name, found, inCluster))
		}
	}
	return results
}

// presenceOnHost returns a result for each name in mustExist. It skips components
// that the cluster scope finds, unless one of distributions keeps them on disk.
func (s *Settings) presenceOnHost(
	p *plan.Plan, found []config.Component, distributions []profile.Distribution,
) []report.Result {
	var results []report.Result
	for _, name := range s.mustExist() {
		component, isDefined := s.component(name)
		onDisk := cni.IsComponent(name) || slices.ContainsFunc(distributions, func(d profile.Distribution) bool {
			return slices.ContainsFunc(d.Components, func(c profile.HostComponent) bool { return c.Name == name })
		})
		needsAPI := slices.Contains(s.profiled, name) || component.Workload != nil ||
			component.When == config.WhenAccountExists
		switch {
		case onDisk:
			results = append(results, s.presence(name, indexOf(found, name) >= 0, onHost))
		case isDefined && needsAPI:
			results = append(results, skipped(presenceKey(name), "Only the cluster scope can find it."))
		default:
			results = append(results, s.presence(name, isPlanned(p, name), onHost))
		}
	}
	return results
}
