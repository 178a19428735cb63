package config

import (
	"cmp"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Commands are lines for a root shell on the host. The exporter only prints them.
type Commands struct {
	// Needs is a file that the commands need, such as the CA's key. Without it, only `restart` is printed.
	Needs string `yaml:"needs"`
	// Renew lists commands that sign the same certificate again. The default is `reissue`.
	Renew []string `yaml:"renew"`
	// Reissue lists commands that create a new certificate, for a wrong or damaged one.
	Reissue []string `yaml:"reissue"`
	// Caution is a warning to show with `reissue`.
	Caution string `yaml:"caution"`
	// Restart lists commands that follow either.
	Restart []string `yaml:"restart"`
	// Batch is `{name, fix, renew}`. Several expiring certificates of one batch are one problem,
	// whose `renew` must include the restarts.
	Batch *Batch `yaml:"batch"`
}

// Batch renews all certificates that name it, and restarts what uses them.
type Batch struct {
	Name  string   `yaml:"name"`
	Fix   string   `yaml:"fix"`
	Renew []string `yaml:"renew"`
}

func (c *Commands) validate(p place) { checkPath(p.field("needs"), c.Needs) }

func (b *Batch) validate(p place) {
	p.field("name").require(b.Name != "", "the component to report them under")
	p.field("renew").require(len(b.Renew) > 0, "the commands that renew them all")
}

// Renewer returns what renews c, as far as that is known.
func (c Certificate) Renewer() report.Renewer {
	if c.RenewedBy == "" && c.Commands != nil && len(c.Commands.Renew) == 1 {
		return report.Renewer{Name: c.Commands.Renew[0]}
	}
	return report.Renewer{Name: cmp.Or(c.RenewedBy, c.RenewedWith), Automatic: c.RenewedBy != ""}
}

// Fixes returns the fixes for c. They start with c.Fix or, if that is empty, with
// the component's advice.
func (c Certificate) Fixes(advice report.Fix) report.CredentialFixes {
	if c.Fix != "" {
		advice = report.Lines(c.Fix)
	}
	fixes := report.SingleFix(advice)
	own := c.Commands
	if own == nil {
		return fixes
	}
	fixes.Restart = advice.And(script(nil, own.Restart))
	if len(own.Reissue) > 0 {
		caution := report.Fix{Cautions: report.Lines(own.Caution).Advice}
		fixes.Reissue = advice.And(script(own.Reissue, own.Restart)).And(caution)
	}
	fixes.Renew = fixes.Reissue
	if len(own.Renew) > 0 {
		fixes.Renew = advice.And(script(own.Renew, own.Restart))
	}
	if batch := own.Batch; batch != nil {
		fixes.Batch = &report.Batch{Name: batch.Name, Fix: report.Lines(batch.Fix).And(script(batch.Renew, nil))}
	}
	return fixes
}

func script(repair, restart []string) (fix report.Fix) {
	for i, line := range slices.Concat(repair, restart) {
		command := report.Command{Line: line, Stage: report.StageRepair}
		if i >= len(repair) {
			command.Stage = report.StageRestart
		}
		fix = fix.And(report.Advise("The commands are for a root shell on the node that was checked.", command))
	}
	return fix
}
