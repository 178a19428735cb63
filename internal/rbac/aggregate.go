package rbac

import (
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// PartsOf returns the roles whose rules an aggregated role is filled with, through
// any others that are aggregated themselves.
func (p *Policy) PartsOf(role *Role) []*Role {
	if role == nil || role.Aggregation == nil {
		return nil
	}
	if known, ok := p.parts.Load(role); ok {
		return known.([]*Role)
	}
	var parts []*Role
	seen := map[*Role]bool{role: true}
	for queue := []*Role{role}; len(queue) > 0; queue = queue[1:] {
		for _, candidate := range p.roleIndex().all[""] {
			if candidate.Labels == "" || seen[candidate] || !queue[0].selects(candidate) {
				continue
			}
			seen[candidate] = true
			if candidate.Aggregation == nil {
				parts = append(parts, candidate)
			} else {
				queue = append(queue, candidate)
			}
		}
	}
	slices.SortFunc(parts, func(a, b *Role) int { return a.compare(b.Ref) })
	p.parts.Store(role, parts)
	return parts
}

func (r *Role) selects(part *Role) bool {
	return slices.ContainsFunc(r.Aggregation.ClusterRoleSelectors, func(s metav1.LabelSelector) bool {
		selector, err := metav1.LabelSelectorAsSelector(&s)
		return err == nil && selector.Matches(labels.Set(part.Labels.Map()))
	})
}

// Filled returns p with its aggregated roles as the controller-manager will fill them.
func (p *Policy) Filled() *Policy {
	var roles []*Role
	for _, role := range p.roles {
		if role.Aggregation != nil {
			filled := *role
			filled.Rules = nil
			for _, part := range p.PartsOf(role) {
				filled.Rules = append(filled.Rules, part.Rules...)
			}
			role = &filled
		}
		roles = append(roles, role)
	}
	return NewPolicy(roles, slices.Collect(maps.Values(p.bindings)))
}

// lostParts returns the parts of e that its role no longer has as they were.
func (p *Policy) lostParts(e *Expected) []*Role {
	live := p.PartsOf(p.roles[e.Role.Ref])
	return slices.DeleteFunc(slices.Clone(e.Parts), func(part *Role) bool {
		return slices.ContainsFunc(live, func(r *Role) bool { return r.Ref == part.Ref && reflect.DeepEqual(r.Rules, part.Rules) })
	})
}
