// Package discover finds out which components a cluster or a host runs. It combines them with the built-in
// profiles and the user's configuration into a plan of what to check.
// It is in the facts layer, and may import only that and the client, model and base layers.
package discover

import (
	"errors"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover/cni"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Settings are the user's configuration and flags, joined with the built-in
// profiles. A reload replaces them whole.
type Settings struct {
	Config *config.Config
	// Files are what Config was parsed from.
	Files []config.File
	// Components are the built-in ones, merged with those of Config.
	Components []config.Component
	// BuiltIn are the names of all components that the exporter knows without a configuration.
	BuiltIn []string
	// Method is the review method of identities that set none.
	Method   report.Method
	ValidFor time.Duration

	// profiled are those of BuiltIn that a profile or a distribution describes.
	profiled   []string
	conditions []profile.Condition
	namespaces []string
	cniRules   []config.Component
}

// NewSettings adds the built-in components to a configuration.
func NewSettings(file *config.Config) (*Settings, error) {
	builtIn, err := profile.Components()
	if err != nil {
		return nil, err
	}
	components, err := config.Merge(builtIn, file.Components)
	if err != nil {
		return nil, err
	}
	names, namesErr := profile.HostComponentNames()
	conditions, conditionsErr := profile.Conditions()
	namespaces, namespacesErr := profile.Namespaces()
	cniRules, cniErr := cni.Rules()
	if err := errors.Join(namesErr, conditionsErr, namespacesErr, cniErr); err != nil {
		return nil, err
	}
	for _, component := range builtIn {
		names = append(names, component.Name)
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	return &Settings{
		Config: file, Components: components, BuiltIn: slices.Concat(names, unprofiled()),
		profiled: names, conditions: conditions, namespaces: namespaces, cniRules: cniRules,
	}, nil
}

// unprofiled lists the components that only checks report on. They have no profile, but can be disabled
// like any other.
func unprofiled() []string {
	return []string{
		"aws-auth", "cni", "everyone", "multus-cni", "node-join", "oidc", "pod-network",
		report.NoComponent, "secrets", "system-pods",
	}
}

func (s *Settings) disables(component string) bool {
	return slices.Contains(s.Config.Disable, component)
}

// Describes reports whether some component's workload has a container of this image.
func (s *Settings) Describes(image string) bool {
	repository, _ := kube.SplitImage(image)
	isImage := func(want config.Container) bool { return isRepository(repository, want.Image) }
	return slices.ContainsFunc(s.Components, func(c config.Component) bool {
		return c.Workload != nil && slices.ContainsFunc(c.Workload.Containers, isImage)
	})
}

// Watch returns the rules that decide which workloads are watched and vouched.
func (s *Settings) Watch() plan.Watch {
	own := s.Config.Workloads
	watch := plan.Watch{
		Include: slices.Concat(s.namespaces, own.Watch), Exclude: own.Exclude, WarnFor: time.Duration(own.WarnFor),
	}
	for _, component := range s.Config.Components {
		// An entry that only says what an account must not do does not vouch for the account.
		mayDo := func(r config.Rule) bool { return r.Expect != config.ExpectDenied }
		if component.Identity != nil && (len(component.Rules) == 0 || slices.ContainsFunc(component.Rules, mayDo)) {
			watch.Declared = append(watch.Declared, identityOf(component, "").Who())
		}
	}
	return watch
}
