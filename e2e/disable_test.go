//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// disabling returns the flag of a configuration that disables components. Their reviews are half of a check's cost.
func disabling(t *testing.T, components ...string) string {
	t.Helper()
	return "--config.file=" + writeFile(t, "disable.yaml", "disable: ["+strings.Join(components, ", ")+"]")
}

// withoutLeaders disables the two components that have the most permissions.
func withoutLeaders(t *testing.T) string {
	t.Helper()
	return disabling(t, "kube-scheduler", "kube-controller-manager")
}

// withoutStock disables every component of a stock cluster but the API server.
func withoutStock(t *testing.T) string {
	t.Helper()
	return disabling(t, "kube-scheduler", "kube-controller-manager", "kubelet", "anonymous", "node-join")
}

// checkWithoutStock is check for a scenario that is about none of those components.
func (c cluster) checkWithoutStock(t *testing.T, args ...string) outcome {
	t.Helper()
	return c.check(t, append(args, withoutStock(t))...)
}

// awaitSilentCheck repeats check until it is silent, for a repair that takes a moment.
func awaitSilentCheck(t *testing.T, check func() outcome) (got outcome) {
	t.Helper()
	eventually(t, "check is silent", func() error {
		if got = check(); got.exitCode != 0 {
			return fmt.Errorf("got %s", got)
		}
		return nil
	})
	got.requireSilent(t)
	return got
}
