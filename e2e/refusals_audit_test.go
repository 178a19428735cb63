//go:build e2e

package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/keyutil"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// audited is a cluster that logs by the shipped minimal policy.
type audited struct {
	cluster
	log   string
	flags []string
}

func startAudited(t *testing.T, options lab.Options) audited {
	t.Helper()
	log := filepath.Join(t.TempDir(), "audit.log")
	policy, err := filepath.Abs("../deploy/alerts/audit-policy-minimal.yaml")
	must(t, err)
	options.APIServerFlags = []string{"--audit-policy-file=" + policy, "--audit-log-path=" + log}
	return audited{startCluster(t, options), log, options.APIServerFlags}
}

// serveAudit makes a problem of refusals within seconds. Of the built-in components it checks only those named.
func (a audited) serveAudit(t *testing.T, components ...string) exporter {
	t.Helper()
	return a.serve(t, a.auditFlags(t, withoutBuiltIn(t, components...)+"refusals: {recurFor: 1s}")...)
}

// serveAuditOnHost is serveAudit in the node scope.
func (a audited) serveAuditOnHost(t *testing.T) exporter {
	t.Helper()
	return a.copyHost(t).serve(t, append(a.auditFlags(t, "refusals: {recurFor: 1s}"), "--web.status")...)
}

func (a audited) auditFlags(t *testing.T, config string) []string {
	t.Helper()
	return []string{"--interval=1s", "--audit.log=" + a.log, "--config.file", writeFile(t, "config.yaml", config)}
}

func TestRefusalsAreRead(t *testing.T) {
	t.Parallel()
	a := startAudited(t, lab.Options{Version: lab.DefaultVersion})
	for _, scenario := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"CoreDNS, from the audit log", a.coreDNSInTheAuditLog},
		{"CoreDNS, from its own log", a.coreDNSInItsOwnLog},
		{"a crash's last words, and an event", a.workloadQuotesARefusal},
		{"a scheduler whose certificate has expired", a.schedulerGets401},
		{"admission", a.nodeIsNotAdmitted},
		{"a stale token", a.tokenIsStale},
		{"an operator in an application's namespace", a.operatorIsRefusedItsWork},
		{"routine refusals", a.routineRefusalsAreSilent},
		{"a log that cannot be read", a.logCannotBeRead},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			unpinned(t) // What has been heard so far depends on timing.
			scenario.run(t)
		})
	}
}

func (a audited) coreDNSInTheAuditLog(t *testing.T) {
	dns := a.installOldDNS(t, "resolver")
	e, agent := a.serveAudit(t), a.serveAuditOnHost(t)
	dns.start(t)
	cause := want{check: report.CheckRefusal, component: dns.component(), says: []string{"list endpointslices", "watch endpointslices", "audit log", "Caution"}}
	agent.awaitProblem(t, cause)
	cause.status = report.Failing // It is unready.
	dns.requireMendedBy(t, e.awaitProblem(t, cause).Fix)
	e.awaitSilence(t)
	agent.awaitSilence(t)
}

// insist makes a request every 0.3 seconds, for a little longer than refusals must recur.
func (a audited) insist(t *testing.T, kubeconfig, userAgent, method, path string, body any, status int) {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(t, err)
	config.UserAgent = userAgent
	client := newDirectClient(t, config)
	for range 6 {
		if err := client.call(t.Context(), method, path, body, nil); !strings.Contains(fmt.Sprint(err, " 200 "), fmt.Sprint(" ", status, " ")) || (err != nil && status == http.StatusOK) {
			t.Fatalf("want %d, got %v", status, err)
		}
		time.Sleep(300 * time.Millisecond)
	}
}

func (a audited) schedulerGets401(t *testing.T) {
	const path = "/etc/kubernetes/scheduler.conf"
	good := readFile(t, a.HostPath(path))
	defer func() { must(t, os.WriteFile(a.HostPath(path), []byte(good), 0o600)) }()
	config, err := clientcmd.LoadFromFile(a.HostPath(path))
	must(t, err)
	user := config.AuthInfos["system:kube-scheduler"]
	own, err := tls.X509KeyPair(user.ClientCertificateData, user.ClientKeyData)
	must(t, err)
	user.ClientCertificateData = reissued(t, own, certHost{host: a.copyHost(t)}.pair(t, "ca"), pkitest.Life(-certYear, -certDay))
	must(t, clientcmd.WriteToFile(*config, a.HostPath(path)))

	e, agent := a.serveAudit(t, "kube-scheduler"), a.serveAuditOnHost(t)
	scheduler, err := a.StartScheduler(t.Context())
	must(t, err)
	defer scheduler.Kill()
	logins := want{component: "kube-scheduler", target: "logins", reason: report.ReasonUnauthenticated, says: []string{`"kube-scheduler" from 127.0.0.1`}}
	eventually(t, "the 401s are heard in both scopes", func() error {
		select {
		case <-scheduler.Done(): // It exits when it cannot read its client CAs, and a kubelet would restart it.
			must(t, scheduler.Restart())
		default:
		}
		if got := e.results(t); len(got.matching(logins)) == 0 || len(agent.results(t).matching(logins)) == 0 {
			return fmt.Errorf("got:\n%s", got)
		}
		return nil
	})
	e.awaitProblem(t, logins)
	agent.awaitProblem(t, want{component: "kube-scheduler", reason: report.ReasonExpired})
}

func (a audited) nodeIsNotAdmitted(t *testing.T) {
	e := a.serve(t, a.auditFlags(t, withoutBuiltIn(t, "kubelet")+"refusals: {recurFor: 1s, forgetAfter: 12s}")...)
	node := map[string]any{"metadata": map[string]any{"name": "node-2", "labels": map[string]string{"node-role.kubernetes.io/master": ""}}}
	a.insist(t, a.userKubeconfig(t, "system:node:node-2", "system:nodes"), "kubelet/v1", http.MethodPost, "/api/v1/nodes", node, http.StatusForbidden)
	root := e.awaitProblem(t, want{component: "kubelet", reason: report.ReasonNotAdmitted, says: []string{"system:node:node-2", "create nodes", "NodeRestriction"}})
	if strings.Contains(root.Fix.String(), "kubectl") {
		t.Errorf("want no grant, got %s", root.Fix)
	}
	// The refusals have stopped, and so has all else in this cluster.
	e.awaitProblem(t, want{target: "audit log", status: report.Unknown, reason: report.ReasonEmpty})
}

func (a audited) tokenIsStale(t *testing.T) {
	o := a.installOperator(t, "forgetful")
	defer o.uninstall(t)
	a.apply(t, `{apiVersion: v1, kind: Pod, metadata: {name: p1, namespace: forgetful-ns}, spec: {serviceAccountName: forgetful, automountServiceAccountToken: false, containers: [{name: main, image: x}]}}`)
	// As the API server would have issued it two hours ago.
	bound := func(kind, name string) map[string]string {
		return map[string]string{"name": name, "uid": a.kubectl(t, "get", kind, name, "--namespace="+o.namespace, "-o=jsonpath={.metadata.uid}")}
	}
	key, err := keyutil.PrivateKeyFromFile(a.HostPath(certDir + "sa.key"))
	must(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, nil)
	must(t, err)
	const issuer = "https://kubernetes.default.svc.cluster.local"
	issued := time.Now().Add(-2 * time.Hour)
	token, err := jwt.Signed(signer).Claims(map[string]any{
		"iss": issuer, "aud": issuer, "sub": o.user(), "iat": issued.Unix(), "nbf": issued.Unix(), "exp": issued.Add(certYear).Unix(),
		"kubernetes.io": map[string]any{"namespace": o.namespace, "serviceaccount": bound("serviceaccount", o.name), "pod": bound("pod", "p1"), "warnafter": issued.Add(time.Hour).Unix()},
	}).Serialize()
	must(t, err)
	kubeconfig, err := a.WriteKubeconfig(lab.Identity{Token: token})
	must(t, err)

	e := a.serveAudit(t)
	a.insist(t, kubeconfig, "app", http.MethodGet, "/api/v1/services", nil, http.StatusOK)
	e.awaitProblem(t, want{component: o.component(), reason: report.ReasonStaleToken, says: []string{"forgetful-ns/p1"}})
	if metrics := a.kubectl(t, "get", "--raw=/metrics"); !strings.Contains(metrics, "\nserviceaccount_stale_tokens_total ") || strings.Contains(metrics, "\nserviceaccount_stale_tokens_total 0") {
		t.Error("the API server does not count it under the name that the alert reads")
	}
}

func (a audited) operatorIsRefusedItsWork(t *testing.T) {
	o := operator{a.cluster, "kube-system", "backup"}
	a.apply(t, clusterGrant(o.name, o.namespace, o.name, operatorRules)+
		deployment(o.namespace, o.name, o.name, "image: example.org/backup:1")+
		"\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: blog}}")
	defer o.uninstall(t)
	o.setReady(t, 0) // It is vouched and in harm, and still the tenant chose the request.
	const path = "/api/v1/namespaces/blog/secrets/db"
	own, e := a.accountKubeconfig(t, o.namespace, o.name), a.serveAudit(t)
	a.insist(t, own, "backup/1", http.MethodGet, path, nil, http.StatusForbidden)
	fix := e.awaitProblem(t, want{
		check: report.CheckRefusal, component: o.component(), status: report.Warning,
		says: []string{"get secrets", "blog", "audit log", "no command"},
	}).Fix.String()
	if strings.Contains(fix, "kubectl") || strings.Contains(fix, report.HowToVouch) {
		t.Errorf("want no command, and no advice to vouch for it again, got %s", fix)
	}
	a.kubectl(t, "create", "role", "backup", "--namespace=blog", "--verb=get", "--resource=secrets")
	a.kubectl(t, "create", "rolebinding", "backup", "--namespace=blog", "--role=backup", "--user="+o.user())
	e.awaitSilence(t)
}

func (a audited) routineRefusalsAreSilent(t *testing.T) {
	o := a.installOperator(t, "prober")
	defer o.uninstall(t)
	a.apply(t, deployment("shop", "web", "web", "image: nginx"))
	stranger, err := a.WriteKubeconfig(lab.Identity{Token: "guess"})
	must(t, err)
	kubelet, prober := a.copyHost(t).kubeletKubeconfig(t), a.accountKubeconfig(t, o.namespace, o.name)
	controller := a.userKubeconfig(t, "system:serviceaccount:kube-system:job-controller", "system:serviceaccounts")
	e := a.serve(t, a.auditFlags(t, "refusals: {recurFor: 1s}")...)
	var requests sync.WaitGroup
	for name, r := range map[string]struct {
		kubeconfig, path string
		status           int
	}{
		"a deleted pod's Secret":  {kubelet, "/api/v1/namespaces/kube-system/secrets/gone", http.StatusForbidden},
		"an optional API":         {prober, "/apis/route.openshift.io/v1/routes", http.StatusForbidden},
		"a built-in controller":   {controller, "/api/v1/namespaces/shop/secrets/x", http.StatusForbidden},
		"a tenant's own":          {a.accountKubeconfig(t, "shop", "web"), "/api/v1/secrets", http.StatusForbidden},
		"a stranger with a guess": {stranger, "/api/v1/secrets", http.StatusUnauthorized},
	} {
		requests.Go(func() {
			t.Run(name, func(t *testing.T) { a.insist(t, r.kubeconfig, "program/1", http.MethodGet, r.path, nil, r.status) })
		})
	}
	requests.Wait()
	e.await(t, 18, "kubeauth_audit_events_total", "outcome", "forbidden", "followed", "false")
	e.awaitRuns(t, "refusal", 2)
	if traces := e.awaitSilence(t).series("kubeauth_problem_last_seen_timestamp_seconds"); len(traces) > 0 {
		t.Errorf("false alarms: %v", traces)
	}
}

func (a audited) logCannotBeRead(t *testing.T) {
	blind := want{target: "audit log", status: report.Unknown, reason: report.ReasonUnreadable}
	config := "--config.file=" + writeFile(t, "config.yaml", withoutBuiltIn(t))
	a.serve(t, "--interval=1s", config, "--audit.log="+a.log+".typo").awaitProblem(t, blind)
	blind.says = []string{"input has ended"}
	a.serve(t, "--interval=1s", config, "--audit.log=-").awaitProblem(t, blind)
}
