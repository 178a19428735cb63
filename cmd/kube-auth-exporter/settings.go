package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover/cni"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// loadSettings reads the configuration file, if there is one, and logs its warnings.
func loadSettings(o *options) (*discover.Settings, error) {
	file := config.Default()
	if o.configFile != "" {
		loaded, warnings, err := config.Load(o.configFile)
		if err != nil {
			return nil, err
		}
		for _, warning := range warnings {
			o.logger.Warn("The configuration may hold a mistake", "detail", warning.String())
		}
		file = loaded
	}
	settings, err := discover.NewSettings(file)
	if err != nil {
		return nil, err
	}
	settings.Method = report.Method(o.method)
	for _, name := range file.Disable {
		if !slices.Contains(settings.BuiltIn, name) && !cni.IsComponent(name) && !slices.ContainsFunc(settings.Components, func(c config.Component) bool { return c.Name == name }) {
			o.logger.Warn("A disabled name is no built-in or configured component, and can match only a webhook configuration or an aggregated API", "component", name)
		}
	}
	return settings, nil
}

func checkConfig(o *options) error {
	if o.configFile == "" {
		return errors.New("--config.check needs --config.file")
	}
	if _, err := loadSettings(o); err != nil {
		return err
	}
	fmt.Println(o.configFile, "is valid.")
	return nil
}
