//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/monitoring"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

// speedup is how much faster than shipped the durations of alerts pass.
const speedup = 10

// pagedCluster is dressed as OpenShift, has two nodes, and is fully monitored.
type pagedCluster struct {
	*openShift
	stack    *monitoring.Stack
	exporter exporter
	// trustSigner decides whether the API server takes the second node's certificate.
	trustSigner func(t *testing.T, trusted bool)
}

func TestEachKindOfOutagePagesOnce(t *testing.T) {
	t.Parallel()
	p := startPagedCluster(t)

	t.Run("brief denials page no one", p.briefDenials)
	t.Run("permissions and signers are lost", func(t *testing.T) {
		const prefix = "secret/" + ocpManager + "/"
		allowManager, allowCNI := p.forbidControllerManager(t), p.dropResource(t, "cni", "clusterinformations", "namespaces")
		restoreSigners := p.remove(t, prefix+"csr-signer", prefix+"service-account-private-key-6")
		removePod := p.failMount(t, ocpManager+"-operator", "secret", "operator-token", "operator-x7k2p")
		p.requireOnePage(t, func() { allowManager(); allowCNI(); restoreSigners(); removePod() }, map[string]string{
			"PermissionDenied kube-controller-manager": "ClusterRole system:kube-controller-manager",
			"PermissionDenied calico-cni":              "",
			"PermissionDenied legacy-cni":              "get namespaces",
			"ObjectMissing kube-controller-manager":    "csr-signer",
			"ObjectMissing system-pods":                "",
		})
	})
	t.Run("a role and a client CA are lost", func(t *testing.T) {
		p.kubectl(t, "delete", "clusterrole", "cni")
		repair := func() { p.apply(t, cniCast) }
		alerts := map[string]string{"BindingBroken legacy-cni": "ClusterRoleBinding cni-nodes", "PermissionDenied calico-cni": ""}
		// An older server must restart to drop a CA, and at this speed that rightly pages too.
		if p.Minor() >= 29 {
			p.trustSigner(t, false)
			restore := p.remove(t, "configmap/"+ocpManaged+"/csr-controller-ca")
			repair = func() { p.apply(t, cniCast); restore(); p.trustSigner(t, true) }
			alerts["CredentialRejected kubelet"], alerts["ObjectMissing kube-controller-manager"] = "", "csr-controller-ca"
		}
		p.requireOnePage(t, repair, alerts)
	})
	t.Run("the brief denials have made a ticket", func(t *testing.T) {
		eventually(t, "a ticket is delivered", func() error {
			var got []string
			for _, sent := range p.stack.Delivered() {
				for _, alert := range sent.Alerts {
					if alert.Labels["component"] == "flapping" {
						got = append(got, sent.Receiver+" "+string(alert.Labels["alertname"]))
					}
				}
			}
			if !slices.Equal(slices.Compact(got), []string{"tickets KubeAuthRecurringDenials"}) {
				return fmt.Errorf("got %q", got)
			}
			return nil
		})
	})
	t.Run("every dashboard query has had data", p.dashboardsHaveData)
}

func startPagedCluster(t *testing.T) pagedCluster {
	c := startCluster(t, lab.Options{})
	o := &openShift{cluster: c}
	o.installCRDs(t)
	o.install(t)
	c.installOperator(t, "widgets")
	c.apply(t, cniCast)
	c.kubectl(t, "create", "clusterrolebinding", "cni-nodes", "--clusterrole=cni", "--group=system:nodes")

	c.kubectl(t, "create", "clusterrole", "flapping", "--verb=get", "--resource=pods,services")
	c.kubectl(t, "create", "clusterrolebinding", "flapping", "--clusterrole=flapping", "--user=flapping")

	rke1 := c.rke1Worker(t)
	rke1.write(t, hostCNIConf, calicoConflist(rke1NodeKubeconfig, canalIPAM))

	signed, signer := c.copyHost(t).asWorker(t), pkitest.NewCA(t, "kube-csr-signer")
	leaf := signer.Issue(t, "system:node:"+lab.NodeName, pkitest.Groups("system:nodes"))
	signed.write(t, hostKubeletPEM, slices.Concat(leaf.PEM(), leaf.KeyPEM(t)))
	c.installCalico(t, signed, "cni", canalIPAM)
	clusterCA := signed.read(t, hostClusterCA)
	trustSigner := func(t *testing.T, trusted bool) {
		if trusted {
			c.trustClients(t, clusterCA, signer.PEM())
		} else {
			c.trustClients(t, clusterCA)
		}
	}
	trustSigner(t, true)
	c.requireServed(t, signed.kubeletKubeconfig(t), "/api/v1/nodes/"+lab.NodeName)

	e := c.serve(t, "--interval=6s", "--config.file", writeFile(t, "config.yaml", `
disable: [kube-scheduler]
components:
  - name: legacy-cni
    identity: {user: "system:node", groups: ["system:nodes"]}
    rules: [{apiGroups: [""], resources: [namespaces], verbs: [get]}]
  - name: flapping
    identity: {user: flapping}
    rules: [{apiGroups: [""], resources: [pods], verbs: [get], severity: warning}]
`))
	stack := monitoring.Start(t, "../deploy/alerts", speedup,
		monitoring.Target{Address: e.address},
		monitoring.Target{Address: rke1.serve(t, "--interval=2s").address, Node: "rke1"},
		monitoring.Target{Address: signed.serve(t, "--interval=2s").address, Node: "signed"},
	)
	return pagedCluster{openShift: o, stack: stack, exporter: e, trustSigner: trustSigner}
}

// requireOnePage follows faults that are in place through their repair. alerts has words of each alert's
// description. A pager keeps one incident for a group of alerts, until that group resolves.
func (p pagedCluster) requireOnePage(t *testing.T, repair func(), alerts map[string]string) {
	t.Helper()
	before := len(p.stack.Delivered())
	pages := func() []monitoring.Notification {
		return slices.DeleteFunc(p.stack.Delivered()[before:], func(n monitoring.Notification) bool { return n.Receiver != "pager" })
	}
	paged := func() error {
		described, ended := map[string]string{}, map[string]bool{}
		for _, page := range pages() {
			for _, alert := range page.Alerts {
				name := fmt.Sprintf("%s %s", strings.TrimPrefix(string(alert.Labels["alertname"]), "KubeAuth"), alert.Labels["component"])
				switch {
				case alert.Status != "firing": // Prometheus repeats an earlier outage's resolution for a while.
					ended[name] = described[name] != ""
				case ended[name]:
					return fmt.Errorf("%s has ended and fired again", name)
				default:
					described[name] += string(alert.Annotations["description"])
				}
			}
		}
		if !maps.EqualFunc(described, alerts, strings.Contains) {
			return fmt.Errorf("want %q, got %q", alerts, described)
		}
		return nil
	}
	eventually(t, "the pager has the alerts", paged)

	repair()
	eventually(t, "the page resolves", func() error {
		if sent := pages(); sent[len(sent)-1].Status != "resolved" {
			return errors.New("it still fires")
		}
		return nil
	})
	must(t, paged())
	sent := pages()
	for _, page := range sent[:len(sent)-1] {
		if page.Status != "firing" || page.GroupKey != sent[0].GroupKey {
			t.Errorf("more than one incident: %+v", sent)
		}
	}
}

// briefDenials uses a warning: on a busy machine, a repair can take longer than a failure needs to page.
// The cluster is otherwise healthy, for longer than any alert on a problem takes to reach the pager.
func (p pagedCluster) briefDenials(t *testing.T) {
	for episode := range 3 {
		if episode > 0 {
			// Far enough apart that Prometheus cannot take them for one long denial.
			time.Sleep(3 * time.Minute / speedup)
		}
		repair := p.dropResource(t, "flapping", "pods")
		p.exporter.await(t, 0, "kubeauth_permission_allowed", "component", "flapping")
		repair()
		p.exporter.awaitSilence(t)
	}
	if delivered := p.stack.Delivered(); len(delivered) > 0 {
		t.Fatalf("a healthy cluster delivered %+v", delivered)
	}
}

func (p pagedCluster) dashboardsHaveData(t *testing.T) {
	files, err := filepath.Glob("../dashboards/*.json")
	if err != nil || len(files) != 4 {
		t.Fatalf("want four dashboards, got %v, %v", files, err)
	}
	for _, file := range files {
		var dashboard struct {
			Panels     []struct{ Targets []struct{ Expr string } }
			Templating struct{ List []struct{ Query string } }
		}
		content, err := os.ReadFile(file)
		must(t, err)
		must(t, json.Unmarshal(content, &dashboard))
		var queries []string
		for _, panel := range dashboard.Panels {
			for _, target := range panel.Targets {
				queries = append(queries, target.Expr)
			}
		}
		for _, variable := range dashboard.Templating.List {
			if m := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Query); m != nil {
				queries = append(queries, fmt.Sprintf(`%s unless on (%s) vector(1)`, m[1], m[2]))
			}
		}
		for _, query := range queries {
			hasData, err := p.stack.HasData(t.Context(), regexp.MustCompile(`\$\w+`).ReplaceAllString(query, ".*"))
			if !hasData {
				t.Errorf("%s: no data for %s (%v)", file, query, err)
			}
		}
	}
}
