package cni

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// The limits of one call to Find. A real host has a file or two of a few KiB.
const (
	maxFileSize = 1 << 20
	maxFiles    = 100
	maxLookups  = 16
)

// active returns the first valid network in dirs, or the zero one.
func (f *finder) active(dirs ...string) network {
	found, faults := f.first(dirs, func(network) bool { return true })
	// A file that the exporter cannot read may be valid, and in use.
	anotherMayWork := found.plugins != nil || slices.ContainsFunc(faults, isUnknown)
	for _, fault := range faults {
		if anotherMayWork && !isUnknown(fault) {
			fault.Status, fault.Impact = report.Skipped, ""
			fault.Message += ". The exporter skips this file, as CRI-O does; containerd may stop at it"
		}
		f.report(fault)
	}
	return found
}

// first returns the first wanted network in dirs, and results about the unusable files before it. It stops
// at a file that the exporter cannot read, since the runtime may be using that file.
func (f *finder) first(dirs []string, wanted func(network) bool) (network, []report.Result) {
	var faults []report.Result
	for _, dir := range dirs {
		paths, err := f.list(dir)
		if err != nil {
			return network{}, append(faults, unusable(dir, err))
		}
		for _, path := range paths {
			if f.isDir(path) {
				continue
			}
			found, err := f.read(path)
			if err == nil && wanted(found) {
				return found, faults
			}
			if err != nil {
				faults = append(faults, unusable(path, err))
				if !host.IsUnusable(err) {
					return network{}, faults
				}
			}
		}
	}
	return network{}, faults
}

// list returns the paths in dir that a runtime considers, in its order.
func (f *finder) list(dir string) ([]string, error) {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(dir)
	hidden, hiddenErr := f.fs.Glob(filepath.Join(literal, ".*"))
	paths, err := f.fs.Glob(filepath.Join(literal, "*"))
	if err != nil {
		return nil, err
	}
	paths = slices.DeleteFunc(append(paths, hidden...), func(path string) bool {
		return !slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(path))
	})
	slices.Sort(paths)
	return paths, hiddenErr
}

func (f *finder) isDir(path string) bool {
	info, err := f.fs.Stat(path)
	return err == nil && info.IsDir()
}

func (f *finder) read(path string) (network, error) {
	if f.filesRead++; f.filesRead > maxFiles {
		return network{}, fmt.Errorf("the network configuration is %w: the limit is %d files, and %s is past it",
			host.ErrTooLarge, maxFiles, path)
	}
	data, err := f.fs.ReadAtMost(path, maxFileSize, "a network configuration")
	if err != nil {
		return network{}, err
	}
	return parseFile(path, data)
}

func key(path string) report.Key {
	return report.Key{Check: report.CheckDiscovery, Component: "cni", Target: path}
}

// unusable is the result when the configuration at path gave err.
func unusable(path string, err error) report.Result {
	result := report.Result{
		Key: key(path), Status: report.Failing, Reason: host.ReasonFor(err), Message: err.Error(),
		Impact: "Without a valid network configuration, pods cannot start on this node.",
		Fix: report.Advise("Restart the network add-on's pod on this node, which rewrites the file, " +
			"or remove the file if it is a leftover."),
	}
	if !host.IsUnusable(err) {
		result.Status = report.Unknown
		result.Impact = "The network plugin's credential is not checked."
		result.Fix = report.Advise("Check that this belongs to the network configuration, " +
			"and that the exporter may read it.")
	}
	return result
}

func isUnknown(result report.Result) bool { return result.Status == report.Unknown }
