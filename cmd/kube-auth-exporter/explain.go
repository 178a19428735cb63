package main

import (
	"context"
	"errors"
	"slices"

	"github.com/alecthomas/kingpin/v2"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/explain"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func addExplain(app *kingpin.Application) command {
	flags := addCommand(app, "explain",
		"Find refused requests and certificates in logs. Report which are still refused, the cause, and the fix.",
		"journalctl -u kubelet | %s explain")
	out := addOutput(flags, formatYAML, formatConfig)
	component := flags.Flag("component", "Explain the current problems of this component, instead of reading a log.").
		PlaceHolder("NAME").String()
	files := flags.Arg("file", "The logs to read. The default is standard input.").Default("-").Strings()

	return out.command(func(ctx context.Context, o *options) (*report.Report, error) {
		if *component == "" {
			return explainLogs(ctx, o, *files)
		}
		if !slices.Equal(*files, []string{"-"}) || out.format == formatConfig {
			return nil, errors.New("--component reads no log, so it takes neither files nor --output=config")
		}
		checked, err := checkOnce(ctx, o, nil)
		if err != nil {
			return nil, err
		}
		return explain.Component(checked.report, *component)
	})
}

func explainLogs(ctx context.Context, o *options, files []string) (*report.Report, error) {
	var tally refusal.Tally
	for _, path := range files {
		if err := readInput(ctx, path, tally.Scan); err != nil {
			return nil, err
		}
	}
	inquiry, found := explain.New(&tally), &report.Report{}
	if tally.Lines == tally.Skipped {
		return inquiry.Answer(found), nil
	}
	switch checked, err := checkOnce(ctx, o, inquiry.Extend); {
	case err == nil:
		found = checked.report
	case errors.Is(err, errInterrupted):
		return nil, err
	default: // The log is summarized even without a cluster.
		found.Results = []report.Result{{
			Key: report.ExporterKey(), Status: report.Unknown, Reason: report.ReasonNotVisible, Message: err.Error(),
		}}
	}
	return inquiry.Answer(found), nil
}
