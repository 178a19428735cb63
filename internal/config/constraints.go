package config

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var (
	substitutionPattern = regexp.MustCompile(`\$[({]|\$NODE_NAME`)
	prosePattern        = regexp.MustCompile(`\.(impact|fix|why|caution|(renew|reissue|restart)\[\d+\])$`)
	// An acceptance's target matches the placeholder itself.
	takesNodeNamePattern = regexp.MustCompile(
		`\.(user|target|resourceNames|fieldSelector|nonResourceURLs|rules\[\d+\]\.namespace)\b`)
)

// checkSubstitutions rejects a placeholder that nothing would replace.
func (p place) checkSubstitutions(text string) {
	switch {
	case !strings.Contains(text, "$"), prosePattern.MatchString(p.Field):
	case substitutionPattern.MatchString(onAnyNode(text)):
		p.errorf("unknown substitution; expected %s, which is the only one", report.NodeName)
	case onAnyNode(text) != text && !takesNodeNamePattern.MatchString(p.Field):
		p.errorf("%s is not replaced here; expected it only in a user, "+
			"or in a rule's resourceNames, namespace, fieldSelector or nonResourceURLs", report.NodeName)
	}
}

// onAnyNode returns text as it would be sent, so that its form can be checked.
func onAnyNode(text string) string {
	return strings.ReplaceAll(text, report.NodeName, "node")
}

func (p place) require(present bool, expected string) {
	if !present {
		p.errorf("missing; expected %s", expected)
	}
}

// each checks the entries of a list, none of which may be empty.
func (p place) each(list []string, checks ...func(place, string)) {
	for i, text := range list {
		if text == "" {
			p.item(i).errorf("expected text that is not empty")
		}
		for _, check := range checks {
			check(p.item(i), text)
		}
	}
}

// oneOf checks that value is among choices. An empty value stands for the default, and passes.
func oneOf[T ~string](p place, value T, choices ...T) {
	if value != "" && !slices.Contains(choices, value) {
		p.errorf("expected %s%s", joinWords(choices, "or"), didYouMean(value, choices))
	}
}

// alternative is one of several fields that exclude each other.
type alternative struct {
	field string
	isSet bool
}

func (p place) exactlyOne(what string, alternatives ...alternative) {
	var all, set []string
	misspelt := false
	for _, a := range alternatives {
		all = append(all, a.field)
		if a.isSet {
			set = append(set, a.field)
		}
		misspelt = misspelt || p.hasFailed(a.field)
	}
	if len(set) > 1 {
		p.errorf("expected one %s, not %s together", what, joinWords(set, "and"))
	} else if len(set) == 0 && !misspelt {
		p.errorf("no %s; expected %s", what, joinWords(all, "or"))
	}
}

func isNamespace(text string) bool {
	return len(validation.IsDNS1123Label(text)) == 0
}

func isObjectName(text string) bool {
	return len(validation.IsDNS1123Subdomain(text)) == 0
}
