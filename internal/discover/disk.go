package discover

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// disk is one pass over a host's files. It collects a result for whatever it
// could not read, so that a hidden file is never taken for an absent one.
type disk struct {
	fs      *host.FS
	results []report.Result
}

// has reports whether a file, or a match of a glob, exists. A dangling symlink
// counts. A directory does not, since mounting a file that a host lacks leaves one.
func (d *disk) has(file string) bool {
	if host.IsPattern(file) {
		matches, err := d.fs.Glob(file)
		d.noteHidden(file, err)
		return len(matches) > 0
	}
	info, err := d.fs.Stat(file)
	d.noteHidden(file, err)
	return errors.Is(err, host.ErrDangling) || (err == nil && !info.IsDir())
}

// hasDir reports whether dir exists and holds anything.
func (d *disk) hasDir(dir string) bool {
	return d.has(dir + "/*")
}

// noteHidden reports the directory that keeps file out of sight, if err says that one does.
func (d *disk) noteHidden(file string, err error) {
	if err == nil || host.ReasonFor(err) == report.ReasonMissing {
		return
	}
	dir := path.Dir(file)
	for ; dir != "/"; dir = path.Dir(dir) {
		_, own := d.fs.Stat(dir)
		_, above := d.fs.Stat(path.Dir(dir))
		if own == nil || (errors.Is(own, host.ErrStuck) && above == nil) {
			break
		}
	}
	result := report.Result{
		Source: dir,
		Key:    hostKey(dir), Status: report.Unknown, Reason: host.ReasonFor(err),
		Message: fmt.Sprintf("The exporter cannot look into %s: %s.", dir, err),
		Impact:  "Credentials and certificates in there go unchecked.",
		Fix:     report.Advise("Run the exporter as root, or let its user read the directory. With SELinux, its type must be allowed to as well."),
	}
	if errors.Is(err, host.ErrStuck) {
		result.Fix = report.Advise(host.StuckFix)
	}
	d.note(result)
}

// noteReplaced reports the mounts that no longer show what the host has.
func (d *disk) noteReplaced() {
	for _, file := range d.fs.FindReplaced() {
		d.note(report.Result{
			Key: hostKey(file), Source: file, Status: report.Unknown, Reason: report.ReasonUnreadable,
			Faults:  report.Faults(report.Unusable{Source: file}),
			Message: fmt.Sprintf("%s is mounted into the agent, and %s.", file, host.ErrReplaced),
			Impact:  "What the host has there now goes unchecked.",
			Fix:     report.Advise(host.ReplacedFix),
		})
	}
}

func (d *disk) note(result report.Result) {
	if !slices.ContainsFunc(d.results, func(r report.Result) bool { return r.Key == result.Key }) {
		d.results = append(d.results, result)
	}
}

// hostKey is the key of a result about the exporter's view of the host.
func hostKey(target string) report.Key {
	return report.Key{Check: report.CheckDiscovery, Component: report.ExporterKey().Component, Target: target}
}
