package rbac

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// uncovered returns a function that takes rules and the namespace they are bound
// in, and returns the parts of them that p does not allow to who. It works on whole
// rules, since a few of those can stand for millions of requests.
func (p *Policy) uncovered(who Subject) func(namespace string, rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	loggedIn := who.LoggedIn()
	held := map[string][]rbacv1.PolicyRule{}
	return func(namespace string, rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
		if _, known := held[namespace]; !known {
			held[namespace] = nil
			seen := map[Ref]bool{}
			for _, binding := range p.bindingsFor(namespace, loggedIn) {
				if !seen[binding.Role] {
					seen[binding.Role] = true
					held[namespace] = append(held[namespace], p.rulesOf(p.roles[binding.Role])...)
				}
			}
		}
		// A RoleBinding cannot grant non-resource URLs.
		return slices.DeleteFunc(Subtract(rules, held[namespace]), func(rule rbacv1.PolicyRule) bool {
			return namespace != "" && len(rule.NonResourceURLs) > 0
		})
	}
}

// Subtract returns the parts of rules that others do not cover.
func Subtract(rules, others []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	var left []rbacv1.PolicyRule
	for _, rule := range withoutEqual(rules, others) {
		if len(rule.Verbs) > 0 && len(rule.NonResourceURLs) > 0 {
			left = append(left, rbacv1.PolicyRule{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
		}
		if rule.NonResourceURLs = nil; len(rule.Verbs) > 0 && len(rule.APIGroups) > 0 && len(rule.Resources) > 0 {
			left = append(left, rule)
		}
	}
	for i := 0; i < len(others) && len(left) > 0; i++ {
		// Most pairs of rules are about different resources, and need no copying.
		if !slices.ContainsFunc(left, func(part rbacv1.PolicyRule) bool { return mayOverlap(part, others[i]) }) {
			continue
		}
		var rest []rbacv1.PolicyRule
		for _, part := range left {
			rest = append(rest, without(part, others[i])...)
		}
		left = rest
	}
	return left
}

func mayOverlap(rule, other rbacv1.PolicyRule) bool {
	isCovered := func(resource string) bool { return coversResource(other.Resources, resource) }
	return len(rule.NonResourceURLs) > 0 || slices.ContainsFunc(rule.Resources, isCovered)
}

// withoutEqual drops the rules that others contain exactly. An aggregated role
// has as many as it has parts, and comparing each with each would take quadratic time.
func withoutEqual(rules, others []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	const few = 32
	if len(rules) < few || len(others) < few {
		return rules
	}
	key := func(rule rbacv1.PolicyRule) string {
		encoded, _ := rule.Marshal() // It holds only strings.
		return string(encoded)
	}
	held := make(map[string]bool, len(others))
	for _, rule := range others {
		held[key(rule)] = true
	}
	return report.Filter(rules, func(rule rbacv1.PolicyRule) bool { return !held[key(rule)] })
}

// dimension is one of the lists whose cross-product a rule stands for, with a
// test of whether another rule covers one of its values.
type dimension struct {
	values    *[]string
	isCovered func(value string) bool
}

// without returns the parts of rule that other does not cover, as rules that do
// not overlap. rule must have either paths or resources, not both.
func without(rule, other rbacv1.PolicyRule) []rbacv1.PolicyRule {
	var dimensions []dimension
	if len(rule.NonResourceURLs) > 0 {
		dimensions = append(dimensions, dimension{&rule.NonResourceURLs, func(path string) bool {
			return coversPath(other.NonResourceURLs, path) || slices.Contains(other.NonResourceURLs, "/*")
		}})
	} else {
		dimensions = append(dimensions,
			dimension{&rule.Resources, func(resource string) bool { return coversResource(other.Resources, resource) }},
			dimension{&rule.APIGroups, func(group string) bool { return covers(other.APIGroups, group) }})
		if len(other.ResourceNames) > 0 { // If rule lists no names, other covers none of it.
			isListed := func(name string) bool { return slices.Contains(other.ResourceNames, name) }
			dimensions = append(dimensions, dimension{&rule.ResourceNames, isListed})
		}
	}
	dimensions = append(dimensions, dimension{&rule.Verbs, func(verb string) bool { return covers(other.Verbs, verb) }})
	if !report.Every(dimensions, func(d dimension) bool { return slices.ContainsFunc(*d.values, d.isCovered) }) {
		return []rbacv1.PolicyRule{rule}
	}
	// Each step splits off what is not covered in one dimension, and narrows rule to the rest.
	var left []rbacv1.PolicyRule
	for _, d := range dimensions {
		values := *d.values
		*d.values = slices.DeleteFunc(slices.Clone(values), d.isCovered)
		if len(*d.values) > 0 {
			left = append(left, rule)
		}
		*d.values = report.Filter(values, d.isCovered)
	}
	return left
}
