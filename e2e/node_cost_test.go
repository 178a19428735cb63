//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// auditing returns the flags that have the API server write each request to log.
func auditing(t *testing.T) (log string, flags []string) {
	t.Helper()
	log = filepath.Join(t.TempDir(), "audit.log")
	policy := writeFile(t, "policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\nrules: [{level: Metadata}]\n")
	return log, []string{"--audit-policy-file=" + policy, "--audit-log-path=" + log}
}

// auditedRequests returns when the API server received each of the exporter's requests.
func auditedRequests(t *testing.T, log string, from, to time.Time) []time.Time {
	t.Helper()
	content, err := os.ReadFile(log)
	must(t, err)
	var times []time.Time
	for line := range strings.Lines(string(content)) {
		if !strings.HasSuffix(line, "\n") {
			break // It is still being written.
		}
		var event struct {
			UserAgent                string
			RequestReceivedTimestamp time.Time
		}
		must(t, json.Unmarshal([]byte(line), &event))
		if at := event.RequestReceivedTimestamp; strings.HasPrefix(event.UserAgent, "kube-auth-exporter/") && at.After(from) && at.Before(to) {
			times = append(times, at)
		}
	}
	slices.SortFunc(times, time.Time.Compare)
	return times
}

func (c cluster) workerCost(t *testing.T, log string) {
	const interval, runs = 500 * time.Millisecond, 16
	h := c.copyHost(t).asWorker(t)
	config := "components:\n"
	for _, name := range []string{"proxy", "network"} {
		content, err := os.ReadFile(c.userKubeconfig(t, name, "agents"))
		must(t, err)
		h.write(t, "/"+name+".conf", content)
		config += fmt.Sprintf(`  - {name: %s, identity: {kubeconfig: /%[1]s.conf}, rules: [{apiGroups: [""], resources: [services, endpoints, nodes], verbs: [list, watch]}]}`+"\n", name)
	}
	bind := func() {
		c.kubectl(t, "create", "clusterrolebinding", "agents", "--clusterrole=system:node-proxier", "--group=agents")
	}
	bind()
	c.requireServed(t, h.path("/proxy.conf"), "/api/v1/services")
	agent := h.serve(t, "--config.file", writeFile(t, "config.yaml", config), "--interval="+interval.String())
	if got := agent.awaitSilence(t).series("kubeauth_credential_accepted").valued(1); len(got) != 3 {
		t.Fatalf("want three credentials, got %v", got)
	}

	// A busy machine fits fewer runs into the time, so runs set the least number of requests, and time the most.
	agent.awaitRuns(t, report.CheckCredential, 1)
	from := time.Now()
	agent.awaitRuns(t, report.CheckCredential, runs)
	to := time.Now()
	requests, intervals := len(auditedRequests(t, log, from, to)), int(to.Sub(from)/interval)+1
	if requests < 3*runs/2 || requests > 3*(intervals+1) {
		t.Errorf("want three requests a run, got %d in %d runs and %d intervals", requests, runs, intervals)
	}

	t.Run("a lost grant shows in full, and so does its return", func(t *testing.T) {
		c.kubectl(t, "delete", "clusterrolebinding", "agents")
		agent.await(t, 0, "kubeauth_permission_allowed", "component", "proxy")
		bind()
		agent.awaitSilence(t)
	})

	t.Run("an outage is one problem, and leaves no answer standing", func(t *testing.T) {
		c.API.Kill()
		eventually(t, "only the outage is left", func() error {
			scraped := agent.scrape(t)
			problems, answers := scraped.series("kubeauth_problem"), scraped.series("kubeauth_permission_allowed")
			if len(problems) != 1 || len(answers) > 0 {
				return fmt.Errorf("got %v and %v", problems, answers)
			}
			return nil
		})
		certHost{c.copyHost(t), c}.serverIsDown(t)
		must(t, c.API.Restart(t.Context()))
		agent.awaitSilence(t)
	})
}
