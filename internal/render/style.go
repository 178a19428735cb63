package render

import (
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// ANSI graphic renditions.
const (
	bold    = "1"
	red     = "1;31"
	green   = "1;32"
	yellow  = "1;33"
	magenta = "1;35"
	cyan    = "1;36"
)

// style gives each status a mark of its own, so that colour is never needed.
func style(status report.Status) (mark, color string) {
	switch status {
	case report.Failing:
		return "×", red
	case report.Unknown:
		return "?", magenta
	case report.Warning:
		return "!", yellow
	case report.OK:
		return "√", green
	default:
		return "-", cyan
	}
}

func (p *printer) paint(rendition, text string) string {
	if !p.Color {
		return text
	}
	return "\x1b[" + rendition + "m" + text + "\x1b[0m"
}

func (p *printer) bold(text string) string {
	return p.paint(bold, text)
}

func (p *printer) mark(status report.Status) string {
	mark, color := style(status)
	return p.paint(color, mark)
}

func (p *printer) heading(status report.Status) string {
	_, color := style(status)
	return p.paint(color, upper(status))
}

func upper(status report.Status) string { return strings.ToUpper(string(status)) }
