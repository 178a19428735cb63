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

// matches holds the components that a cluster runs, with the identities and rules of their workloads filled in.
type matches struct {
	components []config.Component
	results    []report.Result
	// disabled are the workloads of components that are not to be checked.
	disabled []string
}

// matchWorkloads matches the components of settings to the workloads that run them.
func matchWorkloads(settings *Settings, known facts) *matches {
	m := &matches{}
	for _, component := range settings.Components {
		switch {
		case settings.disables(component.Name):
			for _, in := range known.installs[component.Name] {
				// After a reload, the installs may be older than the component's entry.
				if component.Workload != nil && component.Workload.AccountFrom == "" {
					m.disabled = append(m.disabled, in.Path())
				}
			}
		case component.When == config.WhenSelfManaged && known.traits.Provider != "":
			m.skip(component.Name,
				known.traits.Provider+" runs this control plane, and may give it users and permissions of its own.")
		case component.Workload == nil:
			m.components = append(m.components, component)
		case component.When.NeedsWorkload() || known.holds(component.When, component):
			m.addInstalls(settings, component, known)
		}
	}
	return m
}

func (m *matches) skip(component, message string) {
	m.results = append(m.results, skipped(presenceKey(component), message))
}

// addInstalls adds a copy of component for each of its installs. The first copy keeps the component's name,
// so that a new install renames no series.
func (m *matches) addInstalls(settings *Settings, component config.Component, known facts) {
	var seen []string
	skipMessage := ""
	for _, in := range known.installs[component.Name] {
		if component.When.NeedsWorkload() && !settings.meets(in, component.When) {
			continue
		}
		if !in.vouched && component.Workload.Optional {
			continue // A tenant must not choose the rules of an identity that the configuration gives.
		}
		account, whyNot := known.accountOf(component, in)
		if whyNot != "" {
			skipMessage = whyNot
			continue
		}
		// Workloads that share an account, such as one for each architecture, are one install.
		if slices.Contains(seen, account) {
			continue
		}
		if len(seen) == maxInstalls {
			m.results = append(m.results, report.Result{
				Key:    discoveryKey(component.Name, "further installs"),
				Status: report.Skipped, Reason: report.ReasonTooLarge,
				Message: fmt.Sprintf("Only the %d oldest installs are checked.", maxInstalls),
			})
			return
		}
		matched := component
		matched.When, matched.Unvouched = "", !in.vouched
		matched.Rules = known.resolve(settings, component.Rules, in)
		// With an identity of its own, the component takes only its rules from the oldest install.
		if component.Identity != nil {
			m.components = append(m.components, matched)
			return
		}
		matched.FoundIn = in.String()
		if len(seen) > 0 {
			matched.Name += "/" + account
		}
		seen = append(seen, account)
		switch {
		case settings.disables(matched.Name):
			m.disabled = append(m.disabled, in.Path())
		case slices.Contains(known.kubeletFiles, in.Kubeconfig):
			m.components = append(m.components, known.asNode(matched))
		default:
			matched.Identity = &config.Identity{ServiceAccount: account}
			m.components = append(m.components, matched)
			m.results = append(m.results, report.Result{
				Key:    discoveryKey(matched.Name, "serviceaccount/"+account),
				Status: report.OK, Message: fmt.Sprintf("Found in %s, with service account %s.", in, account),
			})
		}
	}
	switch {
	case len(seen) > 0:
	case component.Workload.Optional:
		// Without a workload to read, the image is assumed to be the newest.
		component.Rules = without(component.Rules, func(r config.Rule) bool { return r.BeforeImage != "" })
		m.components = append(m.components, component)
	case skipMessage != "":
		m.skip(component.Name, skipMessage)
	}
}

// accountOf returns the namespace/name of the account that an install of
// component uses, or else a message that says why its identity is not known.
func (f facts) accountOf(component config.Component, in install) (account, whyNot string) {
	name, ok := in.Account, true
	switch resolver := component.Workload.AccountFrom; {
	case component.Identity != nil:
	case in.Kubeconfig != "" && !slices.Contains(f.kubeletFiles, in.Kubeconfig):
		return "", fmt.Sprintf("%s logs in with the kubeconfig %s, whose identity the cluster scope cannot read.",
			in, in.Kubeconfig)
	case resolver != "":
		name, ok = f.nameFrom(resolver, in)
	}
	if !ok {
		return "", in.String() + " does not show which credential this component uses. " +
			"The node scope reads the credential on each host."
	}
	return in.Namespace + "/" + name, ""
}

// resolve returns the rules that apply to an install. It evaluates their conditions about the workload, and
// fills in the namespaces and names that come from it.
func (f facts) resolve(settings *Settings, rules []config.Rule, in install) []config.Rule {
	var resolved []config.Rule
	for _, rule := range rules {
		tooOld := rule.SinceImage != "" && in.predates(rule.SinceImage)
		tooNew := rule.BeforeImage != "" && !in.predates(rule.BeforeImage)
		if tooOld || tooNew || !in.has(rule.If) || (rule.When.NeedsWorkload() && !settings.meets(in, rule.When)) {
			continue
		}
		if rule.NamespaceFrom != "" {
			namespace, ok := in.namespaceFrom(rule.NamespaceFrom)
			if !ok {
				continue
			}
			rule.Namespace = namespace
		}
		if rule.ResourceNameFrom != "" {
			name, ok := f.nameFrom(rule.ResourceNameFrom, in)
			if !ok {
				continue
			}
			rule.ResourceNames = []string{name}
		}
		if rule.When.NeedsWorkload() {
			rule.When = ""
		}
		rule.If, rule.NamespaceFrom, rule.ResourceNameFrom = nil, "", ""
		resolved = append(resolved, rule)
	}
	return resolved
}

// asNode gives a node's identity to a component whose workload logs in with the kubelet's kubeconfig. It
// drops the rule to get any pod, since a node may get only its own pods, by name.
func (f facts) asNode(component config.Component) config.Component {
	user := cmp.Or(f.traits.KubeletUser, rbac.NodeUserPrefix+report.NodeName)
	component.Identity = &config.Identity{User: user, Groups: []string{rbac.NodesGroup}}
	component.Rules = without(component.Rules, func(r config.Rule) bool {
		return slices.Equal(r.Resources, []string{"pods"}) && slices.Equal(r.Verbs, []string{"get"})
	})
	component.Stock = false
	return component
}
