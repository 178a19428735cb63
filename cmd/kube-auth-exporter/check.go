package main

import (
	"context"
	"time"

	"github.com/alecthomas/kingpin/v2"
	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func addCheck(app *kingpin.Application) command {
	flags := addCommand(app, "check",
		"Run every check once. The exit status is 0 for healthy, 1 for warning, 2 for failing and 3 for unknown.",
		"%s check --context=production")
	if _, isPlugin := invokedAs(); isPlugin {
		flags.Default()
	}
	return checkCommand(flags, addOutput(flags))
}

func addCertificates(app *kingpin.Application) command {
	flags := addCommand(app, "certificates",
		"List every certificate and token that can be read, in order of expiry. "+exitsLikeCheck,
		"%s certificates --all-contexts --valid-for=90d")
	out := addOutput(flags, formatCSV)
	out.text.Expiries = true
	return checkCommand(flags, out)
}

func checkCommand(flags *kingpin.CmdClause, out *output) command {
	var validFor model.Duration
	flags.Flag("valid-for", "Fail if a certificate, chain or token expires within this time, such as 90d, "+
		"unless it is renewed automatically.").
		PlaceHolder("DURATION").SetValue(&validFor)

	return out.command(func(ctx context.Context, o *options) (*report.Report, error) {
		o.settings.ValidFor = time.Duration(validFor)
		o.onlyCertificates = out.text.Expiries
		o.readsLifetimes = o.onlyCertificates || validFor > 0
		return forEachContext(ctx, o, checkContext)
	})
}

func checkContext(ctx context.Context, o *options) (*report.Report, error) {
	checked, err := checkOnce(ctx, o, nil)
	if err != nil {
		return nil, err
	}
	if o.onlyCertificates {
		return checked.report.OfCertificates(), nil
	}
	return checked.report, nil
}
