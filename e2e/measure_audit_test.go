//go:build e2e && measure

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

// TestBenchAuditLog repeats a real control plane's events, with a refusal in place
// of every hundredth, and of each that failed otherwise.
func TestBenchAuditLog(t *testing.T) {
	const events = 500_000
	a := startAudited(t, lab.Options{ControllerManager: true})
	a.StopControllerManager()
	allowed := strings.SplitAfter(readFile(t, a.log), "\n")
	a.insist(t, a.userKubeconfig(t, "system:kube-scheduler"), "kube-scheduler/v1", http.MethodGet, "/api/v1/secrets", nil, http.StatusForbidden)
	lines := strings.SplitAfter(readFile(t, a.log), "\n")
	refused := lines[len(lines)-2]
	var log bytes.Buffer
	for i := range events {
		if line := allowed[i%(len(allowed)-1)]; i%100 == 0 || strings.Contains(line, `"code":40`) {
			log.WriteString(refused)
		} else {
			log.WriteString(line)
		}
	}
	refusals := strings.Count(log.String(), refused)

	path := writeFile(t, "audit.log", "")
	e := a.serve(t, "--interval=5s", "--audit.log="+path)
	cpu := cpuOf(t, e.PID())
	must(t, os.WriteFile(path, log.Bytes(), 0o600))
	e.await(t, float64(refusals), "kubeauth_audit_events_total", "outcome", "forbidden", "followed", "true")
	ours := cpuOf(t, e.PID()) - cpu

	jq := exec.CommandContext(t.Context(), "jq", "-c", "select(.responseStatus.code == 403 or .responseStatus.code == 401)", path)
	selected, err := jq.Output()
	if err != nil || bytes.Count(selected, []byte("\n")) != refusals {
		t.Fatalf("jq selected %d of %d: %v", bytes.Count(selected, []byte("\n")), refusals, err)
	}
	theirs := (jq.ProcessState.UserTime() + jq.ProcessState.SystemTime()).Seconds()
	figure(t, "%d events of %d bytes, %d of them refusals: %.0f a second of CPU, and %.1f times jq's; %s",
		events, log.Len()/events, refusals, events/ours, theirs/ours, memoryOf(t, e.PID()))
}

// TestBenchHealthyAuditLog asserts, and is here only for its ten minutes.
func TestBenchHealthyAuditLog(t *testing.T) {
	a := startAudited(t, lab.Options{ControllerManager: true})
	must(t, a.InstallAddons(t.Context()))
	a.kubectl(t, "patch", "node", lab.NodeName, "--subresource=status", "--type=merge", "-p", `{"status": {"allocatable": {"pods": "110", "cpu": "8", "memory": "8Gi"}}}`)
	scheduler, err := a.StartScheduler(t.Context())
	must(t, err)
	defer scheduler.Kill()
	kubelet := a.copyHost(t).kubeletKubeconfig(t)
	flags := []string{"--interval=15s", "--audit.log=" + a.log}
	exporters := []exporter{a.serve(t, flags...), a.copyHost(t).serve(t, flags...)}

	start, restarted := time.Now(), false
	for i := 0; time.Since(start) < 10*time.Minute; i++ {
		// Half are the platform's, whose refusals are followed. The quota and the deletion refuse the controllers.
		namespace := fmt.Sprint([]string{"team-", "kube-churn-"}[i%2], i)
		a.apply(t, deployment(namespace, "app", "app", "image: example.org/app"))
		if i%2 == 0 {
			a.kubectl(t, "create", "quota", "none", "--hard=pods=1", "--namespace="+namespace)
		}
		a.kubectl(t, "scale", "deployment", "app", "--replicas=3", "--namespace="+namespace)
		time.Sleep(10 * time.Second)
		a.kubectl(t, "delete", "namespace", namespace, "--wait=false")
		a.kubectl(t, "delete", "pods", "--all", "--force", "--wait=false", "--namespace="+namespace)
		a.requireRefused(t, kubelet, "/api/v1/namespaces/"+namespace+"/configmaps/kube-root-ca.crt-gone", "Forbidden")
		if !restarted && time.Since(start) > 4*time.Minute {
			restarted = true
			must(t, a.API.Restart(t.Context(), a.flags...))
		}
		// They exit when they lose their lease, and a kubelet would start them again.
		for _, process := range []*lab.Process{scheduler, a.ControllerManager} {
			select {
			case <-process.Done():
				must(t, process.Restart())
			default:
			}
		}
	}
	for _, e := range exporters {
		scraped := e.awaitSilence(t)
		if traces := scraped.series("kubeauth_problem_last_seen_timestamp_seconds"); len(traces) > 0 {
			t.Errorf("false alarms: %v\n%s", traces, e.Log())
		}
		count := func(outcome string) float64 {
			return scraped.series("kubeauth_audit_events_total", "outcome", outcome).sum()
		}
		figure(t, "in ten minutes: %v forbidden, %v not admitted, %v unauthenticated and %v other events",
			count("forbidden"), count("not_admitted"), count("unauthenticated"), count("other"))
	}
}
