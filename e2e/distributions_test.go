//go:build e2e

package e2e

import (
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/hosttree"
	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// workerSeriesBudget is paid once for every node of a cluster.
const workerSeriesBudget = 100

// treeFaults name the file that each kind of fault strikes.
type treeFaults struct {
	role                      hosttree.Role
	expired, foreign, missing string
	// fix is a pattern for advice that fits the distribution.
	fix string
}

type distributionCase struct {
	layout   hosttree.Distribution
	detected string
	nodes    []treeFaults
}

func distributionCases() []distributionCase {
	const (
		worker, controlPlane = hosttree.Worker, hosttree.ControlPlane

		client   = "/var/lib/kubelet/pki/kubelet-client-current.pem"
		serving  = "/var/lib/kubelet/pki/kubelet-server-current.pem"
		k8s      = "/etc/kubernetes/"
		ssl      = k8s + "ssl/"
		pods     = k8s + "static-pod-resources/"
		talos    = "/system/secrets/kubernetes/"
		eksCA    = k8s + "pki/ca.crt"
		gkeCA    = "/etc/srv/kubernetes/pki/ca-certificates.crt"
		snap     = "/var/snap/microk8s/current/"
		k0s      = "/var/lib/k0s/"
		k0sStore = k0s + "kubelet/pki/"
	)
	rancher := func(name string) []treeFaults {
		agent, tls := "/var/lib/rancher/"+name+"/agent/", "/var/lib/rancher/"+name+"/server/tls/"
		return []treeFaults{
			{worker, agent + "client-kubelet.crt", agent + "serving-kubelet.crt", agent + "client-kube-proxy.crt", name + `-agent`},
			{controlPlane, tls + "client-scheduler.crt", tls + "client-controller.crt", tls + "etcd/peer-server-client.crt", `(restart|stop) ` + name},
		}
	}
	return []distributionCase{
		{hosttree.Kubeadm, "kubeadm", []treeFaults{
			{worker, client, client, client, `kubeadm`},
			{controlPlane, k8s + "scheduler.conf", k8s + "pki/front-proxy-client.crt", k8s + "pki/apiserver-etcd-client.crt", `kubeadm`},
		}},
		{hosttree.Kubespray, "kubeadm", []treeFaults{
			{worker, client, client, client, `kubeadm`},
			{controlPlane, ssl + "apiserver-kubelet-client.crt", "/etc/ssl/etcd/ssl/member-node-1.pem", ssl + "front-proxy-client.crt", `kubeadm|(?i)kubespray`},
		}},
		{hosttree.RKE1, "rke1", []treeFaults{
			{worker, ssl + "kube-node.pem", ssl + "kube-proxy.pem", ssl + "kube-node-key.pem", `rke (cert|up)`},
			{controlPlane, ssl + "kube-scheduler.pem", ssl + "kube-apiserver-proxy-client.pem", ssl + "kube-controller-manager.pem", `rke (cert|up)`},
		}},
		{hosttree.RKE1Opt, "rke1", []treeFaults{
			{worker, "/opt/rke" + ssl + "kube-node.pem", "/opt/rke" + ssl + "kube-proxy.pem", "/opt/rke" + ssl + "kube-node-key.pem", `rke (cert|up)`},
		}},
		{hosttree.RKE2, "rke2", rancher("rke2")},
		{hosttree.K3s, "k3s", rancher("k3s")},
		{hosttree.OpenShift, "openshift", []treeFaults{
			{worker, client, client, client, `\boc `},
			{
				controlPlane, pods + "kube-apiserver-pod-10/secrets/etcd-client/tls.crt",
				pods + "kube-controller-manager-certs/secrets/kube-controller-manager-client-cert-key/tls.crt",
				pods + "kube-apiserver-certs/secrets/aggregator-client/tls.crt", `\boc `,
			},
		}},
		{hosttree.Talos, "talos", []treeFaults{
			{worker, client, client, client, `talosctl`},
			{controlPlane, talos + "kube-scheduler/kubeconfig", talos + "kube-apiserver/front-proxy-client.crt", "/system/secrets/etcd/peer.crt", `talosctl`},
		}},
		{hosttree.K0s, "k0s", []treeFaults{
			{worker, k0sStore + "kubelet-server-current.pem", k0sStore + "kubelet-client-current.pem", k0sStore + "kubelet-client-current.pem", `k0s`},
			{controlPlane, k0s + "pki/ccm.conf", k0s + "pki/apiserver-etcd-client.crt", k0s + "pki/front-proxy-client.crt", `k0s`},
		}},
		{hosttree.MicroK8s, "microk8s", []treeFaults{
			{worker, snap + "credentials/proxy.config", "", "", `microk8s`},
			{controlPlane, snap + "credentials/scheduler.config", snap + "certs/front-proxy-client.crt", snap + "certs/front-proxy-client.key", `microk8s`},
		}},
		// These hold no leaf whose verifier is in sight, and never reach the server.
		{hosttree.EKS, "eks", []treeFaults{{worker, serving, "", eksCA, `get csr|replace its instance`}}},
		{hosttree.Bottlerocket, "bottlerocket", []treeFaults{{worker, serving, "", eksCA, `get csr|replace its instance`}}},
		{hosttree.GKE, "gke", []treeFaults{{worker, serving, "", gkeCA, `get csr|gcloud`}}},
		{hosttree.AKS, "aks", []treeFaults{{worker, client, client, k8s + "certs/ca.crt", `az (aks|vmss)`}}},
	}
}

func TestDistributions(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	trees := hosttree.Prepare(t, c.Cluster)

	for _, d := range distributionCases() {
		t.Run(string(d.layout), func(t *testing.T) {
			trees.Grant(t, d.layout)
			for _, node := range d.nodes {
				t.Run(string(node.role), func(t *testing.T) {
					build := func(t *testing.T) *hosttree.Tree { return hosttree.Build(t, t.TempDir(), d.layout, node.role, trees) }
					t.Run("healthy", func(t *testing.T) {
						tree := build(t)
						got := host{root: tree.Root}.check(t)
						got.require(t, detected(d.detected, node.role))
						requireNoOtherServer(t, got, c.API.URL)
						requireReviewed(t, got, tree, node.role)
						// OpenShift's static pods have kubeconfigs that work only inside
						// them, and its API server picks a certificate by name.
						if d.layout != hosttree.OpenShift || node.role == hosttree.Worker {
							requireConnected(t, got, tree, node.role)
						}
						requireTreeExported(t, tree, node.role)
						got.requireSilent(t)
					})
					node.run(t, build)
				})
			}
		})
	}

	t.Run("the flag overrides detection", func(t *testing.T) {
		// A host that was once a k3s agent, or once joined by kubeadm.
		trees.Grant(t, hosttree.Kubeadm)
		h := host{root: t.TempDir()}
		hosttree.Build(t, h.root, hosttree.Kubeadm, hosttree.Worker, trees)
		const stale = "/var/lib/rancher/k3s/agent/client-kubelet.crt"
		hosttree.Build(t, h.root, hosttree.K3s, hosttree.Worker, trees).Expire(t, stale)

		asKubeadm := h.check(t, "--distribution=kubeadm")
		asKubeadm.require(t, detected("kubeadm", hosttree.Worker))
		asKubeadm.requireSilent(t)
		h.check(t, "--distribution=k3s").requireProblems(t, want{target: stale, reason: report.ReasonExpired})

		absent := h.check(t, "--distribution=rke2")
		absent.requireProblems(t, want{check: report.CheckDiscovery, says: []string{"Found no", "rke2"}})
		absent.requireExit(t, 3)
	})

	t.Run("an empty host", func(t *testing.T) {
		got := host{root: t.TempDir()}.check(t)
		got.requireProblems(t, want{check: report.CheckDiscovery, status: report.Unknown, says: []string{"Found no", "--host.root"}})
		got.requireExit(t, 3)
	})
}

func detected(distribution string, role hosttree.Role) want {
	return want{check: report.CheckDiscovery, status: report.OK, says: []string{"is a " + string(role), "distribution is " + distribution + "."}}
}

type treeFault struct {
	reason report.Reason
	file   string
	strike func(*hosttree.Tree, testing.TB, string)
}

// credential is the same for a certificate and its key.
func (f treeFault) credential() string {
	return strings.TrimSuffix(strings.TrimSuffix(f.file, path.Ext(f.file)), "-key")
}

// rounds groups the faults, so that no credential is struck twice in one round.
func (f treeFaults) rounds() (rounds [][]treeFault) {
	// Such a worker does not hold the CA that verifies its kubelet, so only the server can tell.
	foreign := report.ReasonUnknownAuthority
	if strings.HasSuffix(f.foreign, "kubelet-client-current.pem") {
		foreign = report.ReasonUnauthenticated
	}
	struck := map[string]int{}
	for _, fault := range []treeFault{
		{report.ReasonExpired, f.expired, (*hosttree.Tree).Expire},
		{foreign, f.foreign, (*hosttree.Tree).MakeForeign},
		{report.ReasonMissing, f.missing, (*hosttree.Tree).Remove},
	} {
		if fault.file == "" {
			continue
		}
		round := struck[fault.credential()]
		struck[fault.credential()]++
		if strings.HasPrefix(path.Base(fault.file), "ca") { // A missing CA would hide what follows from the others.
			round = len(rounds)
		}
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[round] = append(rounds[round], fault)
	}
	return rounds
}

// run tries each round on a tree of its own.
func (f treeFaults) run(t *testing.T, build func(*testing.T) *hosttree.Tree) {
	for _, faults := range f.rounds() {
		var reasons []string
		var problems []want
		for _, fault := range faults {
			reasons = append(reasons, string(fault.reason))
			problems = append(problems, want{status: report.Failing, reason: fault.reason})
		}
		t.Run(strings.Join(reasons, " and "), func(t *testing.T) {
			tree := build(t)
			for _, fault := range faults {
				fault.strike(tree, t, fault.file)
			}
			got := host{root: tree.Root}.check(t)
			got.requireProblems(t, problems...)
			got.requireExit(t, 2)
			for i, fault := range faults {
				root := got.root(t, problems[i])
				if !strings.Contains(root.Target+root.Message, fault.file) {
					t.Errorf("the problem does not name %s:\n%s", fault.file, got)
				}
				if !regexp.MustCompile(f.fix).MatchString(root.Fix.String()) {
					t.Errorf("the fix for %s does not match %q:\n%s", fault.file, f.fix, got)
				}
			}
		})
	}
}

// requireNoOtherServer catches a profile that uses a distribution's usual port
// where the host's own files name another.
func requireNoOtherServer(t *testing.T, got outcome, server string) {
	t.Helper()
	api, err := url.Parse(server)
	must(t, err)
	for _, match := range regexp.MustCompile(`(?:127\.0\.0\.1|localhost):(\d+)`).FindAllStringSubmatch(got.stdout, -1) {
		if match[1] != api.Port() {
			t.Fatalf("the exporter turned to %s, which is not the lab", match[0])
		}
	}
}

// requireReviewed tells a silence that is earned from one that is blind.
func requireReviewed(t *testing.T, got outcome, tree *hosttree.Tree, role hosttree.Role) {
	t.Helper()
	for _, component := range tree.Logins {
		got.require(t, want{check: report.CheckPermission, component: component, status: report.OK})
	}
	for _, component := range tree.Plugins {
		got.require(t, want{check: report.CheckCredential, component: component, status: report.Skipped, reason: report.ReasonExecPlugin})
	}
	if role == hosttree.ControlPlane {
		got.require(t, want{check: report.CheckPermission, component: "kube-apiserver-kubelet-client", status: report.OK})
	}
}

// requireConnected asserts that each credential was presented, and that the
// API server's certificate was compared with its file.
func requireConnected(t *testing.T, got outcome, tree *hosttree.Tree, role hosttree.Role) {
	t.Helper()
	for _, component := range tree.Logins {
		got.require(t, want{check: report.CheckCredential, component: component, status: report.OK})
	}
	if role == hosttree.ControlPlane {
		got.require(t, want{check: report.CheckServed, component: "kube-apiserver", status: report.OK})
	}
}

// requireTreeExported knows a certificate by its end, whatever its labels are.
func requireTreeExported(t *testing.T, tree *hosttree.Tree, role hosttree.Role) {
	t.Helper()
	scraped := host{root: tree.Root}.serve(t).scrape(t)
	ends := scraped.series("kubeauth_certificate_not_after_timestamp_seconds")
	for _, file := range slices.Sorted(maps.Keys(tree.InUse)) {
		if len(ends.valued(float64(tree.InUse[file].NotAfter.Unix()))) == 0 {
			t.Errorf("%s is in use and has no gauge", file)
		}
	}
	for file, cert := range tree.Leftovers {
		// A kubelet's self-signed certificate may have ended in the same second.
		found := ends.valued(float64(cert.NotAfter.Unix())).filter(func(s *model.Sample) bool {
			return string(s.Metric["subject_cn"]) == cert.Subject.CommonName
		})
		if len(found) > 0 {
			t.Errorf("%s is a leftover, and got %v", file, found)
		}
	}
	for _, component := range tree.Logins {
		if len(scraped.series("kubeauth_permission_allowed", "component", component)) == 0 {
			t.Errorf("%s has no series of its permissions", component)
		}
	}

	ours := scraped.filter(func(s *model.Sample) bool {
		return strings.HasPrefix(string(s.Metric[model.MetricNameLabel]), "kubeauth_")
	})
	t.Logf("%d series", len(ours))
	if role == hosttree.Worker && len(ours) > workerSeriesBudget {
		counts := map[model.LabelValue]int{}
		for _, sample := range ours {
			counts[sample.Metric[model.MetricNameLabel]]++
		}
		t.Errorf("%d series are over a worker's budget of %d: %v", len(ours), workerSeriesBudget, counts)
	}
}
