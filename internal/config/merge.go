package config

import (
	"reflect"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Merge returns one component for each name, in order of first appearance.
// A user's entry appends to the lists of a built-in one and replaces its other
// fields. The arguments, which come from Parse, are not changed.
func Merge(builtIn, user []Component) ([]Component, error) {
	var found mistakes
	merged := combine(builtIn, &found)
	index := map[string]int{}
	var builtInNames []string
	for i, component := range merged {
		index[component.Name] = i
		builtInNames = append(builtInNames, component.Name)
	}
	for _, entry := range combine(user, &found) {
		i, isBuiltIn := index[entry.Name]
		if !isBuiltIn {
			merged = append(merged, entry)
			continue
		}
		// The built-in condition says when the built-in identity is in use.
		if entry.Identity != nil {
			merged[i].When = ""
			if workload := merged[i].Workload; workload != nil {
				optional := *workload
				optional.Optional = true
				merged[i].Workload = &optional
			}
		}
		merged[i].overlay(entry)
	}
	for _, component := range merged {
		component.checkComplete(builtInNames, &found)
		findConflicts(component.Rules, &found)
	}
	if err := found.err(); err != nil {
		return nil, err
	}
	return merged, nil
}

// combine joins the entries that share a name.
func combine(entries []Component, found *mistakes) []Component {
	var combined []Component
	index := map[string]int{}
	for _, entry := range entries {
		i, seen := index[entry.Name]
		// Entries that lack a name are mistakes already, and unrelated.
		if !seen || entry.Name == "" {
			i, index[entry.Name] = len(combined), len(combined)
			combined = append(combined, Component{})
		}
		earlier := combined[i]
		if earlier.Identity != nil && entry.Identity != nil && !reflect.DeepEqual(earlier.Identity, entry.Identity) {
			found.addf(entry.Origin, "the entry of the same name at %s has another identity; "+
				"expected one identity for a component", earlier.Origin.fileAndLine())
		}
		combined[i].overlay(entry)
	}
	return combined
}

// overlay appends entry's lists to c's, and takes its other fields where they
// are set. Starting from the zero Component, c shares no list with an entry.
func (c *Component) overlay(entry Component) {
	target := reflect.ValueOf(c).Elem()
	for i := range target.NumField() {
		switch field, value := target.Field(i), reflect.ValueOf(entry).Field(i); {
		case value.Kind() == reflect.Slice:
			field.Set(reflect.AppendSlice(field, value))
		case !value.IsZero():
			field.Set(value)
		}
	}
}

// checkComplete reports what a merged component lacks. A single entry cannot be
// checked for this, since another of the same name may supply it.
func (c Component) checkComplete(builtInNames []string, found *mistakes) {
	needsAccount := c.When == WhenAccountExists ||
		slices.ContainsFunc(c.Rules, func(r Rule) bool { return r.When == WhenAccountExists })
	others := slices.DeleteFunc(slices.Clone(builtInNames), func(name string) bool { return name == c.Name })
	onlyDescribed := Component{
		Name: c.Name, Owner: c.Owner, Expiry: c.Expiry, Impact: c.Impact, Fix: c.Fix, When: c.When, Origin: c.Origin,
	}
	switch {
	case len(c.Rules) > 0 && c.Identity == nil && c.Workload == nil:
		found.addf(c.Origin, "rules without an identity; "+
			"expected an identity, or the name of a built-in component that has one%s", didYouMean(c.Name, others))
	case c.Workload == nil && (c.When.NeedsWorkload() || slices.ContainsFunc(c.Rules, readsWorkload)):
		found.addf(c.Origin, "a condition or a rule reads from a workload, and there is none; expected a workload")
	case needsAccount && (c.Identity == nil || c.Identity.ServiceAccount == ""):
		found.addf(c.Origin, "when: %s has no account to look for; expected identity.serviceAccount", WhenAccountExists)
	case c.Owner != "" && strings.Contains(c.Name, "/"): // The entry gives a watched workload an owner.
	case reflect.DeepEqual(c, onlyDescribed):
		found.addf(c.Origin, "nothing to check; expected rules, certificates or required, "+
			"or the name of a built-in component%s", didYouMean(c.Name, others))
	}
}

func readsWorkload(r Rule) bool {
	return r.NeedsWorkload() || r.SinceImage != "" || r.BeforeImage != ""
}

// findConflicts reports each rule that expects the opposite of an earlier one.
func findConflicts(rules []Rule, found *mistakes) {
	type claim struct {
		request report.Request
		denied  bool
		// Requests are equal only if the same fields are still to be resolved.
		namespaceFrom NamespaceResolver
		nameFrom      NameResolver
	}
	claims := map[claim][]*Rule{}
	for i := range rules {
		rule := &rules[i]
		denied, reported := rule.Expect == ExpectDenied, false
		for _, request := range rule.Requests() {
			own := claim{request, denied, rule.NamespaceFrom, rule.ResourceNameFrom}
			opposed := claims[claim{request, !denied, rule.NamespaceFrom, rule.ResourceNameFrom}]
			if j := slices.IndexFunc(opposed, rule.sharesVersion); j >= 0 && !reported {
				reported = true
				found.addf(rule.Origin, "conflicts with the rule at %s: "+
					"verb%s on resource%s is expected to be both allowed and denied",
					opposed[j].Origin.fileAndLine(), quoteIfWord(request.Verb), quoteIfWord(request.Resource))
			}
			claims[own] = append(claims[own], rule)
		}
	}
}

func (r *Rule) sharesVersion(other *Rule) bool {
	return (r.Before == 0 || other.Since < r.Before) && (other.Before == 0 || r.Since < other.Before)
}
