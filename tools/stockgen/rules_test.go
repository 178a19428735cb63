//go:build e2e

package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
)

func TestSubtract(t *testing.T) {
	rule := func(verbs, resources string, names ...string) []rbacv1.PolicyRule {
		return []rbacv1.PolicyRule{{Verbs: strings.Fields(verbs), APIGroups: []string{""}, Resources: strings.Fields(resources), ResourceNames: names}}
	}
	for name, c := range map[string]struct {
		rules, kept, want []rbacv1.PolicyRule
		inexact           bool
	}{
		"whole rule":         {rules: rule("get", "pods nodes"), want: rule("get", "pods nodes")},
		"part of a rule":     {rules: rule("get list watch", "pods", "a"), kept: rule("get", "pods"), want: rule("list watch", "pods", "a")},
		"under a wildcard":   {rules: rule("list", "pods"), kept: rule("list", "*")},
		"part of a wildcard": {rules: rule("list", "*"), kept: rule("list", "pods"), inexact: true},
		"all names but one":  {rules: rule("get", "pods"), kept: rule("get", "pods", "a"), inexact: true},
	} {
		got, err := subtract(c.rules, c.kept)
		if diff := cmp.Diff(c.want, got); diff != "" || (err != nil) != c.inexact {
			t.Errorf("%s: error %v, rules (-want +got):\n%s", name, err, diff)
		}
	}
}
