package render

import (
	"fmt"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// coverage returns a sentence that counts the watched workloads, or "" if no workloads are known.
func coverage(c *report.Coverage) string {
	if c == nil || c.Workloads == 0 {
		return ""
	}
	how := map[report.Depth]string{
		report.DepthProfile:  "against a list of their needs",
		report.DepthHistory:  "against what they could do before",
		report.DepthBindings: "by their bindings (only serve records what they lose)",
		report.DepthAccount:  "only for a missing service account",
	}
	var parts []string
	for _, depth := range report.Depths() {
		if n := c.Count(depth); n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", how[depth]))
		}
	}
	total := fmt.Sprintf("Watching %d of %s", len(c.Watched), report.Count(c.Workloads, "workload"))
	return strings.TrimSuffix(total+": "+strings.Join(parts, ", "), ": ") + "."
}

func (p *printer) watched(c *report.Coverage) {
	if c == nil || len(c.Watched) == 0 {
		return
	}
	p.line("%s", p.bold("WATCHED"))
	for _, w := range c.Watched {
		p.line("  %s [%s], because %s", report.Escape(w.Workload), w.Depth, report.Escape(w.Why))
	}
	p.blank()
}
