package discover

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxInstalls bounds the series and reviews of one component.
const maxInstalls = 20

// placement is the components of a cluster, with their workloads filled in.
type placement struct {
	components []config.Component
	results    []report.Result
}

func place(settings *Settings, known facts) *placement {
	p := &placement{}
	for _, component := range settings.Components {
		switch {
		case settings.disables(component.Name):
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

// addInstalls leaves the plain name to the oldest install, so that a new one renames nothing.
func (p *placement) addInstalls(settings *Settings, component config.Component, known facts) {
	var seen []string
	undecided := ""
	for _, in := range known.installs[component.Name] {
		if component.When.NeedsWorkload() && !settings.meets(in, component.When) {
			continue
		}
		account := in.account
		if resolver := component.Workload.AccountFrom; resolver != "" && component.Identity == nil {
			var ok bool
			if account, ok = known.nameFrom(resolver, in); !ok {
				undecided = in.String()
				continue
			}
		}
		// Workloads that share an account, such as one for each architecture, are one install.
		account = in.namespace + "/" + account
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
		placed.When, placed.Rules = "", known.resolve(settings, component.Rules, in)
		if len(seen) > 0 {
			placed.Name += "/" + account
		}
		seen = append(seen, account)
		if component.Identity != nil {
			p.components = append(p.components, placed)
			return
		}
		if !settings.disables(placed.Name) {
			placed.Identity = &config.Identity{ServiceAccount: account}
			p.components = append(p.components, placed)
			p.judgeAccount(placed, in, known)
		}
	}
	switch {
	case len(seen) > 0:
	case component.Workload.Optional:
		component.Rules = slices.DeleteFunc(slices.Clone(component.Rules), func(r config.Rule) bool { return r.BeforeImage != "" })
		p.components = append(p.components, component)
	case undecided != "":
		p.skip(component.Name, undecided+" does not show which credential this uses. The node scope reads it on each host.")
	}
}

// resolve returns the rules that apply to an install, in terms that need no workload.
func (f facts) resolve(settings *Settings, rules []config.Rule, in install) []config.Rule {
	var resolved []config.Rule
	for _, rule := range rules {
		applies := (rule.SinceImage == "" || !in.predates(rule.SinceImage)) && (rule.BeforeImage == "" || in.predates(rule.BeforeImage))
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

// judgeAccount sees what reviews cannot: they pass for as long as a binding remains.
func (p *placement) judgeAccount(component config.Component, in install, known facts) {
	account := component.Identity.ServiceAccount
	namespace, name, _ := strings.Cut(account, "/")
	result := report.Result{
		Key:    report.Key{Check: report.CheckDiscovery, Component: component.Name, Target: "serviceaccount/" + account},
		Status: report.OK, Message: fmt.Sprintf("Found in %s, with service account %s.", in, account),
	}
	// The controller-manager makes default, so its absence is no fault of an add-on's.
	if name != defaultAccount && slices.Contains(known.accountsListed, namespace) && !known.accounts[account] {
		result.Status, result.Reason, result.Impact = report.Failing, report.ReasonMissing, component.Impact
		result.Message = fmt.Sprintf("%s needs service account %s, which does not exist. Its tokens are refused, and no new one is issued.", in, account)
		result.Fix = report.Advise(fmt.Sprintf("Apply the add-on's manifest again, or create the account as follows. Then restart the pods of %s.", in),
			report.Words("kubectl", "--namespace="+namespace, "create", "serviceaccount", name))
		result.Faults = report.Faults(report.Unusable{Source: result.Target})
	}
	p.results = append(p.results, result)
}
