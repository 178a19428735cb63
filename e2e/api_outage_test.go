//go:build e2e

package e2e

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// restartUnder kills the API server and starts it again, under the given exporter and agent, and two more.
func (c cluster) restartUnder(t *testing.T, interval time.Duration, usual, agent exporter) {
	c.grantWatched(t)
	watching := c.serve(t, "--interval=1h", "--config.file", writeFile(t, "config.yaml", withoutBuiltIn(t)+watchedConfig))
	watching.awaitSilence(t)
	c.bindWatched(t, watching, "joe", 0)

	config := `
workloads: {exclude: [default]}
components:
  - name: local
    certificates: [{file: ` + c.HostPath("/etc/kubernetes/pki/ca.crt") + `}]
`
	// The short interval sends reviews into the moments before the server is ready.
	e := c.serve(t, "--interval=300ms", "--kube.qps=0",
		"--config.file", writeFile(t, "config.yaml", withoutBuiltIn(t, "anonymous", "kubelet", "kube-scheduler")+config))
	permissions := len(e.awaitSilence(t).series("kubeauth_permission_allowed"))

	c.API.Kill()
	e.awaitUnreachable(t)
	must(t, e.Signal(syscall.SIGSTOP)) // Its rounds are costly, and matter again only as the server starts.
	usual.awaitUnreachable(t)
	usual.awaitNoAnswers(t)
	agent.awaitNoAnswers(t)

	// A process that starts during the outage still reads the disk.
	down := c.check(t, "--config.file", writeFile(t, "config.yaml", config))
	down.requireExit(t, 3)
	down.requireProblems(t, want{component: "exporter", status: report.Unknown, reason: report.ReasonUnreachable})
	down.require(t, want{component: "local", status: report.OK})
	c.copyHost(t).check(t).requireProblems(t, want{component: "exporter", status: report.Unknown, reason: report.ReasonUnreachable})

	must(t, e.Signal(syscall.SIGCONT))
	must(t, c.API.Restart(t.Context()))
	eventually(t, "every permission is back", func() error {
		if got := len(e.scrape(t).series("kubeauth_permission_allowed").valued(1)); got != permissions {
			return fmt.Errorf("%d of %d", got, permissions)
		}
		return nil
	})
	// A false denial, however brief, would have left a trace.
	if traces := e.awaitSilence(t).series("kubeauth_problem_last_seen_timestamp_seconds"); len(traces) > 0 {
		t.Errorf("false alarms: %v", traces)
	}
	e.Kill()
	awaitRecovery(t, interval, usual, agent)

	// Only a watch that has outlived the restart can bring this change.
	c.bindWatched(t, watching, "jane", 1)
	watching.awaitSilence(t)
}

func (e exporter) awaitUnreachable(t *testing.T) {
	t.Helper()
	eventually(t, "the exporter's blindness is the only problem, and no permission has a value", func() error {
		scraped := e.scrape(t)
		problems := scraped.series("kubeauth_problem")
		known := append(scraped.series("kubeauth_permission_allowed"), scraped.series("kubeauth_forbidden_permission_allowed")...)
		if len(known) > 0 || len(problems) != 1 || len(problems.series("kubeauth_problem", "component", "exporter", "reason", "unreachable")) != 1 {
			return fmt.Errorf("%d permissions, and problems %v", len(known), problems)
		}
		return nil
	})
	e.get(t, "/-/healthy")
}
