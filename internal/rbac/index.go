package rbac

import (
	"maps"
	"slices"
	"strings"
)

// byNamespace holds roles by their namespace, which is empty for ClusterRoles.
type byNamespace map[string][]*Role

// usableIn returns the ClusterRoles and the Roles of namespace, in a new slice.
func (roles byNamespace) usableIn(namespace string) []*Role {
	if namespace == "" {
		return slices.Clone(roles[""])
	}
	return slices.Concat(roles[""], roles[namespace])
}

type roleIndex struct {
	all        byNamespace
	aggregated []*Role
}

func (p *Policy) indexRoles() roleIndex {
	index := roleIndex{all: byNamespace{}}
	for _, role := range p.roles {
		index.all[role.Namespace] = append(index.all[role.Namespace], role)
		if role.Aggregation != nil {
			index.aggregated = append(index.aggregated, role)
		}
	}
	return index
}

// accountIndex holds the service accounts that some binding names.
type accountIndex struct {
	// users are their sorted user names, by the account's name without its namespace.
	// clusterWide has only those that a ClusterRoleBinding names.
	users, clusterWide map[string][]string
}

func (p *Policy) indexAccounts() accountIndex {
	index := accountIndex{users: map[string][]string{}, clusterWide: map[string][]string{}}
	for _, user := range slices.Sorted(maps.Keys(p.byUser)) {
		if _, name, ok := (Subject{User: user}).ServiceAccount(); ok {
			index.users[name] = append(index.users[name], user)
			if p.IsBoundClusterWide(user) {
				index.clusterWide[name] = append(index.clusterWide[name], user)
			}
		}
	}
	return index
}

// indexReleases groups the roles by release. It leaves out releases whose namespace is not known.
func (p *Policy) indexReleases() map[Release][]*Role {
	releases := map[Release][]*Role{}
	for _, role := range p.roles {
		// Release is costly, and finds a namespace only in annotations or in OLM's labels.
		if role.Annotations != "" || strings.Contains(string(role.Labels), "olm.owner") {
			if release := role.Release(); release.Namespace != "" {
				releases[release] = append(releases[release], role)
			}
		}
	}
	return releases
}
