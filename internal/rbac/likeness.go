package rbac

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const systemPrefix = "system:"

// words splits a name, and drops the words that any name might have.
func words(name string) []string {
	parts := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return slices.DeleteFunc(parts, func(word string) bool {
		switch word {
		case "system", "kube", "kubeadm", "kubernetes", "k8s", "io", "openshift", "eks", "gke", "aks", "rke", "rke2", "k3s",
			"cluster", "role", "binding", "clusterrole", "rolebinding", "clusterrolebinding", "rbac", "sa",
			"controller", "node", "nodes", "default", "reader", "viewer":
			return true
		}
		return false
	})
}

// stem is equal for two names exactly if they are synonymous or identical.
func stem(name string) string { return cmp.Or(strings.Join(words(name), " "), "="+name) }

// likeness is how plainly two names belong together.
type likeness int

const (
	unlike likeness = iota
	// related names start with the same word, or one has all the other's words.
	related
	// synonymous names differ only in words that any name might have.
	synonymous
	identical
)

func likenessOf(a, b string) likeness {
	short, long := words(a), words(b)
	if len(short) > len(long) {
		short, long = long, short
	}
	switch {
	case a == b:
		return identical
	case len(short) == 0:
		return unlike
	case slices.Equal(short, long):
		return synonymous
	case short[0] == long[0], !slices.ContainsFunc(short, func(word string) bool { return !slices.Contains(long, word) }):
		return related
	default:
		return unlike
	}
}

func likenessToAny(name string, others []string) likeness {
	best := unlike
	for _, other := range others {
		best = max(best, likenessOf(name, other))
	}
	return best
}

// Successor returns the role that a broken binding should likely name: one of a
// like name that would grant all of requests. It returns nil if there is none.
func (p *Policy) Successor(broken *Binding, requests []report.Request) *Role {
	var candidates []*Role
	if !slices.ContainsFunc(requests, func(r report.Request) bool { return !broken.reaches(r) }) {
		candidates = p.roleIndex().all.usableIn(broken.Namespace)
	}
	// The binding may be in the wrong namespace. With no request to go by, only
	// kube-system is searched, since a Role elsewhere may be another tenant's.
	elsewhere := Ref{Namespace: "kube-system", Name: broken.Role.Name}
	if len(requests) > 0 {
		elsewhere.Namespace = requests[0].Namespace
	}
	if role := p.roles[elsewhere]; role != nil && role.Namespace != "" && role.Namespace != broken.Namespace {
		candidates = append(candidates, role)
	}
	return closest(candidates, []string{broken.Role.Name, broken.Name}, requests, func(role *Role, like likeness) bool {
		return like >= synonymous || (like == related && len(requests) > 0 && !strings.HasPrefix(role.Name, systemPrefix))
	})
}

// Offer returns an existing role that would grant requests to a component, or nil.
func (p *Policy) Offer(component string, who Subject, requests []report.Request) *Role {
	if len(requests) == 0 {
		return nil
	}
	return closest(p.roleIndex().all.usableIn(requests[0].Namespace), namesOf(component, who), requests, func(role *Role, like likeness) bool {
		return like >= synonymous || !strings.HasPrefix(role.Name, systemPrefix) || role.isSinglePurpose()
	})
}

// closest picks among the roles that fit and grant all requests. It prefers the
// one whose name is most like one of names, and then the narrowest.
func closest(roles []*Role, names []string, requests []report.Request, fits func(*Role, likeness) bool) *Role {
	var best *Role
	var bestLike likeness
	for _, role := range roles {
		if slices.ContainsFunc(requests, func(r report.Request) bool { return !role.reaches(r) || !role.allows(r) }) || role.isPowerful() {
			continue
		}
		like := likenessToAny(role.Name, names)
		if !fits(role, like) {
			continue
		}
		if best == nil || cmp.Or(cmp.Compare(bestLike, like), cmp.Compare(role.breadth(), best.breadth()), role.compare(best.Ref)) < 0 {
			best, bestLike = role, like
		}
	}
	return best
}

// isSinglePurpose reports whether Kubernetes ships r for anyone who needs it.
func (r *Role) isSinglePurpose() bool {
	return r.Namespace == "" && (r.Name == "system:auth-delegator" || strings.HasPrefix(r.Name, "system:certificates.k8s.io:certificatesigningrequests:")) ||
		r.Ref == Ref{"kube-system", "extension-apiserver-authentication-reader"}
}

// isPowerful reports whether r is too much to suggest for any one request.
func (r *Role) isPowerful() bool {
	if r.Namespace == "" && slices.Contains([]string{"cluster-admin", "admin", "edit", "view"}, r.Name) {
		return true
	}
	return slices.ContainsFunc(r.Rules, func(rule rbacv1.PolicyRule) bool {
		return slices.Contains(rule.Resources, "*") || slices.Contains(rule.NonResourceURLs, "*") ||
			slices.ContainsFunc(rule.Verbs, func(verb string) bool { return verb == "escalate" || verb == "bind" || verb == "impersonate" }) ||
			(slices.Contains(rule.Verbs, "*") && covers(rule.APIGroups, rbacv1.GroupName))
	})
}

// breadth counts the pairs of verb and resource that r allows.
func (r *Role) breadth() int {
	const standardVerbs = 8
	total := 0
	for _, rule := range r.Rules {
		verbs := len(rule.Verbs)
		if slices.Contains(rule.Verbs, "*") {
			verbs = standardVerbs
		}
		total += verbs * (len(rule.Resources) + len(rule.NonResourceURLs))
	}
	return total
}
