//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
)

// withFewReviews is a line of configuration that makes a round cheaper, and leaves every check running.
const withFewReviews = "disable: [kube-controller-manager, kube-scheduler]\n"

// builtInExcept lists the components of Kubernetes itself, with commas. Without them a round costs a fifth.
func builtInExcept(t *testing.T, kept ...string) string {
	t.Helper()
	components, err := profile.Components()
	must(t, err)
	names := []string{"node-join", "oidc", "secrets"}
	for _, component := range components {
		if component.Workload == nil {
			names = append(names, component.Name)
		}
	}
	return strings.Join(slices.DeleteFunc(names, func(name string) bool { return slices.Contains(kept, name) }), ",")
}

// withoutBuiltIn is a line of configuration that disables the components of Kubernetes itself, except kept.
func withoutBuiltIn(t *testing.T, kept ...string) string {
	t.Helper()
	return "disable: [" + builtInExcept(t, kept...) + "]\n"
}
