package config

import (
	"regexp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	selectors "k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var (
	resourcePattern   = regexp.MustCompile(`^(\*|[a-z][a-z0-9-]*)(/\S+)?$`)
	apiVersionPattern = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?$`)
	fieldPathPattern  = regexp.MustCompile(`^[\w.-]+$`)
)

// Requests returns the cross-product that r stands for.
func (r Rule) Requests() []report.Request {
	var requests []report.Request
	rule := rbacv1.PolicyRule{
		Verbs: r.Verbs, APIGroups: r.APIGroups, Resources: r.Resources,
		ResourceNames: r.ResourceNames, NonResourceURLs: r.NonResourceURLs,
	}
	for request := range rbac.Requests(rule, r.Namespace) {
		request.FieldSelector = r.FieldSelector
		requests = append(requests, request)
	}
	return requests
}

// Size returns the length of Requests, or limit+1 if that is smaller. An empty
// list counts as one, so that Size also bounds the work of expanding a broken rule.
func (r Rule) Size(limit int) int {
	product := 1
	for _, list := range [][]string{r.Verbs, r.APIGroups, r.Resources, r.ResourceNames, r.NonResourceURLs} {
		product = min(product*max(len(list), 1), limit+1)
	}
	return product
}

func (r *Rule) validate(p place) {
	r.Origin = p.Position
	p.field("verbs").require(len(r.Verbs) > 0, "a list such as [get, list]")
	if len(r.NonResourceURLs) > 0 {
		r.validateNonResource(p)
	} else if !p.hasFailed("nonResourceURLs") {
		r.validateResource(p)
	}
	oneOf(p.field("severity"), r.Severity, report.Failing, report.Warning)
	oneOf(p.field("expect"), r.Expect, ExpectAllowed, ExpectDenied)
	oneOf(p.field("when"), r.When, conditions()...)
	r.validateWorkloadFields(p)
	if r.Before != 0 && r.Before <= r.Since {
		p.field("before").errorf("the rule applies to no version; expected a version later than since")
	}
}

func (r *Rule) validateNonResource(p place) {
	if len(r.APIGroups)+len(r.Resources)+len(r.ResourceNames) > 0 || r.Namespace != "" || r.FieldSelector != "" {
		p.field("nonResourceURLs").errorf("cannot be mixed with apiGroups, resources, resourceNames, " +
			"namespace or fieldSelector; expected a rule of its own")
	}
	p.field("nonResourceURLs").each(r.NonResourceURLs, func(p place, url string) {
		if !strings.HasPrefix(url, "/") {
			p.errorf("expected a path that starts with /, such as /healthz")
		}
	})
	p.field("verbs").each(r.Verbs, warnOfOtherVerbs("get", "post", "put", "patch", "delete", "head", "options"))
}

func (r *Rule) validateResource(p place) {
	p.field("resources").require(len(r.Resources) > 0, "a list such as [pods], or else nonResourceURLs")
	p.field("resources").each(r.Resources, checkResource)
	p.field("apiGroups").require(len(r.APIGroups) > 0, `a list such as [apps], or [""] for the core group`)
	for i, group := range r.APIGroups {
		checkAPIGroup(p.field("apiGroups").item(i), group)
	}
	p.field("resourceNames").each(r.ResourceNames)
	p.field("verbs").each(r.Verbs, warnOfOtherVerbs(
		"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection",
		"proxy", "use", "bind", "escalate", "impersonate", "approve", "sign", "attest",
		"request-serviceaccounts-token-audience",
	))
	if r.Namespace != "" && !isNamespace(onAnyNode(r.Namespace)) {
		p.field("namespace").errorf("expected the name of one namespace, or no namespace for all of them")
	}
	if r.FieldSelector != "" && !isFieldSelector(r.FieldSelector) {
		p.field("fieldSelector").errorf("expected field=value or field!=value, joined by commas without spaces, "+
			"such as spec.nodeName=%s", report.NodeName)
	}
}

// warnOfOtherVerbs only warns because an authorizer may define verbs of its own.
func warnOfOtherVerbs(known ...string) func(place, string) {
	return func(p place, verb string) {
		constrained := strings.HasPrefix(verb, "impersonate:") || strings.HasPrefix(verb, "impersonate-on:")
		if verb != "*" && !constrained && !slices.Contains(known, verb) && !p.failed[p.Field] {
			p.warnf("unknown verb%s%s", quoteIfWord(verb), didYouMean(verb, known))
		}
	}
}

func checkResource(p place, text string) {
	resource, _, _ := strings.Cut(text, "/")
	name, group, hasGroup := strings.Cut(resource, ".")
	switch {
	case resourcePattern.MatchString(text):
	case strings.HasPrefix(text, "/"):
		p.errorf("a path belongs in nonResourceURLs; expected a resource, such as pods")
	case hasGroup:
		p.errorf("expected the resource%s alone, with its group%s in apiGroups", quoteIfWord(name), quoteIfWord(group))
	case name != strings.ToLower(name) && wordPattern.MatchString(name):
		p.errorf("%q is written like a Kind; expected a resource, in lower case and plural, such as %q",
			name, resourceOf(name))
	default:
		p.errorf("expected one resource in lower case, such as pods or pods/status")
	}
}

// resourceOf guesses the resource of a Kind, which may be plural already.
func resourceOf(kind string) string {
	plural, singular := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: kind})
	if strings.HasSuffix(kind, "s") && !strings.HasSuffix(kind, "ss") {
		return singular.Resource
	}
	return plural.Resource
}

func checkAPIGroup(p place, text string) {
	group, _, hasVersion := strings.Cut(text, "/")
	switch {
	case text == "" || text == "*":
	case group == "core" || apiVersionPattern.MatchString(group):
		p.errorf(`expected "" for the core group`)
	case hasVersion:
		p.errorf("expected the group%s without a version", quoteIfWord(group))
	case !isObjectName(text):
		p.errorf(`expected one API group in lower case, such as apps, or "" for the core group`)
	}
}

// isFieldSelector is stricter than the parser, which keeps the spaces of
// "a = b" and so makes a selector that no authorizer recognizes.
func isFieldSelector(text string) bool {
	selector, err := selectors.ParseSelector(text)
	if err != nil || selector.Empty() {
		return false
	}
	return !slices.ContainsFunc(selector.Requirements(), func(r selectors.Requirement) bool {
		return !fieldPathPattern.MatchString(r.Field) || r.Value != strings.TrimSpace(r.Value)
	})
}
