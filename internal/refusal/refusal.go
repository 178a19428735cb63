// Package refusal finds refused requests, 401s and certificate errors in logs, events and audit logs.
// It counts them in bounded memory, and confirms the refusals with access reviews.
// It is in the facts layer, and may import only that and the client, model and base layers.
package refusal

import (
	"regexp"
	"slices"
	"strings"
	"sync"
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

// lazyRegexp compiles expr on first use, so that a node agent, which reads no
// logs, spends no memory on it.
func lazyRegexp(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

var (
	verbPattern      = lazyRegexp(`^[a-z]+$`)
	resourcePattern  = lazyRegexp(`^[a-z0-9][a-zA-Z0-9.-]*(/[a-zA-Z0-9][a-zA-Z0-9./_:-]*)?$`)
	pathPattern      = lazyRegexp(`^/[^*\s]*$`)
	groupPattern     = lazyRegexp(`^[a-z0-9.-]*$`)
	namespacePattern = lazyRegexp(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)?$`)
)

// isValid reports whether an ordinary client could have made the request. Anyone can
// get a request for "*" refused, and a fix that granted it would grant everything.
func (r Refusal) isValid() bool {
	q := r.Request
	if r.User == "" || !isPlain(r.User, q.Verb, q.APIGroup, q.Resource, q.Name, q.FieldSelector) ||
		!verbPattern().MatchString(q.Verb) {
		return false
	}
	if q.IsNonResource() {
		return pathPattern().MatchString(q.Resource) && q == report.Request{Verb: q.Verb, Resource: q.Resource}
	}
	return resourcePattern().MatchString(q.Resource) && groupPattern().MatchString(q.APIGroup) &&
		namespacePattern().MatchString(q.Namespace)
}

// isPlain reports whether all fields are short, printable and free of the node placeholder.
func isPlain(fields ...string) bool {
	return !slices.ContainsFunc(fields, func(field string) bool {
		return len(field) > maxField || strings.Contains(field, report.NodeName) ||
			strings.ContainsFunc(field, func(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError })
	})
}

// Subject returns the user with the groups that follow from its name, since a
// refusal lists none. Subject.LoggedIn adds the groups that come with authentication.
func (r Refusal) Subject() rbac.Subject {
	who := rbac.Subject{User: r.User}
	switch {
	// On RKE1, a node's user is "system:node", without the node's name.
	case who.NodeName() != "" || r.User+":" == rbac.NodeUserPrefix:
		who.Groups = []string{rbac.NodesGroup}
	case strings.HasPrefix(r.User, rbac.BootstrapUserPrefix):
		who.Groups = []string{"system:bootstrappers"}
	}
	return who
}

// OnAnyNode replaces the name in a node's user with report.NodeName, so that all nodes count as one subject.
func OnAnyNode(who rbac.Subject) rbac.Subject {
	if who.NodeName() != "" {
		who.User = rbac.NodeUserPrefix + report.NodeName
	}
	return who
}

// SubjectIn is Subject with the groups of the components that log in as that user.
func (r Refusal) SubjectIn(p *plan.Plan) rbac.Subject {
	who := r.Subject()
	for _, component := range r.ComponentsIn(p) {
		who.Groups = append(who.Groups, component.Identity.Groups...)
	}
	slices.Sort(who.Groups)
	who.Groups = slices.Compact(who.Groups)
	return who
}

// ComponentsIn returns the components that log in as the refused user.
func (r Refusal) ComponentsIn(p *plan.Plan) []plan.Component {
	var components []plan.Component
	node := r.Subject().NodeName()
	for _, component := range p.Components {
		if id := component.Identity; id != nil && (rbac.Subject{User: id.User}).OnNode(node).User == r.User {
			components = append(components, component)
		}
	}
	return components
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
			watched.FieldSelector = refused.FieldSelector
			if watched == refused && !permission.Forbidden {
				needs = append(needs, Need{component.Name, permission})
			}
		}
	}
	return needs
}

// WithGroups returns the user with the groups from a log, without those that authentication adds.
func (r Refusal) WithGroups(groups []string) rbac.Subject {
	implicit := rbac.Subject{User: r.User}.LoggedIn().Groups
	return rbac.Subject{User: r.User, Groups: slices.DeleteFunc(slices.Clone(groups), func(group string) bool {
		return slices.Contains(implicit, group)
	})}
}
