//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// oldDNS is the real CoreDNS, under a role from before EndpointSlices and an image that no profile knows.
type oldDNS struct {
	operator
	port    int
	process *lab.Process
}

func (c cluster) installOldDNS(t *testing.T, name string) *oldDNS {
	t.Helper()
	o := operator{c, "kube-system", name}
	c.apply(t, clusterGrant(name, o.namespace, name, `[{apiGroups: [""], resources: [endpoints, services, pods, namespaces], verbs: [list, watch]}]`)+
		deployment(o.namespace, name, name, "image: example.org/platform/names:7"))
	o.setReady(t, 0)
	t.Cleanup(func() {
		_, err := c.Kubectl(context.WithoutCancel(t.Context()), "", "delete", "deployment", name, "--namespace="+o.namespace)
		must(t, err)
	})
	return &oldDNS{operator: o}
}

func (d *oldDNS) start(t *testing.T) {
	t.Helper()
	var err error
	d.port, err = lab.FreePort()
	must(t, err)
	d.process, err = d.StartCoreDNS(d.accountKubeconfig(t, d.namespace, d.name), d.port)
	must(t, err)
	t.Cleanup(d.process.Kill)
	eventually(t, "CoreDNS logs a refusal", func() error {
		if log := d.process.Log(); !strings.Contains(log, d.user()) {
			return fmt.Errorf("got:\n%s", log)
		}
		return nil
	})
}

// answers is true once its caches are filled, which is what its readiness probe asks too.
func (d *oldDNS) answers(ctx context.Context) error {
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, fmt.Sprintf("127.0.0.1:%d", d.port))
	}}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := resolver.LookupNetIP(ctx, "ip4", "headless.default.svc.cluster.local.")
	return err
}

func (d *oldDNS) requireMendedBy(t *testing.T, fix report.Fix) {
	t.Helper()
	d.apply(t, `{apiVersion: v1, kind: Service, metadata: {name: headless}, spec: {clusterIP: None, ports: [{port: 80}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: headless, labels: {kubernetes.io/service-name: headless}},
  addressType: IPv4, ports: [{port: 80, name: ""}], endpoints: [{addresses: [192.0.2.7], conditions: {ready: true}}]}`)
	if d.answers(t.Context()) == nil {
		t.Fatal("it works without the fix")
	}
	d.paste(t, fix)
	eventually(t, "CoreDNS answers", func() error { return d.answers(t.Context()) })
	d.setReady(t, 1)
}

// runPod makes a pod of o's on the lab's node, with the status of its container.
func (o operator) runPod(t *testing.T, status string) {
	t.Helper()
	o.apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s-1, namespace: %[2]s, labels: {app: %[1]s}},
  spec: {nodeName: %[3]s, serviceAccountName: %[1]s, automountServiceAccountToken: false, containers: [{name: main, image: x}]}}`, o.name, o.namespace, lab.NodeName))
	o.kubectl(t, "patch", "pod", o.name+"-1", "--namespace="+o.namespace, "--subresource=status", "--type=merge", "-p",
		`{"status": {"phase": "Running", "containerStatuses": [{"name": "main", `+status+`}]}}`)
}

func (a audited) coreDNSInItsOwnLog(t *testing.T) {
	dns := a.installOldDNS(t, "names")
	dns.start(t)
	dns.runPod(t, `"state": {"running": {}}`)
	const secret = "hunter2"
	a.serveLogs(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/containerLogs/kube-system/names-1/main" || r.FormValue("tailLines") == "" || r.FormValue("limitBytes") == "" {
			t.Errorf("the kubelet was asked for %s", r.URL)
		}
		_, _ = io.WriteString(w, strings.ReplaceAll(dns.process.Log(), "\n", " password="+secret+"\n"))
	})

	a.kubectl(t, "create", "namespace", release)
	a.apply(t, string(a.render(t)))
	defer a.kubectl(t, "delete", "deployments,daemonsets", "--all", "--namespace="+release)
	asChart := []string{"--kubeconfig", a.accountKubeconfig(t, release, release)}
	runCheck(t, asChart...).requireSilent(t)

	a.apply(t, string(a.render(t, "rbac.podLogs={kube-system}")))
	cause := want{check: report.CheckRefusal, component: dns.component(), status: report.Failing, says: []string{"list endpointslices", "the log of pod names-1", "Caution"}}
	got := runCheck(t, asChart...)
	if got.requireProblems(t, cause); strings.Contains(got.String(), secret) {
		t.Errorf("the log's text is in the report:\n%s", got)
	}
	e := startExporter(t, append(asChart, "--interval=1h")...)
	dns.requireMendedBy(t, e.awaitProblem(t, cause).Fix)
	e.awaitSilence(t)
}

func (a audited) workloadQuotesARefusal(t *testing.T) {
	o := a.installOperator(t, "talker")
	defer o.uninstall(t)
	vouched := "--config.file=" + writeFile(t, "config.yaml", withoutBuiltIn(t)+"workloads: {watch: [talker-ns]}")
	refusal := func(kubeconfig, path string) string {
		_, err := a.Kubectl(t.Context(), "", "--kubeconfig", kubeconfig, "get", "--raw", path)
		_, words, _ := strings.Cut(fmt.Sprint(err), "(Forbidden): ")
		return words
	}
	own, now := a.accountKubeconfig(t, o.namespace, o.name), time.Now().UTC().Format(time.RFC3339)
	warn := func(name, about, message string) {
		a.apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Event, metadata: {name: %s, namespace: %s}, type: Warning, reason: Failed, count: 5, lastTimestamp: %q,
  involvedObject: {namespace: %[2]s, %[4]s}, message: %[5]q}`, name, o.namespace, now, about, message))
	}
	warn("another-pod", "kind: Pod, name: other", refusal(own, "/api/v1/secrets"))
	warn("another-user", "kind: Deployment, name: talker", refusal(a.userKubeconfig(t, "system:kube-scheduler"), "/api/v1/secrets"))
	a.check(t, vouched).requireSilent(t)

	warn("own", "kind: Deployment, name: talker", refusal(own, "/api/v1/nodes/a"))
	cause := want{component: o.component(), status: report.Warning, says: []string{"get nodes a", "Warning event"}}
	got := a.check(t, vouched)
	got.requireProblems(t, cause)
	a.mend(t, got, cause, vouched)

	const lease = "/apis/coordination.k8s.io/v1/namespaces/talker-ns/leases/lock"
	o.runPod(t, fmt.Sprintf(`"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 1, "finishedAt": %q, "message": %q}}`, now, refusal(own, lease)))
	cause = want{component: o.component(), status: report.Failing, says: []string{"get leases", "create leases", "update leases", "termination message"}}
	got = a.check(t, vouched)
	got.requireProblems(t, cause)
	a.mend(t, got, cause, vouched)
	a.requireRefused(t, own, lease, "NotFound")
}
