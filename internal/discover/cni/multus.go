package cni

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// The two kinds of Multus. The shim has no kubeconfig, since it hands its work to the Multus pod.
const (
	thinMultus = "multus"
	multusShim = "multus-shim"
)

type multus struct {
	Kubeconfig      string            `json:"kubeconfig"`
	ConfDir         string            `json:"confDir"`
	ClusterNetwork  string            `json:"clusterNetwork"`
	DefaultNetworks []string          `json:"defaultNetworks"`
	Delegates       []json.RawMessage `json:"delegates"`
}

// delegates returns the plugins that p, if it is Multus, runs for every pod.
func (f *finder) delegates(p plugin) []plugin {
	if p.kind != thinMultus && p.kind != multusShim {
		return nil
	}
	var m multus
	if err := decode(p.path, p.settings, &m); err != nil {
		f.report(unusable(p.path, err))
		return nil
	}
	var plugins []plugin
	if m.ClusterNetwork != "" {
		// With a cluster network, Multus ignores its inline delegates.
		for _, reference := range slices.Concat([]string{m.ClusterNetwork}, m.DefaultNetworks) {
			if f.lookups++; f.lookups > maxLookups {
				err := fmt.Errorf("%s is %w: the limit is %d delegates by name or path", p.path, host.ErrTooLarge, maxLookups)
				f.report(unusable(p.path, err))
				break
			}
			plugins = append(plugins, f.lookUp(p, m, reference).plugins...)
		}
		return plugins
	}
	for _, settings := range m.Delegates {
		delegate, err := parseInline(p.path, settings)
		if err != nil {
			f.report(unusable(p.path, err))
		}
		plugins = append(plugins, delegate.plugins...)
	}
	return plugins
}

// lookUp finds a delegate by its network's name, its directory or its file.
func (f *finder) lookUp(p plugin, m multus, reference string) network {
	if !strings.Contains(reference, "/") {
		dir := filepath.Join("/", cmp.Or(m.ConfDir, "/etc/cni/multus/net.d"))
		found, _ := f.first([]string{dir}, func(n network) bool { return n.name == reference })
		if found.plugins == nil {
			f.report(delegateNotVisible(p, reference, "which may be an object in the cluster"))
		}
		return found
	}

	path := filepath.Join("/", reference)
	if p.kind == multusShim {
		// The path is inside the Multus pod, which mounts the shim's directory.
		path = filepath.Join(filepath.Dir(p.path), filepath.Base(path))
	}
	if f.isDir(path) {
		return f.active(path)
	}
	found, err := f.read(path)
	if err != nil {
		result := unusable(path, err)
		surelyMounted := p.kind == thinMultus && filepath.Dir(path) == filepath.Dir(p.path)
		if result.Reason == report.ReasonNotVisible || (result.Reason == report.ReasonMissing && !surelyMounted) {
			result = delegateNotVisible(p, reference, "which is not among the files that the exporter sees")
		}
		f.report(result)
	}
	return found
}

func delegateNotVisible(p plugin, reference, why string) report.Result {
	return report.Result{
		Key: key(p.path + "#delegates"), Status: report.Skipped, Reason: report.ReasonNotVisible,
		Message: fmt.Sprintf("%s delegates to %.200q, %s", p.path, reference, why),
	}
}
