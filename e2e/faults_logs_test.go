//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/faultproxy"
	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// serveLogs has handler answer for the kubelet of the lab's node.
func (c cluster) serveLogs(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	t.Helper()
	kubelet := httptest.NewTLSServer(handler)
	t.Cleanup(func() {
		kubelet.CloseClientConnections()
		kubelet.Close()
	})
	c.kubectl(t, "patch", "node", lab.NodeName, "--subresource=status", "--type=merge", "-p", fmt.Sprintf(
		`{"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": %d}}}}`, kubelet.Listener.Addr().(*net.TCPAddr).Port))
	return kubelet
}

func (o operator) refusedNodes() string {
	return fmt.Sprintf("nodes is forbidden: User %q cannot list resource \"nodes\" in API group \"\" at the cluster scope\n", o.user())
}

func (p proxied) podLogsFail(t *testing.T) {
	o := p.installOperator(t, "chatty")
	// The Deployment counts as ready, so only the pod shows the harm.
	o.runPod(t, `"state": {"running": {}}}, {"name": "sidecar", "state": {"waiting": {"reason": "CrashLoopBackOff"}}`)
	var mended atomic.Bool
	log := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !mended.Load() {
			_, _ = io.WriteString(w, o.refusedNodes())
		}
	})
	var fault atomic.Pointer[faultproxy.Fault]
	kubelet := p.serveLogs(t, func(w http.ResponseWriter, r *http.Request) {
		if f := fault.Load(); f != nil {
			(*f)(w, r, log)
		} else {
			log(w, r)
		}
	})
	refused := want{check: report.CheckRefusal, component: o.component(), target: "list nodes", status: report.Failing}
	unread := func(reason report.Reason, says ...string) want {
		return want{check: report.CheckRefusal, component: "exporter", target: "pods", status: report.Skipped, reason: reason, says: says}
	}

	// At first it cannot even ask whether it may read logs.
	p.proxy.Set(unavailable().Only(faultproxy.PathHas("/selfsubjectaccessreviews")))
	e := p.serveWith(t, withoutBuiltIn(t)+"workloads: {watch: [chatty-ns]}")
	p.proxy.Mend()
	e.awaitResults(t, refused)

	p.proxy.Set(unavailable().Only(faultproxy.PathHas(o.namespace + "/pods")))
	e.awaitResults(t, refused, unread(report.ReasonServerError, "list pods"))
	p.proxy.Mend()
	for _, step := range []struct {
		fault faultproxy.Fault
		shows want
	}{
		{unavailable(), unread(report.ReasonServerError, "pods/log")},
		{faultproxy.Truncate, unread("", "middle of a line")},
		{faultproxy.Endless, unread("", "longer than")},
		{faultproxy.Hang, unread(report.ReasonTimeout)},
	} {
		fault.Store(&step.fault)
		e.awaitResults(t, refused, step.shows)
	}

	mended.Store(true)
	fault.Store(nil)
	kubelet.CloseClientConnections()
	// The log has no refusal now, but the request is still denied, and the workload still in harm.
	eventually(t, "the log is read again", func() error {
		if got := e.results(t); len(got.matching(unread(""))) > 0 || len(got.matching(refused)) == 0 {
			return fmt.Errorf("got:\n%s", got)
		}
		return nil
	})
}

// The audit log holds only the requests of these two. The exporter follows a node's, and counts a stranger's apart.
const noisyNode, noisyStranger = "system:node:noisy", "noisy"

// rotatingAuditLog returns the flags of an API server that rotates its log at 1 MiB.
func rotatingAuditLog(t *testing.T, path string) []string {
	t.Helper()
	policy := fmt.Sprintf(`{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [{"level": "Metadata", "users": [%q, %q]}]}`, noisyNode, noisyStranger)
	return []string{"--audit-policy-file=" + writeFile(t, "policy.json", policy), "--audit-log-path=" + path, "--audit-log-maxsize=1", "--audit-log-maxbackup=20"}
}

// refusable returns a function that has user refused, in audit events of at least size bytes.
func (c cluster) refusable(t *testing.T, user string) func(times, size int) {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", c.userKubeconfig(t, user))
	must(t, err)
	client := newDirectClient(t, config)
	return func(times, size int) {
		t.Helper()
		for range times {
			if err := client.call(t.Context(), http.MethodGet, "/apis/apps/v1/deployments?padding="+strings.Repeat("x", size), nil, nil); !strings.Contains(fmt.Sprint(err), " 403 ") {
				t.Fatalf("want 403, got %.200v", err)
			}
		}
	}
}

func (p proxied) auditLogRotates(t *testing.T, log string) {
	agent := p.copyHost(t).asWorker(t).serve(t, "--interval="+p.interval.String(), "--audit.log="+log)
	node, stranger := p.refusable(t, noisyNode), p.refusable(t, noisyStranger)
	sent, marks := 0, 0
	refuse := func(times, size int) {
		node(times, size)
		sent += times
	}
	// Once the stranger's refusal is counted, so is all that came before it.
	requireEachCountedOnce := func(when string) {
		t.Helper()
		stranger(1, 0)
		marks++
		agent.await(t, float64(marks), "kubeauth_audit_events_total", "outcome", "forbidden", "followed", "false")
		if got := agent.scrape(t).series("kubeauth_audit_events_total", "outcome", "forbidden", "followed", "true").sum(); got != float64(sent) {
			t.Fatalf("%s: counted %v of %d refusals", when, got, sent)
		}
	}
	// An event may be written after its answer has been sent.
	awaitWritten := func(size int) {
		t.Helper()
		refuse(1, size)
		eventually(t, "the last refusal is in the log", func() error {
			if !strings.Contains(readFile(t, log), "="+strings.Repeat("x", size)+`"`) {
				return fmt.Errorf("%s lacks it", log)
			}
			return nil
		})
	}

	refuse(12, 100<<10)
	awaitWritten(1)
	requireEachCountedOnce("after one rotation")

	must(t, agent.Signal(syscall.SIGSTOP))
	refuse(32, 100<<10)
	awaitWritten(2)
	must(t, agent.Signal(syscall.SIGCONT))
	requireEachCountedOnce("after three rotations between two reads")
	if backups, _ := filepath.Glob(strings.TrimSuffix(log, ".log") + "-*.log"); len(backups) < 4 {
		t.Fatalf("the API server has only rotated to %v", backups)
	}

	must(t, agent.Signal(syscall.SIGSTOP))
	awaitWritten(3)
	must(t, os.WriteFile(log+".1", []byte(readFile(t, log)), 0o600))
	must(t, os.Truncate(log, 0))
	awaitWritten(4)
	must(t, agent.Signal(syscall.SIGCONT))
	requireEachCountedOnce("after copytruncate")
}
