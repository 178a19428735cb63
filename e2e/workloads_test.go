//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestWorkloads(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	t.Run("a tenant raises nothing", c.tenantRaisesNothing)
	t.Run("a workload with a kubeconfig", c.workloadHasAKubeconfig)
	t.Run("diff covers the same workloads", c.diffCoversWorkloads)
	t.Run("a namespace that is being deleted", c.endingNamespaceIsSilent)

	t.Run("an unknown operator loses what it had", c.unknownOperatorLosesEach)
	t.Run("harm makes a loss failing", c.harmMakesItFailing)
	t.Run("an aggregated role", c.aggregatedRoleLosesAPart)
	t.Run("helm", c.helmRaisesNothing)
	t.Run("a state file that cannot be used", c.stateFileIsSetAside)

	t.Run("cluster-admin is taken from everyone", c.exposureIsRemoved)
	t.Run("a binding is recreated", c.bindingIsRecreated)
	t.Run("a name has a line break", c.nameHasALineBreak)
}

// With no controller-manager, the namespace stays half deleted.
func (c cluster) endingNamespaceIsSilent(t *testing.T) {
	unpinned(t)
	missing := want{component: "kube-ending/app", reason: report.ReasonMissing}
	c.apply(t, deployment("kube-ending", "app", "app", "image: example.org/app"))
	c.kubectl(t, "delete", "serviceaccount", "app", "--namespace=kube-ending")
	c.check(t).root(t, missing)
	c.kubectl(t, "delete", "namespace", "kube-ending", "--wait=false")
	if found := c.check(t).matching(missing); len(found) > 0 {
		t.Errorf("got %v", found)
	}
}

func (c cluster) tenantRaisesNothing(t *testing.T) {
	o := c.installOperator(t, "platform")
	defer o.uninstall(t)
	// With no controller-manager the role admin is empty, and this is more than it.
	c.apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: shop-system}}\n"+bindingOf("shop-system/owner", "cluster-admin", "User tenant"))
	tenant := func(stdin string, args ...string) {
		_, err := c.Kubectl(t.Context(), stdin, append(args, "--as=tenant", "--namespace=shop-system")...)
		must(t, err)
	}
	var manifests strings.Builder
	for _, w := range []struct{ name, account, image string }{
		{"cm", "cm", "example.org/team/cert-manager-controller"},
		{"dns", "kube-dns", "coredns/coredns"}, // Kubernetes binds an account of this name that does not exist.
		{"namesake", "platform", "example.org/widgets:1"},
	} {
		_, manifest, _ := strings.Cut(deployment("shop-system", w.name, w.account, "image: "+w.image), "}}\n")
		manifests.WriteString(strings.Replace(manifest, "\nmetadata: {",
			"\nmetadata: {annotations: {meta.helm.sh/release-name: platform, meta.helm.sh/release-namespace: kube-system}, ", 1))
	}
	manifests.WriteString(roleOf("shop-system/bait", "get", "secrets") +
		bindingOf("shop-system/bait", "shop-system/bait", "ServiceAccount platform-ns/platform", "Group system:nodes", "User system:kube-scheduler"))
	e := c.serve(t, "--interval=1s")
	e.awaitWatched(t, o.component())

	tenant(manifests.String()+`---
{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {serviceAccountName: platform, automountServiceAccountToken: false, containers: [{name: main, image: x}]}}
---
apiVersion: v1
kind: Event
metadata: {name: e}
type: Warning
reason: FailedCreatePodSandBox
involvedObject: {kind: Pod, namespace: shop-system, name: p}
message: 'secrets is forbidden: User "system:serviceaccount:shop-system:platform" cannot list resource "secrets" in API group "" at the cluster scope'
`, "create", "--validate=false", "-f", "-")
	tenant("", "delete", "serviceaccount", "cm")
	e.requireQuiet(t)
	tenant("", "delete", "role", "bait")
	e.requireQuiet(t)
	tenant("", "delete", "rolebinding", "bait")
	e.requireQuiet(t)

	if traces := e.scrape(t).series("kubeauth_problem_last_seen_timestamp_seconds"); len(traces) > 0 {
		t.Errorf("the tenant has raised %v", traces)
	}
	e.Kill()
	done := run(t, "check", "-v", "--kubeconfig", c.Kubeconfig)
	requireSays(t, done.stdout, "Watching 1 of 4 workloads: 1 by their bindings", "Deployment platform-ns/platform [bindings]")
	if done.exitCode != 0 || strings.Contains(done.stdout, "shop-system") {
		t.Errorf("want silence, and nothing of the tenant, got:\n%s", done.stdout)
	}
}

func (c cluster) workloadHasAKubeconfig(t *testing.T) {
	flannel := func(args string) outcome {
		c.apply(t, `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: flannel, namespace: kube-system}
spec:
  selector: {matchLabels: {app: flannel}}
  template:
    metadata: {labels: {app: flannel}}
    spec:
      containers: [{name: flannel, image: flannel/flannel, args: [`+args+`], volumeMounts: [{name: host, mountPath: /host}]}]
      volumes: [{name: host, hostPath: {path: /etc/kubernetes}}]`)
		return c.check(t)
	}
	defer c.kubectl(t, "delete", "daemonset", "flannel", "--namespace=kube-system")
	unseen := flannel("--kubeconfig-file=/host/flannel.conf")
	unseen.requireSilent(t)
	unseen.require(t, want{component: "flannel", status: report.Skipped, says: []string{"/etc/kubernetes/flannel.conf", "the cluster scope cannot read"}})

	asNode := flannel("--kubeconfig-file=/host/kubelet.conf")
	if c.Minor() < 32 {
		asNode.requireSilent(t)
		return
	}
	kubelet := c.copyHost(t).kubeletKubeconfig(t)
	c.requireRefused(t, kubelet, "/api/v1/nodes", "Forbidden")
	asNode.requireProblems(t, want{component: "flannel", says: []string{"system:node:", "list nodes", "grants to every node"}})
	defer c.revokePasted(t)
	c.mend(t, asNode, want{component: "flannel"})
	c.requireServed(t, kubelet, "/api/v1/nodes")
}

func (c cluster) diffCoversWorkloads(t *testing.T) {
	c.apply(t, deployment("argocd", "argocd-dex", "argocd-dex", "image: example.org/dex"))
	defer c.kubectl(t, "delete", "deployment", "argocd-dex", "--namespace=argocd")
	c.apply(t, roleOf("argocd/dex", "get", "secrets, configmaps")+
		bindingOf("argocd/dex", "argocd/dex", "ServiceAccount argocd/argocd-dex", "User someone"))
	before := writeFile(t, "before.json", c.snapshot(t))

	c.kubectl(t, "patch", "role", "dex", "--namespace=argocd", "-p", `{"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]}`)
	got := outcomeOf(t, run(t, "diff", "--output=json", "--kubeconfig", c.Kubeconfig, before))
	got.requireProblems(t, want{component: "service account argocd/argocd-dex", target: "get secrets in argocd"})
	got.requireExit(t, 1)
	got.require(t, want{check: report.CheckCoverage, says: []string{"Left out: the grants of"}})
}
