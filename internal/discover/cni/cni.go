// Package cni finds the network plugins of a host that log in to Kubernetes. It reads the network
// configuration that the container runtime uses, since only that says which kubeconfig a plugin uses and
// which requests it makes.
// It is in the facts layer, and may import only that and the client, model and base layers.
package cni

import (
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Find returns a component for each plugin with a kubeconfig in the active
// network configuration: the first valid one in the first of dirs that has any.
// rules is what Rules returned. The results are about configurations that could
// not be read.
func Find(fs *host.FS, rules []config.Component, dirs ...string) ([]config.Component, []report.Result) {
	f := finder{fs: fs, rules: rules}
	for _, p := range f.active(dirs...).plugins {
		f.add(p)
		for _, delegate := range f.delegates(p) {
			f.add(delegate)
		}
	}
	return f.components, f.results
}

// finder is the state of one call to Find.
type finder struct {
	fs         *host.FS
	rules      []config.Component
	filesRead  int
	lookups    int
	components []config.Component
	results    []report.Result
}

// add makes a component of p, if it is the first of its kind that logs in.
func (f *finder) add(p plugin) {
	use, err := p.use()
	if err != nil {
		f.report(unusable(p.path, err))
		return
	}
	known := slices.ContainsFunc(f.components, func(c config.Component) bool { return c.Name == use.name })
	if use.kubeconfig != "" && !known {
		f.components = append(f.components, use.component(f.rules))
	}
}

// report keeps the first result about each path.
func (f *finder) report(result report.Result) {
	if !slices.ContainsFunc(f.results, func(r report.Result) bool { return r.Key == result.Key }) {
		f.results = append(f.results, result)
	}
}
