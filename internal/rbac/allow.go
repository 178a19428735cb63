package rbac

import (
	"iter"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Allows reports whether the RBAC authorizer lets who, once logged in, make request.
func (p *Policy) Allows(who Subject, request report.Request) bool {
	return p.Allowing(who, request) != nil
}

// Allowing returns the first binding that lets who make request, or nil.
func (p *Policy) Allowing(who Subject, request report.Request) *Binding {
	for _, binding := range p.bindingsFor(request.Namespace, who.LoggedIn()) {
		if binding.reaches(request) && p.roles[binding.Role].allows(request) {
			return binding
		}
	}
	return nil
}

// reaches reports whether a binding or role at r can apply to request.
func (r Ref) reaches(request report.Request) bool {
	return r.Namespace == "" || (r.Namespace == request.Namespace && !request.IsNonResource())
}

// allows reports whether a rule of r allows request. It is false for a nil role.
func (r *Role) allows(request report.Request) bool {
	return r != nil && slices.ContainsFunc(r.Rules, func(rule rbacv1.PolicyRule) bool {
		return RuleAllows(rule, request)
	})
}

// Covers reports whether a grant of wide would allow request.
func Covers(wide, request report.Request) bool {
	return Ref{Namespace: wide.Namespace}.reaches(request) && RuleAllows(ruleFor(wide), request)
}

// RuleAllows reports whether rule, bound cluster-wide, would allow request.
func RuleAllows(rule rbacv1.PolicyRule, request report.Request) bool {
	return gapOf(rule, request) == 0
}

// Overlaps reports whether other allows any of r's requests, apart from writing events.
func (r *Role) Overlaps(other *Role) bool {
	return countCommon(r.Rules, other.Rules) > 0 || countCommon(other.Rules, r.Rules) > 0
}

// Naming returns the parts of wanted that rules allow by naming the resource. The wildcard "*" does not count.
func Naming(rules []rbacv1.PolicyRule, wanted rbacv1.PolicyRule) []rbacv1.PolicyRule {
	var parts []rbacv1.PolicyRule
	for _, rule := range rules {
		named := report.Filter(rule.Resources, func(resource string) bool { return resource != "*" })
		part := rbacv1.PolicyRule{
			APIGroups:     report.Filter(wanted.APIGroups, func(group string) bool { return covers(rule.APIGroups, group) }),
			Resources:     report.Filter(wanted.Resources, func(r string) bool { return coversResource(named, r) }),
			Verbs:         report.Filter(wanted.Verbs, func(verb string) bool { return covers(rule.Verbs, verb) }),
			ResourceNames: rule.ResourceNames,
		}
		if len(part.APIGroups) > 0 && len(part.Resources) > 0 && len(part.Verbs) > 0 {
			parts = append(parts, part)
		}
	}
	return parts
}

// gap is a bit set of the parts of a request that a rule does not cover. The smaller the value, the closer
// the rule is to allowing the request.
type gap int

const (
	gapName gap = 1 << iota
	gapVerb
	gapGroup
	gapResource
)

func gapOf(rule rbacv1.PolicyRule, request report.Request) gap {
	var missed gap
	if !covers(rule.Verbs, request.Verb) {
		missed |= gapVerb
	}
	if request.IsNonResource() {
		if len(rule.NonResourceURLs) == 0 {
			missed |= gapGroup
		}
		if !coversPath(rule.NonResourceURLs, request.Resource) {
			missed |= gapResource
		}
		return missed
	}
	if !covers(rule.APIGroups, request.APIGroup) {
		missed |= gapGroup
	}
	if !coversResource(rule.Resources, request.Resource) {
		missed |= gapResource
	}
	// Names have no wildcard.
	if len(rule.ResourceNames) > 0 && !slices.Contains(rule.ResourceNames, ObjectName(request)) {
		missed |= gapName
	}
	return missed
}

func covers(listed []string, value string) bool {
	return slices.Contains(listed, value) || slices.Contains(listed, "*")
}

func coversResource(listed []string, resource string) bool {
	_, subresource, _ := strings.Cut(resource, "/")
	return covers(listed, resource) || (subresource != "" && slices.Contains(listed, "*/"+subresource))
}

func coversPath(patterns []string, path string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		isPrefix := strings.HasSuffix(pattern, "*")
		return pattern == path || (isPrefix && strings.HasPrefix(path, strings.TrimRight(pattern, "*")))
	})
}

// Requests yields each request that rule allows when it is bound in namespace.
func Requests(rule rbacv1.PolicyRule, namespace string) iter.Seq[report.Request] {
	names := rule.ResourceNames
	if len(names) == 0 {
		names = []string{""}
	}
	return func(yield func(report.Request) bool) {
		each := func(object report.Request) bool {
			for _, object.Verb = range rule.Verbs {
				if !yield(object) {
					return false
				}
			}
			return true
		}
		for _, path := range rule.NonResourceURLs {
			if path == "*" {
				path = "/*" // It covers the same paths, and is not mistaken for a resource.
			}
			if !each(report.Request{Resource: path}) {
				return
			}
		}
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				for _, name := range names {
					if !each(report.Request{APIGroup: group, Resource: resource, Namespace: namespace, Name: name}) {
						return
					}
				}
			}
		}
	}
}

// Expand returns at most limit of the distinct requests that rules allow when they are bound in namespace.
func Expand(rules []rbacv1.PolicyRule, namespace string, limit int) []report.Request {
	var requests []report.Request
	seen := map[report.Request]bool{}
	for _, rule := range rules {
		for request := range Requests(rule, namespace) {
			if len(requests) >= limit {
				return requests
			}
			if !seen[request] {
				seen[request] = true
				requests = append(requests, request)
			}
		}
	}
	return requests
}

// maxCompared limits the requests that are counted. It is ten times as many as the largest stock role has.
const maxCompared = 2000

// countCommon counts the requests of rules that others allow too. Events are left out, since every program writes them.
func countCommon(rules, others []rbacv1.PolicyRule) int {
	other := &Role{Rules: others}
	isCommon := func(r report.Request) bool { return r.Resource != "events" && other.allows(r) }
	return len(report.Filter(Expand(rules, "", maxCompared), isCommon))
}

// countRequests counts the requests of rules as countCommon does.
func countRequests(rules []rbacv1.PolicyRule) int { return countCommon(rules, rules) }
