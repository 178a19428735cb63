package render

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// GitHub writes the workflow commands that annotate a pull request's files: one for
// each problem, and one for each source of gains that allow escalation.
func GitHub(w io.Writer, r *report.Report) error {
	var out strings.Builder
	for _, problem := range problemsOf(r.Results) {
		level := "error"
		if problem.Status == report.Warning {
			level = "warning"
		}
		out.WriteString(annotation(level, problem.At, problem.Component+": "+problem.Target, problem.reviewText()))
	}
	escalating := matching(r.Results, func(r report.Result) bool {
		gain, _ := report.FaultOf[report.Gained](r)
		return r.Status == report.OK && gain.Escalation != ""
	})
	for _, group := range byMessage(escalating) {
		targets := report.List(distinct(group), func(r report.Result) string { return r.Target })
		title := group[0].Component + inContexts(group) + " gains " + targets
		out.WriteString(annotation("notice", group[0].At, title, report.Escape(group[0].Message)))
	}
	fmt.Fprintf(&out, "Verdict: %s (%s)\n", upper(r.Verdict()), summary(r))
	_, err := io.WriteString(w, out.String())
	return err
}

// annotation returns one workflow command. Its text is escaped, so that it cannot end the command or start
// another.
func annotation(level string, at report.Position, title, message string) string {
	data := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	property := func(text string) string {
		return strings.NewReplacer(":", "%3A", ",", "%2C").Replace(data.Replace(report.Escape(text)))
	}
	isPipe := at.File == report.StandardInput ||
		strings.HasPrefix(at.File, "/dev/") || strings.HasPrefix(at.File, "/proc/")
	var place string
	switch {
	case !isPipe && at.Line > 0:
		place = fmt.Sprintf("file=%s,line=%d,", property(filepath.Clean(at.File)), at.Line)
	case at.Template != "":
		place = fmt.Sprintf("file=%s,line=1,", property(at.Template))
	}
	return fmt.Sprintf("::%s %stitle=%s::%s\n", level, place, property(title), data.Replace(message))
}
