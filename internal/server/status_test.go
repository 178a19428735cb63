package server_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestStatusText(t *testing.T) {
	role := report.Result{
		Key: report.Key{Check: "binding", Component: "rbac", Target: "lost role"}, Status: report.Failing,
		Fix: report.Advise("Restore it.", report.NewCommand("kubectl", "apply")),
	}
	denial := report.Result{Key: report.Key{Component: "scheduler", Target: "list nodes"}, Status: report.Failing, CausedBy: &role.Key}
	other := report.Result{Key: report.Key{Component: "kubelet", Target: "kubelet.crt"}, Status: report.Warning}
	o := options()
	expect(t, o, "GET /status.txt", http.StatusNotFound, "")
	o.Report = func() *report.Report {
		return &report.Report{
			Time: time.Now(), Cluster: "prod", Scope: "node cp-1", Runs: []report.Run{{Finished: time.Now().Add(-5 * time.Minute)}},
			Findings: report.Findings{Results: []report.Result{role, denial, other}},
		}
	}
	expect(t, o, "GET /status.txt", http.StatusOK, "prod, node cp-1 (node scope), checked 5 minutes ago")
	for _, query := range []string{"id=" + role.ID(), "id=" + denial.ID(), "component=rbac", "component=scheduler"} {
		text := expect(t, o, "GET /status.txt?"+query, http.StatusOK, "list nodes")
		if strings.Contains(text, "kubelet.crt") || !strings.HasSuffix(text, "\nkubectl apply\n\n") {
			t.Errorf("%s: want one problem, ending with its fix, got:\n%s", query, text)
		}
	}
	for query, sentence := range map[string]string{"id=0": "no problem with the id 0 here now.", "component=a%1b": `a\x1b has no problem here now.`} {
		expect(t, o, "GET /status.txt?"+query, http.StatusOK, sentence)
		expect(t, o, "GET /status.txt?"+query, http.StatusOK, "kubelet.crt")
	}
}

func TestRunbooksNeedNoStatusPage(t *testing.T) {
	for _, path := range []string{"/runbooks/KubeAuthProblem", "/runbooks/KubeAuthProblem.md", "/prefix/runbooks/KubeAuthProblem"} {
		expect(t, options(), "GET "+path, http.StatusOK, "# KubeAuthProblem")
	}
	for _, path := range []string{"/runbooks/Nothing", "/runbooks/runbooks.go", "/runbooks/..%2Falerts", "/prefix/status"} {
		expect(t, options(), "GET "+path, http.StatusNotFound, "")
	}
}
