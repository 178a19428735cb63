package plan

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// Watch says whose workloads are the platform's. Each pattern is a namespace or
// namespace/name, in which * matches any text.
type Watch struct {
	Include, Exclude []string
	// Declared are the identities that the configuration names.
	Declared []rbac.Subject
	// WarnFor is how long a healthy, unchanged workload's loss is a problem.
	WarnFor time.Duration
}

// Trusts reports whether the objects in a namespace are taken to be an
// administrator's, and not a tenant's.
func (w Watch) Trusts(namespace string) bool {
	return matchesAny(w.Include, namespace) && !matchesAny(w.Exclude, namespace)
}

// Declares reports whether the configuration names who, as a binding would.
func (w Watch) Declares(who rbac.Subject) bool {
	return slices.ContainsFunc(w.Declared, func(declared rbac.Subject) bool {
		if who.User != "" {
			return who.User == declared.User
		}
		return slices.Contains(declared.Groups, who.Groups[0])
	})
}

// Includes reports whether Include names a workload or its namespace.
func (w Watch) Includes(namespace, name string) bool { return names(w.Include, namespace, name) }

// Excludes reports whether Exclude names a workload or its namespace. That
// outranks any reason to watch it.
func (w Watch) Excludes(namespace, name string) bool { return names(w.Exclude, namespace, name) }

func names(patterns []string, namespace, name string) bool {
	return matchesAny(patterns, namespace) || matchesAny(patterns, namespace+"/"+name)
}

func matchesAny(patterns []string, text string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		// Each workload is tested against each pattern, so rule out most by the prefix first.
		if start, _, _ := strings.Cut(pattern, "*"); !strings.HasPrefix(text, start) {
			return false
		}
		matched, _ := path.Match(pattern, text) // The configuration was validated.
		return matched
	})
}
