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

// words splits a name into words, and drops the generic ones, such as "system" and "role".
func words(name string) []string {
	isSeparator := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	parts := strings.FieldsFunc(strings.ToLower(name), isSeparator)
	return slices.DeleteFunc(parts, func(word string) bool {
		switch word {
		case "system", "kube", "kubeadm", "kubernetes", "k8s", "io", "openshift", "eks", "gke", "aks", "rke", "rke2", "k3s",
			"cluster", "role", "binding", "clusterrole", "rolebinding", "clusterrolebinding", "rbac",
			"sa", "service", "account", "serviceaccount", "controller", "node", "nodes", "default":
			return true
		}
		return false
	})
}

// startsWith reports whether name has the words of start, and then more.
func startsWith(name, start string) bool {
	long, short := words(name), words(start)
	return len(short) > 0 && len(long) > len(short) && slices.Equal(long[:len(short)], short)
}

// similarity is how closely two names match.
type similarity int

const (
	unrelated similarity = iota
	// related names start with the same word, or one has all the other's words.
	related
	// synonymous names differ only in generic words.
	synonymous
	identical
)

func similarityOf(a, b string) similarity {
	short, long := words(a), words(b)
	if len(short) > len(long) {
		short, long = long, short
	}
	switch {
	case a == b:
		return identical
	case len(short) == 0:
		return unrelated
	case slices.Equal(short, long):
		return synonymous
	case short[0] == long[0], report.Every(short, func(word string) bool { return slices.Contains(long, word) }):
		return related
	default:
		return unrelated
	}
}

func similarityToAny(name string, others []string) similarity {
	best := unrelated
	for _, other := range others {
		best = max(best, similarityOf(name, other))
	}
	return best
}

// Successor returns the role that a broken binding should likely name: one with a
// similar name that would grant all of requests. It returns nil if there is none.
func (p *Policy) Successor(broken *Binding, requests []report.Request) *Role {
	var candidates []*Role
	if report.Every(requests, broken.reaches) {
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
	names := []string{broken.Role.Name, broken.Name}
	return closest(candidates, names, requests, func(role *Role, match similarity) bool {
		// A role that lets its holder escalate needs better evidence: a matching name, and no other holder.
		if role.escalates() {
			return match >= synonymous && p.isUnused(role)
		}
		return match >= synonymous || (match == related && len(requests) > 0 && !strings.HasPrefix(role.Name, systemPrefix))
	})
}

// closest picks among the roles that fit and grant all requests. It prefers the
// one whose name is most like one of names, and then the narrowest.
func closest(roles []*Role, names []string, requests []report.Request, fits func(*Role, similarity) bool) *Role {
	var best *Role
	var bestMatch similarity
	for _, role := range roles {
		if !report.Every(requests, role.reaches) || !report.Every(requests, role.allows) || role.isPowerful() {
			continue
		}
		match := similarityToAny(role.Name, names)
		if !fits(role, match) {
			continue
		}
		if best == nil || cmp.Or(int(bestMatch-match), role.breadth()-best.breadth(), role.Compare(best.Ref)) < 0 {
			best, bestMatch = role, match
		}
	}
	return best
}

// IsSinglePurpose reports whether Kubernetes ships r for anyone who needs it.
func (r *Role) IsSinglePurpose() bool {
	if r.Namespace != "" {
		return r.Ref == Ref{"kube-system", "extension-apiserver-authentication-reader"}
	}
	return r.Name == "system:auth-delegator" ||
		strings.HasPrefix(r.Name, "system:certificates.k8s.io:certificatesigningrequests:")
}

// IsUserFacing reports whether r is one of the general roles that Kubernetes ships for people.
func (r *Role) IsUserFacing() bool {
	return r.Namespace == "" && slices.Contains([]string{"cluster-admin", "admin", "edit", "view"}, r.Name)
}

// isPowerful reports whether r grants too much to be suggested as the fix for a single request.
func (r *Role) isPowerful() bool {
	isPrivileged := func(verb string) bool { return verb == "escalate" || verb == "bind" || verb == "impersonate" }
	return r.IsUserFacing() || slices.ContainsFunc(r.Rules, func(rule rbacv1.PolicyRule) bool {
		return slices.Contains(rule.Resources, "*") || slices.Contains(rule.NonResourceURLs, "*") ||
			slices.ContainsFunc(rule.Verbs, isPrivileged) ||
			(slices.Contains(rule.Verbs, "*") && covers(rule.APIGroups, rbacv1.GroupName))
	})
}

// AllowsAll reports whether r allows every request for a resource, as cluster-admin does.
func (r *Role) AllowsAll() bool {
	return r.allows(report.Request{Verb: "*", APIGroup: "*", Resource: "*"})
}

// isUnused reports whether role has no binding. A tenant's RoleBinding to a ClusterRole does not count,
// since tenants may bind any ClusterRole in their namespaces.
func (p *Policy) isUnused(role *Role) bool {
	return !slices.ContainsFunc(p.byRole[role.Ref], func(b *Binding) bool {
		return b.Namespace == role.Namespace || p.Expectations.IsPlatform(b.Namespace)
	})
}

func (r *Role) escalates() bool { return slices.ContainsFunc(r.Rules, Escalates) }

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
