//go:build e2e

package main

import (
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func expand(rules ...rbacv1.PolicyRule) []report.Request {
	var requests []report.Request
	for _, rule := range rules {
		requests = slices.AppendSeq(requests, rbac.Requests(rule, ""))
	}
	return requests
}

// subtract returns the requests that rules allow and kept do not, as rules.
func subtract(rules, kept []rbacv1.PolicyRule) ([]rbacv1.PolicyRule, error) {
	stays := expand(kept...)
	isKept := func(r report.Request) bool {
		return slices.ContainsFunc(stays, func(wide report.Request) bool { return rbac.Covers(wide, r) })
	}
	var lost []rbacv1.PolicyRule
	for _, rule := range rules {
		all := expand(rule)
		gone := slices.DeleteFunc(slices.Clone(all), isKept)
		for _, wide := range gone {
			if slices.ContainsFunc(stays, func(r report.Request) bool { return rbac.Covers(wide, r) }) {
				return nil, fmt.Errorf("a gate takes away only a part of %s", wide)
			}
		}
		if len(gone) == len(all) {
			lost = append(lost, rule)
		} else {
			lost = append(lost, rbac.RulesFor(gone)...)
		}
	}
	return lost, nil
}
