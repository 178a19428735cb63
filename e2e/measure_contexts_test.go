//go:build e2e && measure

package e2e

import (
	"context"
	"fmt"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

func TestBenchContexts(t *testing.T) {
	c := startCluster(t, lab.Options{})
	client := c.client(t)
	createEach(t, 1, 500, func(ctx context.Context, i int) error { return createTenant(ctx, client, i) })
	for _, n := range []int{1, 4, 40} {
		all := newContexts()
		for i := range n {
			// Each has a certificate, and so a connection, of its own.
			all.add(t, fmt.Sprint("cluster-", i), c.userKubeconfig(t, fmt.Sprint("admin-", i), "system:masters"))
		}
		check, began := exec.CommandContext(t.Context(), binary, "check", "--all-contexts", all.write(t)), time.Now()
		if output, err := check.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		peak := check.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
		figure(t, "check of %d contexts: %s, and %d MiB at peak", n, time.Since(began).Round(100*time.Millisecond), peak>>10)
	}
}
