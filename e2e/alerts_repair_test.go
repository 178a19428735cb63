//go:build e2e

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/monitoring"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

// onCall has only what Alertmanager delivers, and kubectl.
type onCall struct {
	stack *monitoring.Stack
	// kubeconfig leads to a stand-in for the API server's pod proxy, which refuses to dial loopback.
	kubeconfig string
}

func TestFromThePageToTheRepair(t *testing.T) {
	t.Parallel()
	unpinned(t)
	const speedup = 30
	c := startCluster(t, lab.Options{})
	h := certHost{host{root: c.HostRoot, name: lab.NodeName}, c}
	worker, signer := c.copyHost(t).asWorker(t), pkitest.NewCA(t, "node-signer")
	leaf := signer.Issue(t, "system:node:"+lab.NodeName, pkitest.Groups("system:nodes"))
	worker.write(t, hostKubeletPEM, slices.Concat(leaf.PEM(), leaf.KeyPEM(t)))
	clusterCA := worker.read(t, hostClusterCA)
	c.trustClients(t, clusterCA, signer.PEM())
	c.requireServed(t, worker.kubeletKubeconfig(t), "/api/v1/nodes/"+lab.NodeName)

	chart := c.render(t, "node.controlPlane.enabled=true,node.extraArgs={--interval=1s}")
	targets := []monitoring.Target{
		{Address: c.serve(t, "--interval=1h", "--config.file", writeFile(t, "config.yaml", withoutBuiltIn(t, "kube-scheduler"))).address},
		{Address: c.schedule(t, chart, "control-plane", h.root).start(t).address, Node: "cp-1"},
		{Address: c.schedule(t, chart, "worker", worker.root).start(t).address, Node: "worker-1"},
	}
	o := onCall{monitoring.Start(t, "../deploy/alerts", speedup, targets...), podProxy(t, targets)}

	t.Run("lost binding", func(t *testing.T) {
		const path = "/api/v1/nodes"
		scheduler := c.userKubeconfig(t, "system:kube-scheduler")
		c.kubectl(t, "delete", "clusterrolebinding", "system:kube-scheduler")
		c.requireRefused(t, scheduler, path, "forbidden")
		o.answer(t, "KubeAuthPermissionDenied", "exporter-cluster", func(printed string) {
			_, problem, _ := strings.Cut(printed, "\n\n")
			requireRecorded(t, "printed.txt", problem)
			c.paste(t, bytes.NewBufferString(printed))
		})
		c.requireServed(t, scheduler, path)
	})
	t.Run("dropped CA", func(t *testing.T) {
		c.trustClients(t, clusterCA)
		o.answer(t, "KubeAuthCredentialRejected", "exporter-worker-1", func(printed string) {
			// No command can know where the CA is kept.
			requireSays(t, strings.Join(strings.Fields(printed), " "), "node-signer", "Add its issuer to the API server's --client-ca-file")
			c.trustClients(t, clusterCA, signer.PEM())
		})
		c.requireServed(t, worker.kubeletKubeconfig(t), "/api/v1/nodes/"+lab.NodeName)
	})
	t.Run("expired kubelet certificate", func(t *testing.T) {
		h.rotateKubelet(t, h.pair(t, "ca"), "2001", pkitest.Life(-certYear, -certDay))
		o.answer(t, "KubeAuthCertificateExpired", "exporter-cp-1", func(printed string) {
			_, fix, _ := strings.Cut(printed, "Fix:")
			advice, script, _ := strings.Cut(fix, "\n\n")
			script, _, _ = strings.Cut(script, "\n\n")
			h.runFix(t, bytes.NewBufferString(strings.Join(strings.Fields(advice), " ")+"\n"+script), "kubelet")
		})
		h.requireWorks(t, kubeadmFile{"kubelet.conf", "ca", "kubelet"})
	})
}

// answer waits for an alert, runs its command for pod, gives repair what that
// prints, and waits for the alert to end.
func (o onCall) answer(t *testing.T, alertname, pod string, repair func(printed string)) {
	t.Helper()
	var text, status string
	await := func(wanted, naming string) func() error {
		return func() error {
			for _, sent := range o.stack.Delivered() {
				for _, alert := range sent.Alerts {
					if sent.Receiver == "pager" && string(alert.Labels["alertname"]) == alertname {
						text, status = fmt.Sprintf("%s\n\n%s\n", alert.Annotations["summary"], alert.Annotations["description"]), alert.Status
					}
				}
			}
			if status != wanted || !strings.Contains(text, naming) {
				return fmt.Errorf("it is %q: %s", status, text)
			}
			return nil
		}
	}
	eventually(t, alertname+" pages", await("firing", pod))
	command := regexp.MustCompile(`(?m)^kubectl .*` + pod + `.*$`).FindString(text)
	kubectl, err := lab.Tool("kubectl")
	must(t, err)
	done := runProgram(t, "", "/bin/sh", "-c", fmt.Sprintf("export PATH=%s KUBECONFIG=%s; %s", filepath.Dir(kubectl), o.kubeconfig, command))
	if !strings.Contains(done.stdout, "Fix:") {
		t.Fatalf("%s gave no fix:\n%s%s", command, done.stdout, done.stderr)
	}
	_, rest, _ := strings.Cut(text, command)
	direct := regexp.MustCompile(`(?m)^curl .*$`).FindString(rest)
	fetched := runProgram(t, "", "/bin/sh", "-c", "export PATH=/usr/bin:/bin no_proxy=127.0.0.1; "+direct)
	requireSays(t, fetched.stdout, "Fix:")
	requireDelivered(t, alertname, text, pod)
	repair(done.stdout)
	// An alert ends with the text of the last exporter that reported it, which may be another.
	eventually(t, alertname+" ends", await("resolved", ""))
}

// requireDelivered holds the summary of an alert, and its paragraph about pod, against a golden file.
func requireDelivered(t *testing.T, alertname, text, pod string) {
	t.Helper()
	paragraphs := strings.Split(text, "\n\n")
	text = paragraphs[0] + "\n\n" + paragraphs[slices.IndexFunc(paragraphs, func(p string) bool { return strings.Contains(p, pod) })] + "\n"
	requireRecorded(t, alertname+".txt", text)
}

func requireRecorded(t *testing.T, name, text string) {
	t.Helper()
	for pattern, steady := range map[string]string{
		`:\d+/proxy`: ":<port>/proxy", `//[\d.:]+/status`: "//<address>/status",
		`\d{4}-\d\d-\d\d [\d:]+ UTC`: "<time>", `key ID [0-9A-F:]+`: "key ID <id>",
	} {
		text = regexp.MustCompile(pattern).ReplaceAllString(text, steady)
	}
	golden := filepath.Join("testdata", "alerts", name)
	if *update {
		must(t, errors.Join(os.MkdirAll(filepath.Dir(golden), 0o755), os.WriteFile(golden, []byte(text), 0o644)))
	}
	if want := readFile(t, golden); goldensApply() && text != want {
		t.Errorf("want:\n%s\ngot:\n%s", want, text)
	}
}

func podProxy(t *testing.T, targets []monitoring.Target) (kubeconfig string) {
	t.Helper()
	mux := http.NewServeMux()
	for _, target := range targets {
		_, port, _ := strings.Cut(target.Address, ":")
		prefix := fmt.Sprintf("/api/v1/namespaces/monitoring/pods/%s:%s/proxy", target.Pod(), port)
		mux.Handle(prefix+"/", http.StripPrefix(prefix, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: target.Address})))
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return writeFile(t, "kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c,
  clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}]}`, server.URL))
}
