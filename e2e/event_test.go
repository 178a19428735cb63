//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// stuckPods makes pending pods, each with the warning that its kubelet would send.
func (c cluster) stuckPods(t *testing.T, namespace, volumes, reason, message string, age time.Duration, names ...string) (remove func()) {
	t.Helper()
	manifest := fmt.Sprintf("apiVersion: v1\nkind: ServiceAccount\nmetadata: {namespace: %s, name: stuck}\n", namespace)
	for _, name := range names {
		manifest += fmt.Sprintf(`---
apiVersion: v1
kind: Pod
metadata: {namespace: %[1]s, name: %[2]s}
spec: {serviceAccountName: stuck, automountServiceAccountToken: false, containers: [{name: c, image: none}], volumes: [%[3]s]}
---
apiVersion: v1
kind: Event
metadata: {namespace: %[1]s, name: %[2]s}
involvedObject: {kind: Pod, namespace: %[1]s, name: %[2]s}
type: Warning
reason: %[4]s
message: %[5]q
lastTimestamp: %[6]q
`, namespace, name, volumes, reason, message, time.Now().Add(-age).UTC().Format(time.RFC3339))
	}
	c.apply(t, manifest)
	return func() { c.kubectl(t, append([]string{"-n", namespace, "delete", "pod", "--wait=false"}, names...)...) }
}

// failMount makes pods that wait for a secret or a configmap.
func (c cluster) failMount(t *testing.T, namespace, kind, name string, pods ...string) (remove func()) {
	t.Helper()
	volume := map[string]string{"secret": "{name: v, secret: {secretName: %s}}", "configmap": "{name: v, projected: {sources: [{configMap: {name: %s}}]}}"}[kind]
	message := fmt.Sprintf(`MountVolume.SetUp failed for volume "v" : %s %q not found`, kind, name)
	return c.stuckPods(t, namespace, fmt.Sprintf(volume, name), "FailedMount", message, time.Minute, pods...)
}

// failSandbox makes pods whose events quote the real refusal of a GET of path.
func (c cluster) failSandbox(t *testing.T, kubeconfig, path string, pods ...string) (remove func()) {
	t.Helper()
	c.requireRefused(t, kubeconfig, path, "Forbidden")
	_, refusal := c.Kubectl(t.Context(), "", "--kubeconfig", kubeconfig, "get", "--raw", path)
	_, words, _ := strings.Cut(refusal.Error(), "(Forbidden): ")
	message := fmt.Sprintf(`Failed to create pod sandbox: rpc error: code = Unknown desc = plugin type="calico" failed (add): %q`, words)
	return c.stuckPods(t, "kube-system", "", "FailedCreatePodSandBox", message, time.Minute, pods...)
}

func (c cluster) sandboxIsRefused(t *testing.T) {
	const (
		information = "/apis/crd.projectcalico.org/v1/clusterinformations/default"
		namespace   = "/api/v1/namespaces/kube-system"
	)
	cni := c.userKubeconfig(t, "system:node", "system:nodes")
	defer c.failSandbox(t, cni, information, "dns-a1", "dns-b2")()
	defer c.failSandbox(t, cni, namespace, "metrics-c3")()

	broken := c.check(t)
	cause := want{check: report.CheckEvent, status: report.Failing, reason: report.ReasonDenied, says: []string{"2 requests", "dns-a1", "Pod networking is down", "Caution:"}}
	broken.requireProblems(t, cause)
	broken.requireConsequences(t, cause,
		want{
			check: report.CheckEvent, target: "get clusterinformations.crd.projectcalico.org as system:node", status: report.Failing, reason: report.ReasonDenied,
			says: []string{"clusterinformations.crd.projectcalico.org default", "dns-a1", "dns-b2", "gives no groups", "system:nodes", "Pod networking is down"},
		},
		want{check: report.CheckEvent, target: "get namespaces as system:node", reason: report.ReasonDenied})

	watched := c.checkWithoutStock(t, "--config.file", writeFile(t, "config.yaml", `
components:
  - name: cni
    identity: {user: "system:node", groups: ["system:nodes"]}
    rules: [{apiGroups: [""], resources: [namespaces], verbs: [get]}]
`))
	watched.requireProblems(t, want{component: "cni"}, want{check: report.CheckEvent, target: "clusterinformations"})

	c.mend(t, broken, cause, withoutStock(t))
	c.requireServed(t, cni, "/api/v1/namespaces/default")
	c.requireRefused(t, cni, information, "NotFound")

	// A grant to the group that no event names repairs them too.
	c.revokePasted(t)
	c.requireRefused(t, cni, information, "Forbidden")
	c.apply(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: cni}
rules:
  - {apiGroups: [crd.projectcalico.org], resources: [clusterinformations], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
`)
	c.kubectl(t, "create", "clusterrolebinding", "cni", "--clusterrole=cni", "--group=system:nodes")
	c.requireServed(t, cni, "/api/v1/namespaces/default")
	c.requireRefused(t, cni, information, "NotFound")
	c.checkWithoutStock(t).requireSilent(t)
}

func (o *openShift) mountsFail(t *testing.T) {
	const system = "kube-system"
	// None of these is a lead that holds.
	o.failMount(t, system, "secret", "a", "gone")()
	o.failMount(t, system, "secret", "b", "started")
	o.kubectl(t, "-n", system, "patch", "pod", "started", "--subresource=status", "-p", `{"status":{"phase":"Running"}}`)
	o.failMount(t, "default", "secret", "c", "elsewhere")
	o.stuckPods(t, system, "{name: v, secret: {secretName: d}}", "FailedMount", `secret "d" not found`, time.Hour, "long-ago")
	o.stuckPods(t, system, "", "FailedMount", `secret "e" not found`, time.Minute, "mounts-nothing")

	defer o.failMount(t, system, "configmap", "settings", "agent-a1", "agent-b2")()
	o.checkModestly(t).requireProblems(t, want{
		check: report.CheckEvent, target: "configmap/kube-system/settings", status: report.Failing, reason: report.ReasonMissing, says: []string{"agent-a1", "agent-b2"},
	})
	required := o.checkWithoutStock(t, "--config.file", writeFile(t, "config.yaml", "components: [{name: agent, required: [{configMap: {namespace: kube-system, name: settings}}]}]"))
	required.requireProblems(t, want{check: report.CheckRequired, component: "agent"})
	requireFollows(t, required, want{check: report.CheckEvent, target: "settings"}, report.CheckRequired)

	o.kubectl(t, "-n", system, "create", "configmap", "settings")
	mended := o.checkModestly(t)
	mended.requireSilent(t)
	if found := slices.Concat(required.matching(want{check: report.CheckOpenShift}), mended.matching(want{check: report.CheckOpenShift})); len(found) > 0 {
		t.Errorf("this is not OpenShift, and got %v", found)
	}
}
