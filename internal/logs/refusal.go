// Package logs finds the API server's refusals in text that quotes them, such as
// an event or a log, and counts them in bounded memory.
package logs

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxField is twice the longest name of an object.
const maxField = 512

// Refusal is a request that a user was refused. Its text is short and
// printable, and holds nothing that RBAC would read as a wildcard.
type Refusal struct {
	User    string
	Request report.Request
}

var (
	verbPattern      = regexp.MustCompile(`^[a-z]+$`)
	resourcePattern  = regexp.MustCompile(`^[a-z0-9][a-zA-Z0-9.-]*(/[a-zA-Z0-9][a-zA-Z0-9./_:-]*)?$`)
	pathPattern      = regexp.MustCompile(`^/[^*\s]*$`)
	groupPattern     = regexp.MustCompile(`^[a-z0-9.-]*$`)
	namespacePattern = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)?$`)
)

// isSound is false for what no honest client asks. Anyone can have a request
// for "*" refused, and a grant of that would be a grant of everything.
func (r Refusal) isSound() bool {
	q := r.Request
	if r.User == "" || !isPlain(r.User, q.Verb, q.APIGroup, q.Resource, q.Name, q.FieldSelector) || !verbPattern.MatchString(q.Verb) {
		return false
	}
	if q.IsNonResource() {
		return pathPattern.MatchString(q.Resource) && q == report.Request{Verb: q.Verb, Resource: q.Resource}
	}
	return resourcePattern.MatchString(q.Resource) && groupPattern.MatchString(q.APIGroup) && namespacePattern.MatchString(q.Namespace)
}

func isPlain(fields ...string) bool {
	return !slices.ContainsFunc(fields, func(field string) bool {
		return len(field) > maxField || strings.Contains(field, report.NodeName) ||
			strings.ContainsFunc(field, func(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError })
	})
}

// Subject returns the user with the groups that follow from its name, since a
// refusal gives none. Those that a login adds are left to Subject.LoggedIn.
func (r Refusal) Subject() rbac.Subject {
	who := rbac.Subject{User: r.User}
	switch {
	// RKE1 names no node in its nodes' certificates.
	case who.NodeName() != "" || r.User+":" == rbac.NodeUserPrefix:
		who.Groups = []string{rbac.NodesGroup}
	case strings.HasPrefix(r.User, rbac.BootstrapUserPrefix):
		who.Groups = []string{"system:bootstrappers"}
	}
	return who
}

// SubjectIn adds to Subject the groups of the components that go by that name.
func (r Refusal) SubjectIn(p *plan.Plan) rbac.Subject {
	who := r.Subject()
	for _, component := range r.ComponentsIn(p) {
		who.Groups = append(who.Groups, component.Identity.Groups...)
	}
	slices.Sort(who.Groups)
	who.Groups = slices.Compact(who.Groups)
	return who
}

// ComponentsIn returns the components that go by the refused name.
func (r Refusal) ComponentsIn(p *plan.Plan) []plan.Component {
	return slices.DeleteFunc(slices.Clone(p.Components), func(component plan.Component) bool {
		return component.Identity == nil || (rbac.Subject{User: component.Identity.User}).OnNode(r.Subject().NodeName()).User != r.User
	})
}

// Need is a permission that a component must have.
type Need struct {
	Component string
	plan.Permission
}

// NeedsIn returns the watched permissions that cover r.
func (r Refusal) NeedsIn(p *plan.Plan) []Need {
	var needs []Need
	for _, component := range r.ComponentsIn(p) {
		for _, permission := range component.Permissions {
			watched, refused := permission.Request.ForNode(r.Subject().NodeName()), r.Request
			if watched.Name == "" {
				refused.Name = ""
			}
			if watched.Namespace == "" {
				refused.Namespace = ""
			}
			if watched.FieldSelector = refused.FieldSelector; watched == refused && !permission.Forbidden {
				needs = append(needs, Need{component.Name, permission})
			}
		}
	}
	return needs
}
