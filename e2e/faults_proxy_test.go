//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/faultproxy"
	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestFaultsOnTheWay(t *testing.T) {
	t.Parallel()
	tryProxyFaults(t, 3*time.Second)
}

// tryProxyFaults runs a few faults at a time. Each mostly waits, but all their
// exporters together would ask more than the API server can answer.
func tryProxyFaults(t *testing.T, interval time.Duration) {
	t.Helper()
	const json, html = "application/json", "text/html"
	type outage struct {
		name  string
		fault faultproxy.Fault
	}
	emptyObject := faultproxy.Answer(http.StatusOK, json, "{}")
	// The outages of one group share their exporters, and come one after another.
	groups := map[string][]outage{
		"no answer": {
			{"hang", faultproxy.Hang},
			{"slow body", faultproxy.Trickle},
			{"reset", faultproxy.Reset},
		},
		"an error": {
			{"503", faultproxy.Answer(http.StatusServiceUnavailable, html, "<h1>No backend</h1>")},
			{"404", faultproxy.Answer(http.StatusNotFound, html, "<h1>Default backend</h1>")},
			{"429", faultproxy.Answer(http.StatusTooManyRequests, "text/plain", "Too many requests")},
		},
		"garbage": {
			{"half body", faultproxy.Truncate},
			{"page", faultproxy.Answer(http.StatusOK, html, "<h1>Please log in</h1>")},
			{"{}", emptyObject},
			{"bytes", faultproxy.Answer(http.StatusOK, "application/vnd.kubernetes.protobuf", "k8s\x00\xff\xfe\x01")},
		},
	}

	c := startCluster(t, lab.Options{})
	account := c.powerfulAccount(t, "exporter")
	var subtests errgroup.Group
	subtests.SetLimit(4)
	defer func() { must(t, subtests.Wait()) }()
	try := func(name string, story func(*testing.T, proxied)) {
		subtests.Go(func() error {
			t.Run(name, func(t *testing.T) { story(t, c.behindProxy(t, account, interval)) })
			return nil
		})
	}
	for name, outages := range groups {
		try(name, func(t *testing.T, p proxied) {
			e, agent := p.serveCluster(t), p.serveWorker(t)
			for _, o := range outages {
				t.Run(o.name, func(t *testing.T) {
					p.proxy.Set(o.fault)
					e.awaitNoAnswers(t)
					agent.awaitNoAnswers(t)
					agent.awaitRuns(t, "certificate", 1)
					p.mend(t, e, agent)
				})
			}
		})
	}
	for name, fault := range watchFaults() {
		try(name+" watch", func(t *testing.T, p proxied) { p.seesChangesDespite(t, name, fault.Only(faultproxy.IsWatch)) })
	}
	try("one list is empty garbage, and then one check is stuck", func(t *testing.T, p proxied) {
		unpinned(t) // Which check meets the garbage first is a race.
		e := p.serveCluster(t)
		p.proxy.Set(emptyObject.Only(faultproxy.PathHas("/clusterroles")))
		e.await(t, 1, "kubeauth_problem", "component", "exporter", "status", "unknown")
		p.mend(t, e)

		p.proxy.Set(faultproxy.Fault(faultproxy.Hang).Only(faultproxy.PathHas("/certificatesigningrequests")))
		eventually(t, "only the stuck check is unknown", func() error {
			unknown := e.scrape(t).series("kubeauth_results", "status", "unknown")
			if unknown.series("kubeauth_results", "check", "csr").sum() == 0 || len(unknown.series("kubeauth_results", "check", "permission").valued(0)) == 0 {
				return fmt.Errorf("got %v", unknown)
			}
			return nil
		})
		e.awaitRuns(t, "permission", 2)
		p.mend(t, e)
	})
}

func watchFaults() map[string]faultproxy.Fault {
	const expired = `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}}`
	return map[string]faultproxy.Fault{
		"cut":     faultproxy.CutAfter(300 * time.Millisecond),
		"expired": faultproxy.Answer(http.StatusOK, "application/json", expired),
		"silent":  faultproxy.Silence,
		"hanging": faultproxy.Hang,
	}
}

// proxied is a cluster as seen through a proxy of its own.
type proxied struct {
	cluster
	proxy    *faultproxy.Proxy
	account  string
	interval time.Duration
}

func (c cluster) behindProxy(t *testing.T, account string, interval time.Duration) proxied {
	t.Helper()
	proxy, err := faultproxy.Start(c.Cluster)
	must(t, err)
	t.Cleanup(proxy.Close)
	return proxied{cluster: c, proxy: proxy, account: account, interval: interval}
}

func (p proxied) redirected(t *testing.T, kubeconfig string) string {
	t.Helper()
	content, err := os.ReadFile(kubeconfig)
	must(t, err)
	return strings.ReplaceAll(string(content), p.API.URL, p.proxy.URL())
}

func (p proxied) serveWith(t *testing.T, config string, args ...string) exporter {
	t.Helper()
	return startExporter(t, append(args, "--interval="+p.interval.String(), "--config.file", writeFile(t, "config.yaml", config),
		"--kubeconfig", writeFile(t, "kubeconfig", p.redirected(t, p.account)))...)
}

// serveCluster also watches an object, which garbage could make look missing or empty.
func (p proxied) serveCluster(t *testing.T) exporter {
	t.Helper()
	e := p.serveWith(t, withFewReviews+`
workloads: {exclude: ['*-ns']}
components:
  - name: objects
    required: [{configMap: {namespace: kube-system, name: extension-apiserver-authentication}, keys: [client-ca-file]}]`)
	e.awaitSilence(t)
	return e
}

func (p proxied) serveWorker(t *testing.T) exporter {
	t.Helper()
	h := p.copyHost(t).asWorker(t)
	h.write(t, hostKubeletConf, []byte(p.redirected(t, h.path(hostKubeletConf))))
	agent := h.serve(t, "--interval="+p.interval.String())
	agent.await(t, 1, "kubeauth_credential_accepted")
	return agent
}

// seesChangesDespite changes what only the watches can tell: a role, a workload's readiness and its account.
func (p proxied) seesChangesDespite(t *testing.T, name string, fault faultproxy.Fault) {
	t.Helper()
	unpinned(t) // The stories that run beside this one break bindings too.
	var others []string
	for other := range watchFaults() {
		if other != name {
			others = append(others, other+"-ns")
		}
	}
	o, user := p.installOperator(t, name), name+"-user"
	p.kubectl(t, "create", "clusterrole", user, "--verb=get", "--resource=pods")
	p.kubectl(t, "create", "clusterrolebinding", user, "--clusterrole="+user, "--user="+user)
	p.proxy.Set(fault)
	e := p.serveWith(t, withoutBuiltIn(t)+fmt.Sprintf(`
workloads: {watch: [%s], exclude: [%s]}
components: [{name: app, identity: {user: %s}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}]`,
		o.namespace, strings.Join(others, ", "), user))
	e.awaitWatched(t, o.component())
	e.awaitSilence(t)

	p.dropResource(t, o.name, "services")
	o.setReady(t, 0)
	o.deleteAccount(t)
	p.kubectl(t, "delete", "clusterrole", user)
	start := time.Now()
	e.await(t, 1, "kubeauth_problem", "reason", "role_missing")
	t.Logf("cause named after %.1f intervals", time.Since(start).Seconds()/p.interval.Seconds())
	e.awaitResults(t, o.lostServices(report.Failing), o.missingAccount(report.Failing))
}

func (p proxied) mend(t *testing.T, exporters ...exporter) {
	t.Helper()
	p.proxy.Mend()
	awaitRecovery(t, p.interval, exporters...)
}
