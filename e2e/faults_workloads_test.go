//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/faultproxy"
	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// The stories run side by side, so each looks only at its own workloads.
func TestFaultsAroundWorkloads(t *testing.T) {
	t.Parallel()
	log := filepath.Join(t.TempDir(), "audit.log")
	c := startCluster(t, lab.Options{APIServerFlags: rotatingAuditLog(t, log)})
	account := c.powerfulAccount(t, "exporter")
	var subtests errgroup.Group
	subtests.SetLimit(4)
	defer func() { must(t, subtests.Wait()) }()
	try := func(name string, interval time.Duration, story func(proxied, *testing.T)) {
		subtests.Go(func() error {
			t.Run(name, func(t *testing.T) {
				unpinned(t)
				story(c.behindProxy(t, account, interval), t)
			})
			return nil
		})
	}
	try("pod logs", 2*time.Second, proxied.podLogsFail)
	try("lists fail", 2*time.Second, proxied.workloadListsFail)
	try("one kind is withheld", 3*time.Second, proxied.oneKindIsWithheld)
	try("the watch of accounts lags", time.Hour, proxied.accountsLag)
	try("the watch of Deployments lags", time.Hour, proxied.deploymentsLag)
	try("the disk is full", 3*time.Second, proxied.diskIsFull)
	try("the audit log rotates", time.Second, func(p proxied, t *testing.T) { p.auditLogRotates(t, log) })
}

// withoutPodLogs keeps an exporter from the pod whose log is made to hang.
func withoutPodLogs(t *testing.T) string {
	t.Helper()
	return withoutBuiltIn(t) + "workloads: {watch: ['*-ns'], exclude: [chatty-ns]}\n"
}

func ofWorkloads(fault faultproxy.Fault) faultproxy.Fault {
	return fault.Only(faultproxy.PathHas("/apis/apps/", "/apis/batch/", "/serviceaccounts"))
}

func unavailable() faultproxy.Fault {
	return faultproxy.Answer(http.StatusServiceUnavailable, "text/plain", "no backend")
}

// awaitResults waits until one report has a result like each of wants.
func (e exporter) awaitResults(t *testing.T, wants ...want) {
	t.Helper()
	eventually(t, "the report has what is wanted", func() error {
		got := e.results(t)
		for _, w := range wants {
			if len(got.matching(w)) == 0 {
				return fmt.Errorf("no result like %+v among:\n%s", w, got)
			}
		}
		return nil
	})
}

func (e exporter) requireNeverBlamed(t *testing.T, o operator) {
	t.Helper()
	if traces := e.scrape(t).series("kubeauth_problem_last_seen_timestamp_seconds", "component", o.component()); len(traces) > 0 {
		t.Errorf("false alarms: %v", traces)
	}
}

func (o operator) lostServices(status report.Status) want {
	return want{component: o.component(), target: "list services", status: status}
}

func (o operator) missingAccount(status report.Status) want {
	return want{component: o.component(), target: "serviceaccount/", status: status}
}

func (o operator) deleteAccount(t *testing.T) {
	t.Helper()
	o.kubectl(t, "delete", "serviceaccount", o.name, "--namespace="+o.namespace)
}

func (p proxied) workloadListsFail(t *testing.T) {
	o := p.installOperator(t, "unlisted")
	e := p.serveWith(t, withoutPodLogs(t))
	e.awaitWatched(t, o.component())
	p.dropResource(t, o.name, "services")
	o.deleteAccount(t)
	e.awaitResults(t, o.lostServices(report.Warning), o.missingAccount(report.Failing))

	unknown := []want{o.lostServices(report.Unknown), o.missingAccount(report.Unknown)}
	for i, fault := range []faultproxy.Fault{unavailable().Only(faultproxy.PathHas("/clusterroles")), ofWorkloads(unavailable())} {
		p.proxy.Set(fault)
		e.awaitResults(t, unknown...)
		// A new Node changes the plan.
		p.apply(t, fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: new-%d}}", i))
		e.awaitRuns(t, "discovery", 1)
		e.awaitRuns(t, "permission", 2)
		e.awaitResults(t, unknown...)
	}

	o.setReady(t, 0)
	p.proxy.Mend()
	e.awaitResults(t, o.lostServices(report.Failing), o.missingAccount(report.Failing))
}

// Once this StatefulSet's binding is gone, only the history says that it is to be watched.
func (p proxied) oneKindIsWithheld(t *testing.T) {
	o := operator{p.cluster, "withheld", "withheld"}
	p.apply(t, clusterGrant(o.name, o.namespace, o.name, operatorRules)+
		strings.Replace(deployment(o.namespace, o.name, o.name, "image: example.org/widgets:1"), "Deployment", "StatefulSet", 1))
	state := "--state.file=" + filepath.Join(t.TempDir(), "state.json")
	e := p.serveWith(t, withoutPodLogs(t), state)
	eventually(t, "it is watched", func() error {
		if !strings.Contains(e.get(t, "/status.json"), "StatefulSet "+o.component()) {
			return fmt.Errorf("got:\n%s", e.results(t))
		}
		return nil
	})
	p.kubectl(t, "delete", "clusterrolebinding", o.name)
	e.awaitResults(t, o.lostServices(report.Failing))

	withheld := want{component: "exporter", status: report.Unknown, says: []string{"statefulsets"}}
	p.proxy.Set(faultproxy.Answer(http.StatusForbidden, "text/plain", "forbidden").Only(faultproxy.PathHas("/statefulsets")))
	e.awaitResults(t, withheld, o.lostServices(report.Unknown))
	e.Kill()
	e = p.serveWith(t, withoutPodLogs(t), state)
	e.awaitResults(t, withheld)

	p.proxy.Mend()
	e.awaitResults(t, o.lostServices(report.Failing))
}

func (p proxied) silence(resource string) {
	p.proxy.Set(faultproxy.Fault(faultproxy.Silence).Only(faultproxy.IsWatch).Only(faultproxy.PathHas("/" + resource)))
}

func (p proxied) accountsLag(t *testing.T) {
	p.silence("serviceaccounts")
	e := p.serveWith(t, withoutPodLogs(t))
	o := p.installOperator(t, "newcomer")
	e.awaitWatched(t, o.component())
	e.requireNeverBlamed(t, o)
}

func (p proxied) deploymentsLag(t *testing.T) {
	gone, marker := p.installOperator(t, "leaver"), p.installOperator(t, "marker")
	p.silence("deployments")
	e := p.serveWith(t, withoutPodLogs(t))
	e.awaitWatched(t, gone.component())
	e.awaitWatched(t, marker.component())

	gone.uninstall(t)
	gone.deleteAccount(t)
	// Each watch is in order, so an exporter that shows these has seen the above.
	p.kubectl(t, "delete", "clusterrolebinding", marker.name)
	marker.deleteAccount(t)
	e.awaitResults(t, marker.lostServices(report.Failing), marker.missingAccount(report.Failing))
	e.requireNeverBlamed(t, gone)
}

// A limit on the size of the exporter's files stands in for a full disk.
func (p proxied) diskIsFull(t *testing.T) {
	o := p.installOperator(t, "saved")
	path := filepath.Join(t.TempDir(), "state.json")
	e := p.serveWith(t, withoutPodLogs(t), "--state.file="+path)
	e.awaitWatched(t, o.component())
	var usual unix.Rlimit
	must(t, unix.Prlimit(e.PID(), unix.RLIMIT_FSIZE, nil, &usual))
	must(t, unix.Prlimit(e.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 100, Max: usual.Max}, nil))

	// Only a write after the fault can tell the next process of this workload.
	late := p.installOperator(t, "unsaved")
	e.awaitWatched(t, late.component())
	p.dropResource(t, late.name, "services")
	unwritten := want{component: "exporter", target: "state file", status: report.Warning}
	e.awaitResults(t, unwritten, late.lostServices(report.Warning))
	if kept := readFile(t, path); !strings.Contains(kept, o.user()) || strings.Contains(kept, late.user()) {
		t.Errorf("the file has not stayed as it was: %s", kept)
	}

	must(t, unix.Prlimit(e.PID(), unix.RLIMIT_FSIZE, &usual, nil))
	eventually(t, "it saves again", func() error {
		if got := e.results(t); len(got.matching(unwritten)) > 0 || len(got.matching(late.lostServices(report.Warning))) == 0 {
			return fmt.Errorf("got:\n%s", got)
		}
		return nil
	})
	e.Kill()
	if files, _ := filepath.Glob(path + "*"); len(files) > 2 { // The kill may interrupt one write.
		t.Errorf("failed writes have left %v", files)
	}
	p.serveWith(t, withoutPodLogs(t), "--state.file="+path).awaitResults(t, late.lostServices(report.Warning))
}
