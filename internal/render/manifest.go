package render

import (
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Manifest writes the RBAC objects that would fix r's denials, after a comment for each of Cautions.
// Objects that the diagnosis withholds are written as comments too.
func Manifest(w io.Writer, r *report.Report) error {
	var text strings.Builder
	for _, caution := range Cautions(r) {
		text.WriteString("# " + caution + "\n")
	}
	objects := func(isWithheld bool) []runtime.Object {
		grants := matching(r.Grants, func(g report.Grant) bool { return (g.NoCommand != "") == isWithheld })
		return rbac.Granting("restored", grants).Objects()
	}
	if withheld := objects(true); withheld != nil {
		review := report.Fix{Advice: []string{"# Withheld, for review:"}, Review: withheld}
		text.WriteString(review.Prose() + "\n")
	}
	text.WriteString(report.YAML(objects(false)...))
	_, err := io.WriteString(w, text.String())
	return err
}

// Cautions returns a line for each reason to read r's manifest with care.
func Cautions(r *report.Report) []string {
	var lines []string
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	granted := map[report.Key]bool{}
	for _, grant := range r.Grants {
		granted[grant.Key] = true
		who := rbac.Subject{User: grant.User, Groups: grant.Groups}
		switch gain := rbac.Escalation(grant.Request); {
		case grant.NoCommand != "":
			add("WARNING: %s is not granted to %s, since %s.", grant.Request, who, grant.NoCommand)
		case who.FollowsPods(grant.Request):
			add("WARNING: %s is meant to lose %s when no pod of its own needs it. The refusal may be correct.",
				who, grant.Request)
		case gain != "":
			add("WARNING: %s lets %s escalate, and %s.", grant.Request, who, gain)
		}
	}
	for _, result := range r.Results {
		if granted[result.Key] && result.CausedBy != nil {
			granted[*result.CausedBy] = true
		}
	}
	for _, result := range r.Results {
		if result.IsRootProblem() && !granted[result.Key] {
			add("%s", report.Escape(fmt.Sprintf("No grant for %s [%s]: %s", result.Key, result.Reason, result.Message)))
		}
	}
	if len(r.Grants) == 0 {
		add("Nothing to grant.")
	}
	return lines
}
