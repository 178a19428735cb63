package main

import (
	"context"
	"errors"

	"github.com/alecthomas/kingpin/v2"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/explain"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

type explainCommand struct {
	out       *output
	component string
	files     []string
}

func addExplain(app *kingpin.Application) command {
	flags := app.Command("explain", withExample(app, "Find the refusals in logs, and say which still stand, why, and how to end them.", "journalctl -u kubelet | %s explain"))
	c := &explainCommand{out: addOutput(flags, formatYAML, formatConfig)}
	flags.Flag("component", "Explain this component's live problems, instead of a log.").PlaceHolder("NAME").StringVar(&c.component)
	flags.Arg("file", "Logs to read. Standard input by default.").Default("-").StringsVar(&c.files)
	return c.run
}

func (c *explainCommand) run(ctx context.Context, o *options) (exitStatus, error) {
	settings, err := loadSettings(o)
	if err != nil {
		return exitUnknown, err
	}
	find := c.explainLogs
	if c.component != "" {
		find = c.explainComponent
	}
	explained, err := find(ctx, o, settings)
	if err != nil {
		return exitUnknown, err
	}
	return c.out.write(o, explained)
}

func (c *explainCommand) explainComponent(ctx context.Context, o *options, settings *discover.Settings) (*report.Report, error) {
	if len(c.files) > 1 || c.files[0] != "-" || c.out.format == formatConfig {
		return nil, errors.New("--component reads no log, so it takes neither files nor --output=config")
	}
	checked, err := checkOnce(ctx, o, settings, nil)
	if err != nil {
		return nil, err
	}
	return explain.Component(checked.report, c.component)
}

func (c *explainCommand) explainLogs(ctx context.Context, o *options, settings *discover.Settings) (*report.Report, error) {
	var tally refusal.Tally
	for _, path := range c.files {
		if err := readInput(ctx, path, tally.Scan); err != nil {
			return nil, err
		}
	}
	inquiry, found := explain.New(&tally), &report.Report{}
	if tally.Lines == tally.Skipped {
		return inquiry.Answer(found), nil
	}
	switch checked, err := checkOnce(ctx, o, settings, inquiry.Extend); {
	case err == nil:
		found = checked.report
	case errors.Is(err, errInterrupted):
		return nil, err
	default: // With no cluster, the log is still summed up.
		found.Results = []report.Result{{Key: report.ExporterKey(), Status: report.Unknown, Reason: report.ReasonNotVisible, Message: err.Error()}}
	}
	return inquiry.Answer(found), nil
}
