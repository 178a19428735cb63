package main

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/server"
)

// followConfig reloads on a signal, and once for each change of the files.
func followConfig(ctx context.Context, o *options, known []config.File, hangups <-chan os.Signal, reloader *server.Reloader) {
	// A pipe can be read only once.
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
			_ = reloader.Reload() // It logs its own failure.
		case <-due:
			// Files that are the same twice are no longer being written.
			files, _ := config.Read(o.configFiles...)
			if slices.Equal(files, last) && !slices.Equal(files, known) {
				known = files
				_ = reloader.Reload()
			}
			last = files
		}
	}
}
