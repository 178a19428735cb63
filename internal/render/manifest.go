package render

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Manifest writes the RBAC objects that would end r's denials, under a comment for
// each of Cautions. Those that the diagnosis withholds are comments too.
func Manifest(w io.Writer, r *report.Report) error {
	var text strings.Builder
	for _, caution := range Cautions(r) {
		text.WriteString("# " + caution + "\n")
	}
	objects := func(isWithheld bool) []runtime.Object {
		grants := slices.DeleteFunc(slices.Clone(r.Grants), func(g report.Grant) bool { return (g.NoCommand != "") != isWithheld })
		return rbac.Granting("restored", grants).Objects()
	}
	if review := (report.Fix{Advice: []string{"# Withheld, for review:"}, Review: objects(true)}); review.Review != nil {
		text.WriteString(review.Prose() + "\n")
	}
	text.WriteString(report.YAML(objects(false)...))
	_, err := io.WriteString(w, text.String())
	return err
}

// Cautions returns a line for each reason to read r's manifest with care.
func Cautions(r *report.Report) []string {
	var lines []string
	for _, grant := range r.Grants {
		who := rbac.Subject{User: grant.User, Groups: grant.Groups}
		switch gain := rbac.Escalation(grant.Request); {
		case grant.NoCommand != "":
			lines = append(lines, fmt.Sprintf("WARNING: %s is not granted to %s, since %s.", grant.Request, who, grant.NoCommand))
		case who.FollowsPods(grant.Request):
			lines = append(lines, fmt.Sprintf("WARNING: %s is meant to lose %s when no pod of its own needs it. The refusal may be right.", who, grant.Request))
		case gain != "":
			lines = append(lines, fmt.Sprintf("WARNING: %s lets %s escalate, and %s.", grant.Request, who, gain))
		}
	}
	granted := map[report.Key]bool{}
	for _, grant := range r.Grants {
		granted[grant.Key] = true
	}
	for _, result := range r.Results {
		if granted[result.Key] && result.CausedBy != nil {
			granted[*result.CausedBy] = true
		}
	}
	for _, result := range r.Results {
		if result.IsRootProblem() && !granted[result.Key] {
			lines = append(lines, report.Escape(fmt.Sprintf("No grant for %s [%s]: %s", result.Key, result.Reason, result.Message)))
		}
	}
	if len(r.Grants) == 0 {
		lines = append(lines, "Nothing to grant.")
	}
	return lines
}
