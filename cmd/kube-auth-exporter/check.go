package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/alecthomas/kingpin/v2"
	"github.com/prometheus/common/model"
	"golang.org/x/term"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	outputText = "text"
	outputJSON = "json"
)

type checkCommand struct {
	output   string
	failOn   string
	validFor model.Duration
	verbose  bool
}

func addCheck(app *kingpin.Application) command {
	flags := app.Command("check", "Check once. Exits 0 healthy, 1 warning, 2 failing, 3 unknown.")
	c := &checkCommand{}
	flags.Flag("output", "The format of the results: text or json.").Short('o').
		Default(outputText).EnumVar(&c.output, outputText, outputJSON)
	flags.Flag("fail-on", "The mildest fault that sets the exit status: warning or failing. Unknown always does.").
		Default(string(report.Warning)).EnumVar(&c.failOn, string(report.Warning), string(report.Failing))
	flags.Flag("valid-for", "Fail on a certificate or chain that ends within this time, such as 30d.").
		PlaceHolder("DURATION").SetValue(&c.validFor)
	flags.Flag("verbose", "List healthy results too.").Short('v').BoolVar(&c.verbose)
	return c.run
}

func (c *checkCommand) run(ctx context.Context, o *options) (exitStatus, error) {
	settings, err := loadSettings(o)
	if err != nil {
		return exitUnknown, err
	}
	settings.ValidFor = time.Duration(c.validFor)
	checks, err := newEngine(ctx, o, once, func() *discover.Settings { return settings })
	if err != nil {
		return exitUnknown, err
	}

	found := checks.Once(ctx, func(done, total int) { showProgress(fmt.Sprintf("Checking: %d of %d done", done, total)) })
	showProgress("")
	if ctx.Err() != nil {
		return exitUnknown, errors.New("interrupted")
	}
	if c.output == outputJSON {
		err = render.JSON(os.Stdout, found)
	} else {
		err = render.Text(os.Stdout, found, render.TextOptions{Color: wantsColor(), Verbose: c.verbose})
	}
	return c.exitStatus(found.Verdict()), err
}

func (c *checkCommand) exitStatus(verdict report.Status) exitStatus {
	switch {
	case verdict == report.Failing:
		return exitFailing
	case verdict == report.Unknown:
		return exitUnknown
	case verdict == report.Warning && c.failOn == string(report.Warning):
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

func wantsColor() bool {
	return isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == ""
}

func isTerminal(file *os.File) bool {
	return term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}
