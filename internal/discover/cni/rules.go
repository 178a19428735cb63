package cni

import (
	_ "embed"
	"path/filepath"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

//go:embed rules.yaml
var rulesYAML []byte

// use is how a plugin uses Kubernetes. One that does not has no kubeconfig.
type use struct {
	// name and features are entries of rules.yaml.
	name       string
	features   []string
	kubeconfig string
	// calicoGroup, when set, is where Calico's resources are instead.
	calicoGroup string
}

const (
	calicoComponent = "calico-cni"
	multusComponent = "multus-cni"
)

// IsComponent reports whether Find may return a component of this name.
func IsComponent(name string) bool {
	return name == calicoComponent || name == multusComponent
}

// KeepsItsToken reports whether a component is given a copy of its pod's token
// once, as thin Multus is, and so lives on that token's extension by design.
func KeepsItsToken(name string) bool { return name == multusComponent }

func (p plugin) use() (use, error) {
	switch p.kind {
	case "calico":
		return calicoUse(p)
	case thinMultus:
		var m multus
		err := decode(p.path, p.settings, &m)
		return use{name: multusComponent, kubeconfig: m.Kubeconfig}, err
	}
	return use{}, nil
}

func (u use) component() (config.Component, error) {
	builtIn, _, err := config.Parse("built-in cni/rules.yaml", rulesYAML)
	if err != nil {
		return config.Component{}, err
	}
	var component config.Component
	var rules []config.Rule
	for _, entry := range builtIn.Components {
		if entry.Name == u.name {
			component = entry
		}
		if entry.Name == u.name || slices.Contains(u.features, entry.Name) {
			rules = append(rules, entry.Rules...)
		}
	}
	for i, rule := range rules {
		if u.calicoGroup != "" && slices.Contains(rule.APIGroups, "crd.projectcalico.org") {
			rules[i].APIGroups = []string{u.calicoGroup}
		}
	}
	component.Rules = rules
	// A plugin runs in the runtime's working directory, the root under systemd.
	component.Identity = &config.Identity{Kubeconfig: filepath.Join("/", u.kubeconfig)}
	return component, nil
}
