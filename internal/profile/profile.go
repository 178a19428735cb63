// Package profile holds the exporter's built-in knowledge as embedded data: components, distributions,
// OpenShift's objects, the stock RBAC policy, and the changes between Kubernetes versions. Components use
// the schema of the user's configuration.
// It is in the model layer, and may import only that and the base layer.
package profile

import (
	"embed"
	"fmt"
	"io/fs"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

//go:embed components/*.yaml distributions/*.yaml *.yaml
var files embed.FS

// Components returns the built-in components.
func Components() ([]config.Component, error) {
	names, err := fs.Glob(files, "components/*.yaml")
	if err != nil {
		return nil, fmt.Errorf("list built-in components: %w", err)
	}
	var components []config.Component
	for _, name := range names {
		cfg, err := load[struct {
			Components []config.Component `yaml:"components"`
		}](name)
		if err != nil {
			return nil, err
		}
		components = append(components, cfg.Components...)
	}
	return components, nil
}

// Condition says what a condition about a workload's settings means.
type Condition struct {
	Name config.Condition `yaml:"name"`
	If   []config.Setting `yaml:"if"`
}

// Conditions returns the conditions that are defined in YAML.
func Conditions() ([]Condition, error) { return load[[]Condition]("conditions.yaml") }

// Namespaces returns patterns for the namespaces whose workloads belong to the platform.
func Namespaces() ([]string, error) { return load[[]string]("namespaces.yaml") }

func load[T any](name string) (value T, err error) {
	data, err := files.ReadFile(name)
	if err != nil {
		return value, fmt.Errorf("read built-in profiles: %w", err)
	}
	err = decode(name, data, &value)
	return value, err
}

// decode reads a built-in file, in which even a warning is an error.
func decode[T any](name string, data []byte, target *T) error {
	warnings, err := config.Decode("built-in "+name, data, target)
	if err == nil && len(warnings) > 0 {
		return fmt.Errorf("%s", warnings[0])
	}
	return err
}
