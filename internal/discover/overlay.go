package discover

import (
	"cmp"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

// onHost merges the components found on a host with the built-in rules and the user's entries. Of a
// built-in component that was not found, only the files that the user added to it remain.
func (s *Settings) onHost(found []config.Component) []config.Component {
	components := slices.Clone(found)
	for _, merged := range s.Components {
		i := indexOf(components, merged.Name)
		switch {
		case i >= 0:
			components[i] = s.extend(components[i], merged)
		case !slices.Contains(s.profiled, merged.Name):
			if merged.Workload == nil {
				components = append(components, merged)
			}
		default:
			c := s.extend(config.Component{Name: merged.Name}, merged)
			if c.Identity != nil || len(c.Certificates)+len(c.Required) > 0 {
				components = append(components, c)
			}
		}
	}
	return components
}

// extend adds to c, which was found on the host, those parts of merged that apply
// on a host. merged is the component of the same name in the settings.
func (s *Settings) extend(c, merged config.Component) config.Component {
	c.Impact, c.Fix, c.Stock = cmp.Or(c.Impact, merged.Impact), cmp.Or(c.Fix, merged.Fix), merged.Stock
	c.Rules, c.IssuedTo = slices.Concat(c.Rules, merged.Rules), cmp.Or(c.IssuedTo, merged.IssuedTo)
	// The credential should be issued to the user that the cluster scope reviews.
	if usual := merged.Identity; c.IssuedTo == nil && usual != nil && usual.User != "" && len(usual.Groups) == 0 {
		c.IssuedTo = &config.Subject{User: usual.User}
	}
	var added []config.Certificate
	for _, entry := range s.Config.Components {
		if entry.Name != c.Name {
			continue
		}
		c.Impact, c.Fix, c.When = cmp.Or(entry.Impact, c.Impact), cmp.Or(entry.Fix, c.Fix), cmp.Or(entry.When, c.When)
		c.IssuedTo = cmp.Or(entry.IssuedTo, c.IssuedTo)
		if entry.Fix != "" {
			c.Certificates = withoutCommands(c.Certificates)
		}
		// Only another credential replaces the host's own. A user name is just a guess.
		if credentialOf(entry.Identity) != (config.Source{}) {
			c.Identity = entry.Identity
		}
		added = append(added, entry.Certificates...)
		c.Required = slices.Concat(c.Required, entry.Required)
	}
	c.Certificates = slices.Concat(c.Certificates, added)
	if c.Identity == nil {
		c.Rules = nil
	}
	return c
}
