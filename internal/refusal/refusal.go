// Package refusal finds the API server's refusals in text that quotes them,
// such as an event or a log. It is pure.
package refusal

import (
	"regexp"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Refusal is a request that a user was refused.
type Refusal struct {
	User    string
	Request report.Request
}

// In these patterns, a quote also stands for one that wrappers have escaped.
// Verbs, resources and groups take no wildcard, which no real request holds.
const (
	objectPattern   = `(?:"(?P<name>[^"\\]+)" is forbidden: )?`
	userPattern     = `User "(?P<user>[^"\\]+)" cannot (?P<verb>[a-z]+) `
	resourcePattern = `resource "(?P<resource>[a-z0-9][a-zA-Z0-9./-]*)" in API group "(?P<group>[a-z0-9.-]*)" ` +
		`(?:in the namespace "(?P<namespace>[a-z0-9-]+)"|at the cluster scope)`
	pathPattern = `path "(?P<path>/[^"\\*\s]*)"`
)

var pattern = regexp.MustCompile(strings.NewReplacer(`[^"`, `[^"`, `"`, `\\*"`).Replace(
	objectPattern + userPattern + `(?:` + resourcePattern + `|` + pathPattern + `)`))

// Find returns the refusals in text, in order. One that is cut short is left
// out, since it would read as a wider request.
func Find(text string) []Refusal {
	var refusals []Refusal
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		field := func(name string) string { return match[pattern.SubexpIndex(name)] }
		request := report.Request{Verb: field("verb"), Resource: field("path")}
		if request.Resource == "" {
			request.APIGroup, request.Resource = field("group"), field("resource")
			request.Namespace, request.Name = field("namespace"), field("name")
		}
		refusals = append(refusals, Refusal{User: field("user"), Request: request})
	}
	return refusals
}

// Subject returns the user with the groups that follow from its name, since a
// refusal gives none. Those that a login adds are left to Subject.LoggedIn.
func (r Refusal) Subject() rbac.Subject {
	who := rbac.Subject{User: r.User}
	// RKE1 names no node in its nodes' certificates.
	if who.NodeName() != "" || r.User+":" == rbac.NodeUserPrefix {
		who.Groups = []string{rbac.NodesGroup}
	}
	return who
}
