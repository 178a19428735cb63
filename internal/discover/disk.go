package discover

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// disk is one pass over a host's files. It collects a result for whatever it could not read, so that an
// unreadable file is never taken for a missing one.
type disk struct {
	fs      *host.FS
	results []report.Result
}

// has reports whether a file, or a match of a glob, exists. A dangling symlink
// counts. A directory does not, since mounting a file that a host lacks leaves one.
func (d *disk) has(file string) bool {
	if host.IsPattern(file) {
		matches, err := d.fs.Glob(file)
		d.reportUnreadable(file, err)
		return len(matches) > 0
	}
	info, err := d.fs.Stat(file)
	d.reportUnreadable(file, err)
	return errors.Is(err, host.ErrDangling) || (err == nil && !info.IsDir())
}

// hasDir reports whether dir exists and holds anything.
func (d *disk) hasDir(dir string) bool {
	return d.has(dir + "/*")
}

// reportUnreadable adds a result about the directory that blocks access to file, unless err is nil or means "missing".
func (d *disk) reportUnreadable(file string, err error) {
	if err == nil || host.ReasonFor(err) == report.ReasonMissing {
		return
	}
	dir := path.Dir(file)
	for ; dir != "/"; dir = path.Dir(dir) {
		_, dirErr := d.fs.Stat(dir)
		_, parentErr := d.fs.Stat(path.Dir(dir))
		if dirErr == nil || (errors.Is(dirErr, host.ErrStuck) && parentErr == nil) {
			break
		}
	}
	result := report.Result{
		Key: exporterKey(dir), Source: dir, Status: report.Unknown, Reason: host.ReasonFor(err),
		Message: fmt.Sprintf("The exporter cannot look into %s: %s.", dir, err),
		Impact:  "Credentials and certificates in there go unchecked.",
		Fix: report.Advise("Run the exporter as root, or let its user read the directory. " +
			"With SELinux, the exporter's type must be allowed to read it too."),
	}
	if errors.Is(err, host.ErrStuck) {
		result.Fix = report.Advise(host.StuckFix)
	}
	d.addResult(result)
}

// reportReplaced adds a result for each mounted file that the host has since replaced or removed.
func (d *disk) reportReplaced() {
	for _, file := range d.fs.FindReplaced() {
		d.addResult(report.Result{
			Key: exporterKey(file), Source: file, Status: report.Unknown, Reason: report.ReasonUnreadable,
			Faults:  report.Faults(report.Unusable{Source: file}),
			Message: fmt.Sprintf("%s is mounted into the agent, and %s.", file, host.ErrReplaced),
			Impact:  "What the host has there now goes unchecked.",
			Fix:     report.Advise(host.ReplacedFix),
		})
	}
}

// addResult adds result, unless there is one with its key already.
func (d *disk) addResult(result report.Result) {
	if !slices.ContainsFunc(d.results, func(r report.Result) bool { return r.Key == result.Key }) {
		d.results = append(d.results, result)
	}
}

func discoveryKey(component, target string) report.Key {
	return report.Key{Check: report.CheckDiscovery, Component: component, Target: target}
}

// exporterKey is the key of a result about what the exporter itself can see.
func exporterKey(target string) report.Key {
	return discoveryKey(report.ExporterKey().Component, target)
}

// skipped is the result for something that exists, or may exist, and that this scope cannot check.
func skipped(key report.Key, message string) report.Result {
	return report.Result{Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible, Message: message}
}
