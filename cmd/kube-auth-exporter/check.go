package main

import (
	"context"
	"time"

	"github.com/alecthomas/kingpin/v2"
	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func addCheck(app *kingpin.Application) command {
	flags := app.Command("check", withExample(app,
		"Check once. Exits 0 healthy, 1 warning, 2 failing, 3 unknown.", "%s check --context=production"))
	if _, isPlugin := invokedAs(); isPlugin {
		flags.Default()
	}
	return checkCommand(flags, addOutput(flags))
}

func addCertificates(app *kingpin.Application) command {
	flags := app.Command("certificates", withExample(app,
		"List every certificate and token in sight, the first to end first. Exits as check does.",
		"%s certificates --all-contexts --valid-for=90d"))
	out := addOutput(flags, formatCSV)
	out.text.Expiries = true
	return checkCommand(flags, out)
}

func checkCommand(flags *kingpin.CmdClause, out *output) command {
	var validFor model.Duration
	flags.Flag("valid-for", "Fail on a certificate or token that ends within this time, such as 90d, unless it renews itself.").
		PlaceHolder("DURATION").SetValue(&validFor)

	return func(ctx context.Context, o *options) (exitStatus, error) {
		settings, err := loadSettings(o)
		if err != nil {
			return exitUnknown, err
		}
		settings.ValidFor = time.Duration(validFor)
		o.onlyCertificates, o.readsLifetimes = out.text.Expiries, out.text.Expiries || validFor > 0
		found, err := forEachContext(ctx, o, settings, func(ctx context.Context, o *options) (*report.Report, error) {
			checked, err := checkOnce(ctx, o, settings, nil)
			if err != nil {
				return nil, err
			} else if o.onlyCertificates {
				return checked.report.OfCertificates(), nil
			}
			return checked.report, nil
		})
		if err != nil {
			return exitUnknown, err
		}
		return out.write(o, found)
	}
}
