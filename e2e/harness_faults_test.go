//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// powerfulAccount returns the kubeconfig of a new service account that may do anything.
func (c cluster) powerfulAccount(t *testing.T, name string) string {
	t.Helper()
	c.kubectl(t, "create", "serviceaccount", name, "--namespace=default")
	c.kubectl(t, "create", "clusterrolebinding", name, "--clusterrole=cluster-admin", "--serviceaccount=default:"+name)
	kubeconfig := c.accountKubeconfig(t, "default", name)
	c.requireServed(t, kubeconfig, "/api/v1/nodes")
	return kubeconfig
}

// awaitNoAnswers waits until an outage is a problem, and no earlier success stands.
func (e exporter) awaitNoAnswers(t *testing.T) {
	t.Helper()
	eventually(t, "no answer stands", func() error {
		scraped := e.scrape(t)
		answers := slices.Concat(scraped.series("kubeauth_permission_allowed"),
			scraped.series("kubeauth_forbidden_permission_allowed"), scraped.series("kubeauth_credential_accepted"))
		if problems := scraped.series("kubeauth_problem"); len(answers) > 0 || len(problems) == 0 {
			return fmt.Errorf("%d answers, and problems %v", len(answers), problems)
		}
		return nil
	})
}

// awaitRuns waits until a check has run that many more times.
func (e exporter) awaitRuns(t *testing.T, check string, runs int) {
	t.Helper()
	seen := map[float64]bool{}
	eventually(t, fmt.Sprintf("%s has run %d times", check, runs), func() error {
		for _, sample := range e.scrape(t).series("kubeauth_check_last_run_timestamp_seconds", "check", check) {
			seen[float64(sample.Value)] = true
		}
		if len(seen) <= runs {
			return fmt.Errorf("it has run %d times", len(seen)-1)
		}
		return nil
	})
}

// awaitRecovery waits until all is well, and fails if anything was ever called
// a fault: a false alarm, however brief, leaves a trace.
func awaitRecovery(t *testing.T, interval time.Duration, exporters ...exporter) {
	t.Helper()
	start := time.Now()
	for _, e := range exporters {
		e.await(t, 1, "kubeauth_permission_allowed")
		if traces := e.awaitSilence(t).series("kubeauth_problem_last_seen_timestamp_seconds"); len(traces) > 0 {
			t.Errorf("false alarms: %v", traces)
		}
	}
	t.Logf("recovered after %.1f intervals", time.Since(start).Seconds()/interval.Seconds())
}
