package config

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const maxNameLength = 253

// The length is checked separately: a repeat count here would compile to megabytes.
var componentNamePattern = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN ._:/@-]*$`)

func (c *Config) validate(p place) {
	if c.Version != currentVersion {
		p.field("version").errorf("expected %d", currentVersion)
	}
	disabled := map[string]bool{}
	p.field("disable").each(c.Disable, checkComponentName, func(_ place, name string) { disabled[name] = true })
	p.field("mustExist").each(c.MustExist, checkComponentName, func(p place, name string) {
		if disabled[name] {
			p.errorf("this component is disabled, so it is never looked for; expected it in mustExist or in disable")
		}
	})
	p.field("apiServers").each(c.APIServers, checkEndpoint)

	requests := 0
	for _, component := range c.Components {
		for _, rule := range component.Rules {
			if requests += rule.Size(maxRequests); requests > maxRequests {
				p.mistakes.addf(rule.Origin, "with this rule the file expands to more than the limit of %d requests", maxRequests)
				return
			}
		}
	}
	for _, component := range combine(c.Components, &p.mistakes) {
		findConflicts(component.Rules, &p.mistakes)
	}
}

func (c *Component) validate(p place) {
	c.Origin = p.Position
	p.field("name").require(c.Name != "", "the component's name")
	checkComponentName(p.field("name"), c.Name)
	oneOf(p.field("when"), c.When, conditions()...)
}

func checkComponentName(p place, name string) {
	if !componentNamePattern.MatchString(name) || utf8.RuneCountInString(name) > maxNameLength {
		p.errorf("expected a component's name, such as kube-proxy: up to 253 letters, digits, spaces and ._:/@-")
	}
}

func (i *Identity) validate(p place) {
	p.exactlyOne("identity",
		alternative{"user", i.User != ""},
		alternative{"groups", i.User == "" && len(i.Groups) > 0},
		alternative{"serviceAccount", i.ServiceAccount != ""},
		alternative{"kubeconfig", i.Kubeconfig != ""},
		alternative{"certificate", i.Certificate != ""},
	)
	p.field("groups").each(i.Groups)
	namespace, name, _ := strings.Cut(i.ServiceAccount, "/")
	if i.ServiceAccount != "" && (!isNamespace(namespace) || !isObjectName(name)) {
		p.field("serviceAccount").errorf("expected namespace/name, such as kube-system/coredns")
	}
	checkPath(p.field("kubeconfig"), i.Kubeconfig)
	checkPath(p.field("certificate"), i.Certificate)

	method := p.field("method")
	oneOf(method, i.Method, report.MethodAuto, report.MethodCredential, report.MethodImpersonate, report.MethodSubject)
	switch {
	case i.Kubeconfig == "" && i.Method == report.MethodCredential:
		method.errorf("credential needs a kubeconfig; expected auto, impersonate or subject")
	case i.Kubeconfig != "" && (i.Method == report.MethodImpersonate || i.Method == report.MethodSubject):
		method.errorf("a kubeconfig is reviewed with its own credential; expected credential or no method")
	}
}
