package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/alecthomas/kingpin/v2"
	"golang.org/x/term"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	formatText     = "text"
	formatJSON     = "json"
	formatCSV      = "csv"
	formatYAML     = "yaml"
	formatConfig   = "config"
	formatMarkdown = "markdown"
	formatGitHub   = "github"
)

// output is how a command shows its report, and exits on it.
type output struct {
	format string
	failOn string
	text   render.TextOptions
}

func addOutput(flags *kingpin.CmdClause, moreFormats ...string) *output {
	o := &output{}
	o.text.Program, _ = invokedAs()
	formats := append([]string{formatText, formatJSON}, moreFormats...)
	flags.Flag("output", "The format of the results: "+strings.Join(formats, ", ")+".").Short('o').
		Default(formatText).EnumVar(&o.format, formats...)
	flags.Flag("fail-on", "The mildest fault that sets the exit status: warning or failing. Unknown always does.").
		Default(string(report.Warning)).EnumVar(&o.failOn, string(report.Warning), string(report.Failing))
	flags.Flag("verbose", "List every result, healthy ones too.").Short('v').BoolVar(&o.text.Verbose)
	return o
}

func (o *output) write(common *options, r *report.Report) (status exitStatus, err error) {
	// A program that asks for one context's JSON knows which it is.
	if common.context != "" && common.scope == scopeCluster && (o.format != formatJSON || o.text.Expiries) {
		r.AddClusterFlags(common.flagsFor(common.context)...)
	}
	switch o.format {
	case formatJSON:
		if o.text.Expiries {
			err = render.ExpiriesJSON(os.Stdout, r)
		} else {
			err = render.JSON(os.Stdout, r)
		}
	case formatCSV:
		err = render.ExpiriesCSV(os.Stdout, r)
	case formatMarkdown:
		err = render.Markdown(os.Stdout, r)
	case formatGitHub:
		err = render.GitHub(os.Stdout, r)
	case formatConfig:
		err = render.Config(os.Stdout, r)
	case formatYAML:
		if !isTerminal(os.Stdout) { // kubectl would swallow the comments.
			for _, caution := range render.Cautions(r) {
				fmt.Fprintln(os.Stderr, caution)
			}
		}
		err = render.Manifest(os.Stdout, r)
	default:
		o.text.Color = isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == ""
		err = render.Text(os.Stdout, r, o.text)
	}
	return o.exitStatus(r.Verdict()), err
}

func (o *output) exitStatus(verdict report.Status) exitStatus {
	switch {
	case verdict == report.Failing:
		return exitFailing
	case verdict == report.Unknown:
		return exitUnknown
	case verdict == report.Warning && o.failOn == string(report.Warning):
		return exitWarning
	default:
		return exitHealthy
	}
}

// showProgress rewrites one line of a terminal, and writes nothing elsewhere.
func showProgress(text string) {
	if isTerminal(os.Stderr) {
		fmt.Fprint(os.Stderr, "\r\x1b[K", text)
	}
}

func isTerminal(file *os.File) bool {
	return term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}
