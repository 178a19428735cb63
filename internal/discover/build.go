package discover

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// facts are what discovery has found out. With the zero value, every component or rule that has a condition
// is left out.
type facts struct {
	minor      config.Minor
	nodes      []string
	nodesRenew bool
	nodeScope  bool
	workloads  []*kube.Workload
	accounts   map[rbac.Ref]*kube.Account
	// kubeletFiles are the paths of the kubelet's kubeconfig on all distributions.
	kubeletFiles []string
	installs     installs
	stock        *rbac.Stock
	// version is the API server's. bindsKubeletClient is set once kubeadm is known to have created
	// rbac.KubeletClientBinding.
	version            *version.Version
	bindsKubeletClient bool
	traits             profile.Traits
	openShift          []profile.Operand
	// complete is set once every step of discovery has succeeded in the same pass.
	complete bool
}

// holds reports whether a condition is met. It is false for a condition about a workload.
func (f facts) holds(condition config.Condition, component config.Component) bool {
	switch condition {
	case config.WhenAccountExists:
		return component.Identity != nil && f.accounts[accountRef(component.Identity)] != nil
	case config.WhenNodesRenew:
		return f.nodesRenew && !f.traits.OwnRenewal
	case config.WhenSelfManaged:
		return f.traits.Provider == ""
	case config.WhenNodeScope:
		return f.nodeScope
	default:
		return !condition.NeedsWorkload()
	}
}

// accountRef returns the service account that identity names.
func accountRef(identity *config.Identity) rbac.Ref {
	namespace, name, _ := strings.Cut(identity.ServiceAccount, "/")
	return rbac.Ref{Namespace: namespace, Name: name}
}

func (f facts) fitsVersion(rule config.Rule) bool {
	if f.minor == 0 {
		return rule.Since == 0 && rule.Before == 0
	}
	return f.minor >= rule.Since && (rule.Before == 0 || f.minor < rule.Before)
}

// build makes a plan of the components that apply here.
func build(settings *Settings, components []config.Component, known facts) *plan.Plan {
	p := &plan.Plan{
		Nodes:          known.nodes,
		Stock:          known.stock,
		Minor:          known.minor,
		KubeletFiles:   known.kubeletFiles,
		Watch:          settings.Watch(),
		Method:         settings.Method,
		OpenShift:      known.openShift,
		APIServers:     settings.Config.APIServers,
		Disabled:       settings.Config.Disable,
		Owners:         map[string]string{},
		OwnExpiry:      map[string]config.Expiry{},
		Expiry:         settings.Config.Expiry,
		ValidFor:       settings.ValidFor,
		Secrets:        settings.Config.Secrets,
		Provider:       known.traits.Provider,
		CSRGracePeriod: time.Duration(settings.Config.CSRGracePeriod),
		Refusals: plan.Refusals{
			RecurFor:    time.Duration(settings.Config.Refusals.RecurFor),
			ForgetAfter: time.Duration(settings.Config.Refusals.ForgetAfter),
		},
	}
	for _, a := range settings.Config.Accept {
		if known.nodeScope && len(known.nodes) > 0 {
			a = a.OnNode(known.nodes[0])
		}
		p.Accept = append(p.Accept, a)
	}
	for _, component := range settings.Config.Components {
		if component.Owner != "" {
			p.Owners[component.Name] = component.Owner
		}
		if component.Expiry != nil {
			p.OwnExpiry[component.Name] = component.Expiry.Over(p.Expiry)
		}
	}
	for _, component := range components {
		if settings.disables(component.Name) || !known.holds(component.When, component) {
			continue
		}
		p.Components = append(p.Components, plan.Component{
			Name:         component.Name,
			Impact:       component.Impact,
			Renewal:      report.Lines(component.Fix),
			Identity:     identityOf(component, settings.Method),
			Permissions:  permissionsOf(component, known, false),
			IfLost:       permissionsOf(component, known, true),
			Stock:        component.Stock,
			Workload:     component.FoundIn,
			Unvouched:    component.Unvouched,
			Certificates: component.Certificates,
			Required:     component.Required,
		})
	}
	return p
}

func identityOf(component config.Component, defaultMethod report.Method) *plan.Identity {
	identity := component.Identity
	if identity == nil {
		return nil
	}
	var usual report.Subject
	if component.IssuedTo != nil {
		usual = report.Subject(*component.IssuedTo)
	}
	if identity.Kubeconfig != "" {
		return &plan.Identity{Kubeconfig: identity.Kubeconfig, Method: report.MethodCredential, Usual: usual}
	}
	user := identity.User
	if namespace, name, ok := strings.Cut(identity.ServiceAccount, "/"); ok {
		user = rbac.AccountUser(namespace, name)
	}
	return &plan.Identity{
		User: user, Groups: identity.Groups, Certificate: identity.Certificate,
		Method: cmp.Or(identity.Method, defaultMethod), Usual: usual,
	}
}

// permissionsOf expands the rules whose IfLost equals ifLost. A repeated request keeps its highest severity.
func permissionsOf(component config.Component, known facts, ifLost bool) []plan.Permission {
	var permissions []plan.Permission
	for _, rule := range component.Rules {
		if rule.IfLost != ifLost || rule.NeedsWorkload() || !known.holds(rule.When, component) || !known.fitsVersion(rule) {
			continue
		}
		for _, request := range rule.Requests() {
			permission := plan.Permission{
				Request:   request,
				Forbidden: rule.Expect == config.ExpectDenied,
				Severity:  cmp.Or(rule.Severity, report.Failing),
				Impact:    cmp.Or(rule.Impact, component.Impact),
			}
			if component.Unvouched {
				permission.Evidence = report.Guessed
			}
			permissions = append(permissions, permission)
		}
	}
	return report.Distinct(permissions,
		func(p plan.Permission) report.Request { return p.Request },
		func(a, b plan.Permission) bool { return a.Severity.WorseThan(b.Severity) })
}

// indexOf returns the index of the first component with a name, or -1.
func indexOf(components []config.Component, name string) int {
	return slices.IndexFunc(components, func(c config.Component) bool { return c.Name == name })
}

// without is slices.DeleteFunc on a copy, for slices that belong to the settings or to a View.
func without[T any](items []T, drop func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), drop)
}
