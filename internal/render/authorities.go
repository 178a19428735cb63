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

// dependence says, a line each, where a CA is and what would break without it.
func dependence(a report.Authority, inFull bool) []string {
	list := report.Join
	if inFull {
		list = func(sources []string) string { return strings.Join(sources, ", ") }
	}
	lines := []string{"Beside another in: " + list(a.Bundles)}
	if len(a.Credentials) > 0 {
		lines = append(lines, "The only CA of: "+list(a.Credentials))
	}
	if len(a.TrustedAloneBy) > 0 {
		lines = append(lines, "Trusted alone by: "+list(a.TrustedAloneBy))
	}
	if len(lines) == 1 {
		lines = append(lines, "Nothing in sight from here depends on it alone. Other nodes and users may.")
	}
	return lines
}

func (p *printer) authorities(authorities []report.Authority) {
	if len(authorities) == 0 {
		return
	}
	p.line("%s", p.bold("AUTHORITIES THAT SHARE A BUNDLE"))
	for _, a := range authorities {
		p.line("  %s", p.bold(report.Escape(authority(a))))
		for _, line := range dependence(a, p.Verbose) {
			p.line("    %s", report.Escape(line))
		}
	}
	p.blank()
}
