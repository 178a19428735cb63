package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// loadSettings reads the configuration files, if there are any, and logs their warnings.
func loadSettings(o *options) (*discover.Settings, error) {
	files, err := config.Read(o.configFiles...)
	if err != nil {
		return nil, err
	}
	joined, warnings, err := config.Join(files)
	if err != nil {
		return nil, err
	}
	for _, warning := range warnings {
		o.logger.Warn("The configuration may hold a mistake", "detail", warning.String())
	}
	settings, err := discover.NewSettings(joined)
	if err != nil {
		return nil, err
	}
	settings.Method, settings.Files = report.Method(o.method), files
	for _, name := range joined.Disable {
		if !slices.Contains(settings.BuiltIn, name) && !slices.ContainsFunc(settings.Components, func(c config.Component) bool { return c.Name == name }) {
			o.logger.Warn("A disabled name is no built-in or configured component, and can match only what is found in the cluster", "component", name)
		}
	}
	return settings, nil
}

func checkConfig(o *options) error {
	if len(o.configFiles) == 0 {
		return errors.New("--config.check needs --config.file")
	}
	if _, err := loadSettings(o); err != nil {
		return err
	}
	fmt.Println(strings.Join(o.configFiles, ", "), "is valid.")
	return nil
}
