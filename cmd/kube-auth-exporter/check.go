package main

import (
	"context"
	"time"

	"github.com/alecthomas/kingpin/v2"
	"github.com/prometheus/common/model"
)

func addCheck(app *kingpin.Application) command {
	flags := app.Command("check", withExample(app, "Check once. Exits 0 healthy, 1 warning, 2 failing, 3 unknown.", "%s check --context=production"))
	if _, isPlugin := invokedAs(); isPlugin {
		flags.Default()
	}
	out := addOutput(flags)
	var validFor model.Duration
	flags.Flag("valid-for", "Fail on a certificate or chain that ends within this time, such as 30d.").
		PlaceHolder("DURATION").SetValue(&validFor)

	return func(ctx context.Context, o *options) (exitStatus, error) {
		settings, err := loadSettings(o)
		if err != nil {
			return exitUnknown, err
		}
		settings.ValidFor = time.Duration(validFor)
		checked, err := checkOnce(ctx, o, settings, nil)
		if err != nil {
			return exitUnknown, err
		}
		return out.write(checked.report)
	}
}
