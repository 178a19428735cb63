package render

import (
	"fmt"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func authority(a report.Authority) string {
	return fmt.Sprintf("%.200q from %s, key ID %s", a.Subject, a.NotBefore.UTC().Format(time.DateOnly), a.KeyID)
}

// dependentLines says where a CA is, and what would break without it. Long lists are cut short unless
// inFull is set.
func dependentLines(a report.Authority, inFull bool) []string {
	list := report.Join
	if inFull {
		list = func(sources []string) string { return strings.Join(sources, ", ") }
	}
	lines := []string{"Bundled with another CA in: " + list(a.Bundles)}
	if len(a.Credentials) > 0 {
		lines = append(lines, "The only CA of: "+list(a.Credentials))
	}
	if len(a.TrustedAloneBy) > 0 {
		lines = append(lines, "The only CA trusted by: "+list(a.TrustedAloneBy))
	}
	if len(lines) == 1 && len(a.NotCounted) == 0 {
		lines = append(lines, "Nothing that was checked depends on this CA alone. Other nodes and users may.")
	}
	for _, what := range a.NotCounted {
		lines = append(lines, "Not counted: "+what+".")
	}
	return lines
}

// neverCounted is shown with every list of dependents, so that nobody takes an empty list as proof that a
// CA is unused.
func neverCounted() []string {
	return []string{
		"Never counted: users' kubeconfigs, the exporter's own login, what running processes have loaded,",
		"the caBundle of webhooks and APIServices, OpenShift's operators' objects, bundles of over 16 CAs, CAs",
		"past the first 32, and Secrets other than the mounted or selected ones that the cluster scope checks.",
	}
}

func (p *printer) authorities(authorities []report.Authority) {
	if len(authorities) == 0 {
		return
	}
	p.line("%s", p.bold("AUTHORITIES THAT SHARE A BUNDLE"))
	for _, a := range authorities {
		p.line("  %s", p.bold(report.Escape(authority(a))))
		for _, line := range dependentLines(a, p.Verbose) {
			p.line("    %s", report.Escape(line))
		}
	}
	for _, line := range neverCounted() {
		p.line("  %s", line)
	}
	p.blank()
}
