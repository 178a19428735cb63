package discover

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxInstalls bounds the series and reviews of one component.
const maxInstalls = 20

// placement is the components of a cluster, with their workloads filled in.
type placement struct {
	components []config.Component
	results    []report.Result
	// disabled are the workloads of components that are not to be checked.
	disabled []string
}

// place matches the components of settings to the workloads that run them.
func place(settings *Settings, known facts) *placement {
	p := &placement{}
	for _, component := range settings.Components {
		switch {
		case settings.disables(component.Name):
			for _, in := range known.installs[component.Name] {
				// After a reload, the installs may be older than the component's entry.
				if component.Workload != nil && component.Workload.AccountFrom == "" {
					p.disabled = append(p.disabled, in.Path())
				}
			}
		case component.When == config.WhenSelfManaged && known.traits.Provider != "":
			p.skip(component.Name, fmt.Sprintf("%s runs this control plane, and may give it users and permissions of its own.", known.traits.Provider))
		case component.Workload == nil:
			p.components = append(p.components, component)
		case component.When.NeedsWorkload() || known.holds(component.When, component):
			p.addInstalls(settings, component, known)
		}
	}
	return p
}

func (p *placement) skip(component, message string) {
	p.results = append(p.results, skippedPresence(component, message))
}

// addInstalls adds a copy of component for each of its installs. The first keeps
// the plain name, so that a new install renames nothing.
func (p *placement) addInstalls(settings *Settings, component config.Component, known facts) {
	var seen []string
	undecided := ""
	for _, in := range known.installs[component.Name] {
		if component.When.NeedsWorkload() && !settings.meets(in, component.When) {
			continue
		}
		if !in.vouched && component.Workload.Optional {
			continue // A tenant must not choose the rules of an identity that the configuration gives.
		}
		account, whyNot := known.accountOf(component, in)
		if whyNot != "" {
			undecided = whyNot
			continue
		}
		// Workloads that share an account, such as one for each architecture, are one install.
		if slices.Contains(seen, account) {
			continue
		}
		if len(seen) == maxInstalls {
			p.results = append(p.results, report.Result{
				Key:    report.Key{Check: report.CheckDiscovery, Component: component.Name, Target: "further installs"},
				Status: report.Skipped, Reason: report.ReasonTooLarge,
				Message: fmt.Sprintf("Only the %d oldest installs are checked.", maxInstalls),
			})
			return
		}
		placed := component
		placed.When, placed.Rules, placed.Unvouched = "", known.resolve(settings, component.Rules, in), !in.vouched
		// With an identity of its own, the component takes only its rules from the oldest install.
		if component.Identity != nil {
			p.components = append(p.components, placed)
			return
		}
		placed.FoundIn = in.String()
		if len(seen) > 0 {
			placed.Name += "/" + account
		}
		seen = append(seen, account)
		switch {
		case settings.disables(placed.Name):
			p.disabled = append(p.disabled, in.Path())
		case slices.Contains(known.kubeletFiles, in.Kubeconfig):
			p.components = append(p.components, known.asNode(placed))
		default:
			placed.Identity = &config.Identity{ServiceAccount: account}
			p.components = append(p.components, placed)
			p.results = append(p.results, report.Result{
				Key:    report.Key{Check: report.CheckDiscovery, Component: placed.Name, Target: "serviceaccount/" + account},
				Status: report.OK, Message: fmt.Sprintf("Found in %s, with service account %s.", in, account),
			})
		}
	}
	switch {
	case len(seen) > 0:
	case component.Workload.Optional:
		component.Rules = slices.DeleteFunc(slices.Clone(component.Rules), func(r config.Rule) bool { return r.BeforeImage != "" })
		p.components = append(p.components, component)
	case undecided != "":
		p.skip(component.Name, undecided)
	}
}

// accountOf returns the namespace/name of the account that an install of
// component uses, or else a message that says why its identity is not known.
func (f facts) accountOf(component config.Component, in install) (account, whyNot string) {
	name, ok := in.Account, true
	switch resolver := component.Workload.AccountFrom; {
	case component.Identity != nil:
	case in.Kubeconfig != "" && !slices.Contains(f.kubeletFiles, in.Kubeconfig):
		return "", fmt.Sprintf("%s logs in with the kubeconfig %s, whose identity cannot be seen from here.", in, in.Kubeconfig)
	case resolver != "":
		name, ok = f.nameFrom(resolver, in)
	}
	if !ok {
		return "", in.String() + " does not show which credential this uses. The node scope reads it on each host."
	}
	return in.Namespace + "/" + name, ""
}

// resolve returns the rules that apply to an install, in terms that need no workload.
func (f facts) resolve(settings *Settings, rules []config.Rule, in install) []config.Rule {
	var resolved []config.Rule
	for _, rule := range rules {
		applies := (rule.SinceImage == "" || !in.predates(rule.SinceImage)) && (rule.BeforeImage == "" || in.predates(rule.BeforeImage))
		applies, rule.If = applies && in.has(rule.If), nil
		if rule.When.NeedsWorkload() {
			applies, rule.When = applies && settings.meets(in, rule.When), ""
		}
		if rule.NamespaceFrom != "" {
			namespace, ok := in.namespaceFrom(rule.NamespaceFrom)
			applies, rule.Namespace, rule.NamespaceFrom = applies && ok, namespace, ""
		}
		if rule.ResourceNameFrom != "" {
			name, ok := f.nameFrom(rule.ResourceNameFrom, in)
			applies, rule.ResourceNames, rule.ResourceNameFrom = applies && ok, []string{name}, ""
		}
		if applies {
			resolved = append(resolved, rule)
		}
	}
	return resolved
}

// asNode returns a component whose workload logs in with the kubelet's kubeconfig.
// A node may read a pod only by name, and only its own, so that is not asked.
func (f facts) asNode(component config.Component) config.Component {
	user := cmp.Or(f.traits.KubeletUser, rbac.NodeUserPrefix+report.NodeName)
	component.Identity = &config.Identity{User: user, Groups: []string{rbac.NodesGroup}}
	component.Rules = slices.DeleteFunc(slices.Clone(component.Rules), func(r config.Rule) bool {
		return slices.Equal(r.Resources, []string{"pods"}) && slices.Equal(r.Verbs, []string{"get"})
	})
	component.Stock = false
	return component
}
