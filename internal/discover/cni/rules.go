package cni

import (
	_ "embed"
	"path/filepath"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

//go:embed rules.yaml
var rulesYAML []byte

// Rules parses the built-in rules of the plugins, for Find.
func Rules() ([]config.Component, error) {
	file := config.Default()
	_, err := config.Decode("built-in cni/rules.yaml", rulesYAML, file)
	return file.Components, err
}

// use is how a plugin uses Kubernetes. kubeconfig is empty if it never logs in.
type use struct {
	// name and features are entries of rules.yaml.
	name       string
	features   []string
	kubeconfig string
	// calicoGroup, when set, replaces the API group crd.projectcalico.org in the rules.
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

// KeepsItsToken reports whether a component copies its pod's token once and never renews it, as thin Multus
// does. By design, it relies on the API server extending that token's expiry.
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

// component joins the entries of rules.yaml that apply to u.
func (u use) component(entries []config.Component) config.Component {
	var component config.Component
	var rules []config.Rule
	for _, entry := range entries {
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
	// A relative path starts at the runtime's working directory, which is / under systemd.
	component.Identity = &config.Identity{Kubeconfig: filepath.Join("/", u.kubeconfig)}
	return component
}
