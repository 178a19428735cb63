package rbac

import (
	"maps"
	"path"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// PartsOf returns the roles that an aggregated role gets its rules from, directly or through other
// aggregated roles. It returns nil for any other role.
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
	slices.SortFunc(parts, rolesByRef)
	p.parts.Store(role, parts)
	return parts
}

// selects reports whether the aggregation rule of r matches the labels of part.
func (r *Role) selects(part *Role) bool {
	return slices.ContainsFunc(r.Aggregation.ClusterRoleSelectors, func(s metav1.LabelSelector) bool {
		// Parsing is costly, so first look for each key in the encoded labels. The last segment of a key is never
		// escaped.
		for key := range s.MatchLabels {
			if !strings.Contains(string(part.Labels), path.Base(key)) {
				return false
			}
		}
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
			filled.Rules = p.rulesOf(role)
			role = &filled
		}
		roles = append(roles, role)
	}
	return NewPolicy(roles, slices.Collect(maps.Values(p.bindings)))
}

// rulesOf returns the rules of role, which may be nil. For an aggregated role it returns the rules of its
// parts, since the role's own rules lag behind, and are empty just after its manifest is applied.
func (p *Policy) rulesOf(role *Role) []rbacv1.PolicyRule {
	switch {
	case role == nil:
		return nil
	case role.Aggregation == nil:
		return role.Rules
	}
	var rules []rbacv1.PolicyRule
	for _, part := range p.PartsOf(role) {
		rules = append(rules, part.Rules...)
	}
	return rules
}
