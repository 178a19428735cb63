package main

import (
	"context"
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

// output holds the flags that decide how a command prints its report, and which exit status it returns.
type output struct {
	format string
	failOn string
	text   render.TextOptions
}

func addOutput(flags *kingpin.CmdClause, moreFormats ...string) *output {
	o := &output{}
	o.text.Program, _ = invokedAs()
	formats := append([]string{formatText, formatJSON}, moreFormats...)
	flags.Flag("output", "The output format: "+strings.Join(formats, ", ")+".").Short('o').
		Default(formatText).EnumVar(&o.format, formats...)
	flags.Flag("fail-on", "The least severe status that gives a non-zero exit status: warning or failing. "+
		"An unknown verdict always exits 3.").
		Default(string(report.Warning)).EnumVar(&o.failOn, string(report.Warning), string(report.Failing))
	flags.Flag("verbose", "List every result, including consequences, skipped checks and healthy results.").
		Short('v').BoolVar(&o.text.Verbose)
	return o
}

// command returns a command that loads the configuration, runs the job and prints its report.
func (o *output) command(do job) command {
	return func(ctx context.Context, common *options) (status exitStatus, err error) {
		if common.settings, err = loadSettings(common); err != nil {
			return exitUnknown, err
		}
		r, err := do(ctx, common)
		if err != nil {
			return exitUnknown, err
		}
		return o.exitStatus(r.Verdict()), o.write(common, r)
	}
}

func (o *output) write(common *options, r *report.Report) error {
	// Fix commands get the --context flag, except in plain JSON, whose reader has chosen the context itself.
	if common.context != "" && common.scope == scopeCluster && (o.format != formatJSON || o.text.Expiries) {
		r.AddClusterFlags(common.flagsFor(common.context)...)
	}
	switch o.format {
	case formatJSON:
		if o.text.Expiries {
			return render.ExpiriesJSON(os.Stdout, r)
		}
		return render.JSON(os.Stdout, r)
	case formatCSV:
		return render.ExpiriesCSV(os.Stdout, r)
	case formatMarkdown:
		return render.Markdown(os.Stdout, r)
	case formatGitHub:
		return render.GitHub(os.Stdout, r)
	case formatConfig:
		return render.Config(os.Stdout, r)
	case formatYAML:
		if !isTerminal(os.Stdout) { // Nobody reads the YAML comments if they are piped to kubectl.
			for _, caution := range render.Cautions(r) {
				fmt.Fprintln(os.Stderr, caution)
			}
		}
		return render.Manifest(os.Stdout, r)
	default:
		o.text.Color = isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == ""
		return render.Text(os.Stdout, r, o.text)
	}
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

// showProgress replaces the progress line. It writes nothing unless standard error is a terminal.
func showProgress(text string) {
	if isTerminal(os.Stderr) {
		fmt.Fprint(os.Stderr, "\r\x1b[K", text)
	}
}

func isTerminal(file *os.File) bool {
	return term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}
