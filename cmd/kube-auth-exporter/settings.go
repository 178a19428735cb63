package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/server"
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
		o.logger.Warn("The configuration may contain a mistake", "detail", warning.String())
	}
	settings, err := discover.NewSettings(joined)
	if err != nil {
		return nil, err
	}
	settings.Method, settings.Files = report.Method(o.method), files
	for _, name := range joined.Disable {
		isNamed := func(c config.Component) bool { return c.Name == name }
		if !slices.Contains(settings.BuiltIn, name) && !slices.ContainsFunc(settings.Components, isNamed) {
			o.logger.Warn("A disabled name is not a built-in or configured component; it can match only a discovered one",
				"component", name)
		}
	}
	return settings, nil
}

// fixedSettings is the source of settings for a command that never reloads them.
func (o *options) fixedSettings() *discover.Settings { return o.settings }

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

// reloadOnChange reloads the configuration on SIGHUP, and once for each change to its files.
func reloadOnChange(
	ctx context.Context, o *options, known []config.File, hangups <-chan os.Signal, reloader *server.Reloader,
) {
	// A pipe can be read only once, so only regular files and directories are polled.
	polls := !slices.ContainsFunc(o.configFiles, func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || (!info.Mode().IsRegular() && !info.IsDir())
	})
	var due <-chan time.Time
	if polls && len(known) > 0 {
		due = time.Tick(min(o.interval, 10*time.Second))
	}
	for last := known; ; {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			_ = reloader.Reload() // Reload logs its own failure.
		case <-due:
			// Two equal reads in a row show that the files are no longer being written.
			files, _ := config.Read(o.configFiles...)
			if slices.Equal(files, last) && !slices.Equal(files, known) {
				known = files
				_ = reloader.Reload()
			}
			last = files
		}
	}
}
