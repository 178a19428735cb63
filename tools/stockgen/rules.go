//go:build e2e

package main

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// request is one element of a rule's cross-product. No name means every name.
type request struct{ verb, group, resource, name, url string }

func expand(rules ...rbacv1.PolicyRule) []request {
	var requests []request
	for _, rule := range rules {
		names := rule.ResourceNames
		if len(names) == 0 {
			names = []string{""}
		}
		for _, verb := range rule.Verbs {
			for _, url := range rule.NonResourceURLs {
				requests = append(requests, request{verb: verb, url: url})
			}
			for _, group := range rule.APIGroups {
				for _, resource := range rule.Resources {
					for _, name := range names {
						requests = append(requests, request{verb: verb, group: group, resource: resource, name: name})
					}
				}
			}
		}
	}
	return requests
}

// within reports whether a grant of wide allows r.
func (r request) within(wide request) bool {
	fits := func(narrow, wide string) bool { return wide == "*" || wide == narrow }
	if !fits(r.verb, wide.verb) || (r.url == "") != (wide.url == "") {
		return false
	}
	if r.url != "" {
		prefix, open := strings.CutSuffix(wide.url, "*")
		return r.url == wide.url || open && strings.HasPrefix(r.url, prefix)
	}
	_, subresource, _ := strings.Cut(r.resource, "/")
	return fits(r.group, wide.group) && (wide.name == "" || wide.name == r.name) &&
		(fits(r.resource, wide.resource) || wide.resource == "*/"+subresource)
}

// subtract returns the requests that rules allow and kept do not, as rules.
func subtract(rules, kept []rbacv1.PolicyRule) ([]rbacv1.PolicyRule, error) {
	stays := expand(kept...)
	var lost []rbacv1.PolicyRule
	for _, rule := range rules {
		all := expand(rule)
		gone := slices.DeleteFunc(slices.Clone(all), func(r request) bool { return slices.ContainsFunc(stays, r.within) })
		for _, wide := range gone {
			if slices.ContainsFunc(stays, func(r request) bool { return r.within(wide) }) {
				return nil, fmt.Errorf("a gate takes away only a part of %+v", wide)
			}
		}
		if len(gone) == len(all) {
			lost = append(lost, rule)
		} else {
			lost = append(lost, asRules(gone)...)
		}
	}
	return lost, nil
}

// asRules merges only verbs, which cannot widen the cross-product.
func asRules(requests []request) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	index := map[request]int{}
	for _, r := range requests {
		target := r
		target.verb = ""
		if _, ok := index[target]; !ok {
			rule := rbacv1.PolicyRule{APIGroups: []string{r.group}, Resources: []string{r.resource}}
			if r.url != "" {
				rule = rbacv1.PolicyRule{NonResourceURLs: []string{r.url}}
			} else if r.name != "" {
				rule.ResourceNames = []string{r.name}
			}
			index[target] = len(rules)
			rules = append(rules, rule)
		}
		rule := &rules[index[target]]
		rule.Verbs = append(rule.Verbs, r.verb)
	}
	return rules
}
