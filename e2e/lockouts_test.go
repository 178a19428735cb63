//go:build e2e

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// charted is a cluster in which the exporter has the chart's default role, and no more.
type charted struct {
	cluster
	asChart []string
}

func (c cluster) withChartRole(t *testing.T) charted {
	t.Helper()
	c.kubectl(t, "create", "namespace", release)
	c.apply(t, string(c.render(t)))
	c.kubectl(t, "delete", "deployments,daemonsets", "--all", "--namespace="+release)
	return charted{c, []string{"--kubeconfig", c.accountKubeconfig(t, release, release)}}
}

func (c charted) check(t *testing.T) outcome {
	t.Helper()
	return runCheck(t, c.asChart...)
}

func (c charted) serve(t *testing.T, args ...string) exporter {
	t.Helper()
	return startExporter(t, append(args, c.asChart...)...)
}

func (c charted) preflight(t *testing.T, old, next string) outcome {
	t.Helper()
	args := []string{"preflight", "-", "--output=json"}
	if old != "" {
		args = append(args, "--replaces="+writeFile(t, "old.yaml", old))
	}
	return outcomeOf(t, runWith(t, next, append(args, c.asChart...)...))
}

// TestLockouts has people, pipelines and pods that can no longer log in or work.
func TestLockouts(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{}).withChartRole(t)
	for _, scenario := range []struct {
		name string
		run  func(charted, *testing.T)
	}{
		{"the administrators' group is renamed", charted.administratorsAreRenamed},
		{"a pipeline loses its binding", charted.pipelineLosesItsBinding},
		{"an account is made again", charted.accountIsRecreated},
		{"an upgrade takes an identity", charted.upgradeTakesAnIdentity},
		{"workloads complain", charted.workloadsComplain},
		{"a log that may not be read", charted.logMayNotBeRead},
		{"a sidecar needs more", charted.sidecarNeedsMore},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			unpinned(t)
			scenario.run(c, t)
		})
	}
}

func adminsBinding(subject string) string { return bindingOf("admins", "cluster-admin", subject) }

func (c charted) administratorsAreRenamed(t *testing.T) {
	const old, renamed, nodes = "Group oidc:platform-admins", "Group platform-admins", "/api/v1/nodes"
	c.apply(t, adminsBinding(old))
	jane, e := c.userKubeconfig(t, "jane", "oidc:platform-admins"), c.serve(t, "--interval=1h")
	c.requireServed(t, jane, nodes)
	lost := want{target: "ClusterRoleBinding admins", status: report.Failing, says: []string{"group oidc:platform-admins"}}
	c.preflight(t, "", adminsBinding(renamed)).requireProblems(t, lost)

	c.apply(t, adminsBinding(renamed))
	c.requireRefused(t, jane, nodes, "Forbidden")
	lost.status = report.Warning
	c.paste(t, e.awaitProblem(t, lost).Fix)
	c.requireServed(t, jane, nodes)
	e.awaitSilence(t)

	// Both are bound now, so the old name may go.
	c.apply(t, adminsBinding(renamed))
	e.requireQuiet(t)

	if c.Minor() >= 29 {
		c.kubectl(t, "delete", "clusterrolebinding", "kubeadm:cluster-admins")
		c.paste(t, e.awaitProblem(t, want{component: "group kubeadm:cluster-admins", status: report.Warning, says: []string{"admin.conf"}}).Fix)
		e.awaitSilence(t)
		c.kubectl(t, "delete", "clusterrolebinding", "kubeadm:cluster-admins", "admins")
		c.requireRefused(t, c.HostPath("/etc/kubernetes/admin.conf"), nodes, "Forbidden")
		e.await(t, 1, "kubeauth_problem", "component", "group kubeadm:cluster-admins", "status", "failing")
		c.paste(t, e.results(t).root(t, want{component: "group kubeadm:cluster-admins", says: []string{"super-admin.conf"}}).Fix)
		c.requireServed(t, c.HostPath("/etc/kubernetes/admin.conf"), nodes)
		e.awaitProblem(t, want{component: "group platform-admins", status: report.Warning})
	}
}

func accountOf(namespace, name string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: %s, namespace: %s}}\n", name, namespace)
}

func (c charted) pipelineLosesItsBinding(t *testing.T) {
	const name = "argocd-manager"
	c.apply(t, accountOf("kube-system", name)+clusterGrant(name, "kube-system", name, operatorRules))
	token, e := c.accountKubeconfig(t, "kube-system", name), c.serve(t, "--interval=1h")
	c.kubectl(t, "delete", "clusterrolebinding", name)
	c.requireRefused(t, token, "/api/v1/pods", "Forbidden")
	c.paste(t, e.awaitProblem(t, want{component: "kube-system/" + name, target: "ClusterRoleBinding " + name, status: report.Warning}).Fix)
	c.requireServed(t, token, "/api/v1/pods")
	e.awaitSilence(t)
	c.kubectl(t, "delete", "--namespace=kube-system", "clusterrolebinding/"+name, "clusterrole/"+name, "serviceaccount/"+name)
	e.requireQuiet(t)
}

// startPod does as a controller and a kubelet would, and returns a kubeconfig with the pod's token.
func (c charted) startPod(t *testing.T, namespace, name, account, meta string) string {
	t.Helper()
	c.apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s, %s},
  spec: {nodeName: %s, serviceAccountName: %s, terminationGracePeriodSeconds: 0, containers: [{name: main, image: x}]}}`,
		name, namespace, meta, lab.NodeName, account))
	c.kubectl(t, "patch", "pod", name, "--namespace="+namespace, "--subresource=status", "--type=merge", "-p", `{"status": {"phase": "Running"}}`)
	token := c.kubectl(t, "create", "token", account, "--namespace="+namespace, "--bound-object-kind=Pod", "--bound-object-name="+name)
	kubeconfig, err := c.WriteKubeconfig(lab.Identity{Token: strings.TrimSpace(token)})
	must(t, err)
	return kubeconfig
}

func (c charted) accountIsRecreated(t *testing.T) {
	if c.Minor() < 24 {
		t.Skip("kubectl cannot bind a token to a pod here")
	}
	o := operator{c.cluster, "kube-system", "databases"}
	c.apply(t, clusterGrant(o.name, o.namespace, o.name, `[{apiGroups: [example.org, ""], resources: [databases, pods], verbs: [list, create]}]`)+
		deployment(o.namespace, o.name, o.name, "image: example.org/databases:1"))
	defer o.uninstall(t)
	o.setReady(t, 1)
	c.apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}\n"+accountOf("shop", "db")+accountOf("shop", "web"))
	const label, owner = "labels: {app: databases}", "ownerReferences: [{apiVersion: example.org/v1, kind: Database, name: db, uid: a, controller: true}]"
	own, database := c.startPod(t, o.namespace, "databases-1", o.name, label), c.startPod(t, "shop", "db-1", "db", owner)
	c.startPod(t, "shop", "web-1", "web", "")
	e := c.serve(t, "--interval=1s", configFlag(t, withoutControlPlane))
	time.Sleep(time.Second) // A creation is known only to the second.
	recreate := func(namespace, name string) {
		c.kubectl(t, "delete", "serviceaccount", name, "--namespace="+namespace, "--ignore-not-found")
		c.apply(t, accountOf(namespace, name))
	}

	c.kubectl(t, "delete", "serviceaccount", o.name, "--namespace="+o.namespace)
	e.awaitProblem(t, want{component: o.component(), reason: report.ReasonMissing})
	c.apply(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: databases, namespace: kube-system, annotations: {helm.sh/hook: pre-upgrade}}}")
	c.requireRefused(t, own, "/api/v1/pods", "logged in")
	stale := want{component: o.component(), status: report.Failing, reason: report.ReasonUnauthenticated, says: []string{"databases-1"}}
	root := e.awaitProblem(t, stale)
	e.await(t, 1, "kubeauth_problem", "component", o.component(), "reason", "missing") // Its alert stays the same.
	var page struct {
		Episodes []struct{ Component, End string } `json:"episodes"`
	}
	must(t, json.Unmarshal([]byte(e.get(t, "/status.json")), &page))
	// On a busy machine the exporter has episodes of its own, when a check is late.
	episodes := slices.DeleteFunc(page.Episodes, func(e struct{ Component, End string }) bool { return e.Component == "exporter" })
	if len(episodes) != 1 || episodes[0].End != "" {
		t.Errorf("want one problem that has not ended, got %+v", episodes)
	}
	c.check(t).requireProblems(t, stale)
	c.paste(t, root.Fix)
	if !strings.Contains(c.kubectl(t, "get", "--raw", "/apis/apps/v1/namespaces/kube-system/deployments/"+o.name), "restartedAt") {
		t.Fatal("the fix has started no roll-out")
	}
	c.kubectl(t, "delete", "pod", "databases-1", "--namespace="+o.namespace)
	c.requireServed(t, c.startPod(t, o.namespace, "databases-2", o.name, label), "/api/v1/pods")
	e.awaitSilence(t)

	// No watched operator runs the tenant's other pod.
	recreate("shop", "web")
	recreate("shop", "db")
	c.requireRefused(t, database, "/api", "logged in")
	c.paste(t, e.awaitProblem(t, want{component: "shop/db", status: report.Warning, says: []string{"db-1", "one at a time"}}).Fix)
	c.requireServed(t, c.startPod(t, "shop", "db-1", "db", owner), "/api")
	e.awaitSilence(t)
	e.Kill()
	c.check(t).requireSilent(t)
}

func (c charted) upgradeTakesAnIdentity(t *testing.T) {
	plain := clusterGrant("dns", "dns", "dns", operatorRules) + deployment("dns", "dns", "dns", "image: example.org/dns:1")
	const annotation = "eks.amazonaws.com/role-arn"
	account := "kind: ServiceAccount, metadata: {name: dns,"
	c.apply(t, strings.Replace(plain, account, account+" annotations: {"+annotation+": arn},", 1))
	defer operator{c.cluster, "dns", "dns"}.uninstall(t)
	isAnnotated := func() bool {
		return strings.Contains(c.kubectl(t, "get", "--raw", "/api/v1/namespaces/dns/serviceaccounts/dns"), annotation)
	}
	c.preflight(t, "", plain).requireProblems(t, want{target: "cloud identity", status: report.Failing, says: []string{annotation}})
	if c.apply(t, plain); isAnnotated() {
		t.Fatal("the apply has kept its own annotation")
	}
	c.kubectl(t, "annotate", "serviceaccount/dns", "-n", "dns", annotation+"=arn")
	c.preflight(t, "", plain).requireSilent(t)
	if c.apply(t, plain); !isAnnotated() {
		t.Fatal("the apply has removed another's annotation")
	}

	off := strings.Replace(plain, "kind: ServiceAccount, metadata", "kind: ServiceAccount, automountServiceAccountToken: false, metadata", 1)
	c.preflight(t, plain, off).requireProblems(t, want{target: "token of Deployment dns/dns", status: report.Failing})
	c.apply(t, off)
	if pod := c.kubectl(t, "run", "p", "-n", "dns", "--image=x", "--dry-run=server", "-o", "yaml", `--overrides={"spec": {"serviceAccountName": "dns"}}`); strings.Contains(pod, "kubernetes.io/serviceaccount") {
		t.Fatalf("a pod still gets a token:\n%s", pod)
	}

	// EKS has added a node group's role, of which the manifests know nothing.
	awsAuth := func(roles ...string) string {
		var list strings.Builder
		for _, role := range roles {
			fmt.Fprintf(&list, "- {rolearn: %s, username: 'system:node:{{EC2PrivateDNSName}}', groups: ['system:nodes']}\n", role)
		}
		return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: aws-auth, namespace: kube-system}, data: {mapRoles: %q}}", &list)
	}
	c.apply(t, awsAuth("first", "managed"))
	c.cluster.preflight(t, awsAuth("first"), awsAuth("first", "next")).requireProblems(t, want{component: "aws-auth", status: report.Failing, says: []string{"managed"}})
	c.preflight(t, awsAuth("first"), awsAuth("next")).requireProblems(t, want{component: "aws-auth", says: []string{"first"}})
}

func (o operator) crashWith(t *testing.T, message string) {
	t.Helper()
	o.runPod(t, fmt.Sprintf(`"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 1, "finishedAt": %q, "message": %q}}`,
		time.Now().UTC().Format(time.RFC3339), message))
}

func (c charted) workloadsComplain(t *testing.T) {
	install := func(name string) operator {
		o := operator{c.cluster, "linkerd", name}
		c.apply(t, deployment(o.namespace, name, name, "image: example.org/"+name+":1"))
		o.setReady(t, 1)
		return o
	}
	identity, bystander, replaced := install("identity"), install("bystander"), install("replaced")
	revoked, caller := install("revoked"), install("caller")
	defer c.kubectl(t, "delete", "deployments", "--all", "--namespace=linkerd")
	for _, o := range []operator{identity, bystander} {
		o.runPod(t, `"ready": true, "state": {"running": {}}`)
	}
	ca := pkitest.NewCA(t, "root")
	ended := ca.Issue(t, "issuer", pkitest.Life(-pkitest.Year, -time.Hour), pkitest.Names("127.0.0.1"))
	_, expired := ended.Verify(x509.VerifyOptions{})
	var events strings.Builder
	for _, about := range []string{"another", identity.name, replaced.name} {
		fmt.Fprintf(&events, `---
{apiVersion: v1, kind: Event, metadata: {name: %s, namespace: linkerd}, type: Warning, reason: Failed, lastTimestamp: %q,
  involvedObject: {namespace: linkerd, kind: Deployment, name: %[1]s}, message: %[3]q}
`, about, time.Now().UTC().Format(time.RFC3339), "could not validate CA issuer: "+expired.Error()+" key=hunter2")
	}
	c.apply(t, events.String())
	time.Sleep(time.Second) // The next pod must be newer than the event.
	replaced.crashWith(t, "panic: out of memory")

	stranger, err := c.WriteKubeconfig(lab.Identity{Token: "revoked"})
	must(t, err)
	_, err = c.Kubectl(t.Context(), "", "--kubeconfig", stranger, "get", "--raw", "/api")
	revoked.crashWith(t, err.Error())

	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{ended.TLS()}}, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	_, err = server.Client().Get(server.URL) //nolint:noctx,bodyclose // The handshake fails.
	caller.crashWith(t, err.Error())

	got := c.check(t)
	got.requireProblems(t,
		want{component: identity.component(), status: report.Warning, reason: report.ReasonExpired, says: []string{"x509: certificate has expired", "rollout restart"}},
		want{component: revoked.component(), target: "logins", status: report.Warning, reason: report.ReasonUnauthenticated},
		want{component: caller.component(), status: report.Warning, reason: report.ReasonExpired, says: []string{"A handshake confirms it"}},
	)
	if strings.Contains(got.stdout, "hunter2") {
		t.Errorf("the event's text is in the report:\n%s", got)
	}
}

func (c charted) logMayNotBeRead(t *testing.T) {
	o := c.installOperator(t, "upgraded")
	defer o.uninstall(t)
	_, refused := c.Kubectl(t.Context(), "", "--kubeconfig", c.accountKubeconfig(t, o.namespace, o.name), "get", "--raw", "/api/v1/nodes")
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, refused) }))
	defer kubelet.Close()
	c.kubectl(t, "patch", "node", lab.NodeName, "--subresource=status", "--type=merge", "-p", fmt.Sprintf(
		`{"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": %d}}}}`,
		kubelet.Listener.Addr().(*net.TCPAddr).Port))
	o.crashWith(t, "")
	got := c.check(t)
	got.requireSilent(t)
	hint := want{target: "log of Deployment " + o.component(), status: report.Skipped, says: []string{"| kube-auth-exporter explain"}}
	got.require(t, hint)
	command := commandsOf(t, got.matching(hint)[0].Fix)
	if text := run(t, append([]string{"check"}, c.asChart...)...).stdout; !strings.Contains(text, command) {
		t.Errorf("the text lacks %s:\n%s", command, text)
	}

	kubectl, err := lab.Tool("kubectl")
	must(t, err)
	for _, unwatch := range []bool{false, true} {
		if unwatch {
			c.kubectl(t, "delete", "clusterrolebinding", o.name)
		}
		shell := exec.CommandContext(t.Context(), "/bin/sh", "-c", command)
		shell.Env = []string{"PATH=" + filepath.Dir(kubectl) + ":" + filepath.Dir(binary), "KUBECONFIG=" + c.Kubeconfig, "HOME=" + t.TempDir()}
		output, _ := shell.CombinedOutput() // It exits 1.
		for _, words := range []string{"WARNING", "list nodes", "resources: [nodes]"} {
			if !strings.Contains(string(output), words) {
				t.Fatalf("%s does not say %q:\n%s", command, words, output)
			}
		}
	}
}

func (c charted) sidecarNeedsMore(t *testing.T) {
	if c.Minor() < 34 {
		t.Skip("the resizer asks only where VolumeAttributesClasses are stable")
	}
	const classes, rules = "/apis/storage.k8s.io/v1/volumeattributesclasses", `[{apiGroups: [""], resources: ["*"], verbs: ["*"]}]`
	o := operator{c.cluster, "kube-system", "vendor-csi"}
	c.apply(t, clusterGrant(o.name, o.namespace, o.name, rules)+
		deployment(o.namespace, o.name, o.name, "image: example.org/driver:1}, {name: resizer, image: 'example.org/mirror/csi-resizer:v2.0.0'"))
	defer c.kubectl(t, "delete", "deployment", o.name, "--namespace="+o.namespace)
	need := want{component: "csi-resizer", says: []string{"list volumeattributesclasses"}}
	token := c.accountKubeconfig(t, o.namespace, o.name)
	c.requireRefused(t, token, classes, "Forbidden")
	c.paste(t, c.check(t).root(t, need).Fix)
	c.requireServed(t, token, classes)
}
