package rbac

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
)

// Beyond returns a function that gives the parts of a rule, bound in a namespace,
// which p does not allow to who. It works on whole rules, since a few of those
// can stand for millions of requests.
func (p *Policy) Beyond(who Subject) func(namespace string, rule rbacv1.PolicyRule) []rbacv1.PolicyRule {
	loggedIn := who.LoggedIn()
	held := map[string][]rbacv1.PolicyRule{}
	heldIn := func(namespace string) []rbacv1.PolicyRule {
		rules, known := held[namespace]
		if !known {
			for _, binding := range p.bindingsIn(namespace, loggedIn) {
				if role := p.roles[binding.Role]; role != nil {
					rules = append(rules, role.Rules...)
				}
			}
			held[namespace] = rules
		}
		return rules
	}
	return func(namespace string, rule rbacv1.PolicyRule) []rbacv1.PolicyRule {
		others := heldIn("")
		if namespace != "" {
			others = slices.Concat(heldIn(namespace), others)
			rule.NonResourceURLs = nil // Paths have no namespace.
		}
		var left []rbacv1.PolicyRule
		if len(rule.Verbs) > 0 && len(rule.NonResourceURLs) > 0 {
			left = append(left, rbacv1.PolicyRule{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
		}
		if rule.NonResourceURLs = nil; len(rule.Verbs) > 0 && len(rule.APIGroups) > 0 && len(rule.Resources) > 0 {
			left = append(left, rule)
		}
		for i := 0; i < len(others) && len(left) > 0; i++ {
			var rest []rbacv1.PolicyRule
			for _, part := range left {
				rest = append(rest, without(part, others[i])...)
			}
			left = rest
		}
		return left
	}
}

// dimension is one of the lists whose cross-product a rule stands for.
type dimension struct {
	of     func(*rbacv1.PolicyRule) *[]string
	covers func(value string) bool
}

// without returns what other leaves of rule, as rules that do not overlap. rule
// has either paths or resources.
func without(rule, other rbacv1.PolicyRule) []rbacv1.PolicyRule {
	dimensions := []dimension{{func(r *rbacv1.PolicyRule) *[]string { return &r.NonResourceURLs }, func(path string) bool {
		return slices.ContainsFunc(other.NonResourceURLs, func(pattern string) bool { return coversPath(pattern, path) || pattern == "/*" })
	}}}
	if len(rule.NonResourceURLs) == 0 {
		dimensions = []dimension{
			{func(r *rbacv1.PolicyRule) *[]string { return &r.Resources }, func(resource string) bool { return coversResource(other.Resources, resource) }},
			{func(r *rbacv1.PolicyRule) *[]string { return &r.APIGroups }, func(group string) bool { return covers(other.APIGroups, group) }},
		}
		if len(other.ResourceNames) > 0 { // Then a rule for every name is not covered at all.
			dimensions = append(dimensions, dimension{
				func(r *rbacv1.PolicyRule) *[]string { return &r.ResourceNames }, func(name string) bool { return slices.Contains(other.ResourceNames, name) },
			})
		}
	}
	dimensions = append(dimensions, dimension{func(r *rbacv1.PolicyRule) *[]string { return &r.Verbs }, func(verb string) bool { return covers(other.Verbs, verb) }})
	if slices.ContainsFunc(dimensions, func(d dimension) bool { return !slices.ContainsFunc(*d.of(&rule), d.covers) }) {
		return []rbacv1.PolicyRule{rule}
	}
	var left []rbacv1.PolicyRule
	for _, d := range dimensions {
		values, outside := *d.of(&rule), rule
		if *d.of(&outside) = slices.DeleteFunc(slices.Clone(values), d.covers); len(*d.of(&outside)) > 0 {
			left = append(left, outside)
		}
		*d.of(&rule) = slices.DeleteFunc(slices.Clone(values), func(value string) bool { return !d.covers(value) })
	}
	return left
}
