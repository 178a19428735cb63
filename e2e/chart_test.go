//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

const (
	chartDir = "../deploy/helm/kube-auth-exporter"
	release  = "kube-auth-exporter"

	everythingOn = "node.controlPlane.enabled=true,monitors.enabled=true,prometheusRule.enabled=true,dashboards.enabled=true," +
		"networkPolicy.enabled=true,web.secretName=web,rbac.openShiftSecrets=true,commonLabels.release=stack," +
		"node.controlPlane.auditLog=/var/log/kubernetes/audit.log,rbac.podLogs=true,rbac.secrets={default/signer},rbac.impersonate.users={jane},cluster.apiServer.host=192.0.2.1"
)

// rendered is the output of helm template.
type rendered string

// runHelm turns the collection of garbage off, which would be about a third of each short run.
func runHelm(t *testing.T, args ...string) (string, error) {
	t.Helper()
	helm, err := lab.Tool("helm")
	must(t, err)
	command := exec.CommandContext(t.Context(), helm, args...)
	command.Env = []string{"HOME=" + t.TempDir(), "GOGC=off"}
	output, err := command.CombinedOutput()
	return string(output), err
}

func helmTemplate(t *testing.T, args ...string) (string, error) {
	t.Helper()
	return runHelm(t, append([]string{"template"}, args...)...)
}

// renders holds the chart as it was rendered, by the quoted arguments.
var renders sync.Map

func (c cluster) render(t *testing.T, settings ...string) rendered {
	t.Helper()
	args := []string{release, chartDir, "--namespace", release, "--kube-version", c.Version, "--skip-tests"}
	for _, setting := range settings {
		args = append(args, "--set", setting)
	}
	key := fmt.Sprintf("%q", args)
	if known, ok := renders.Load(key); ok {
		return known.(rendered)
	}
	output, err := helmTemplate(t, args...)
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	renders.Store(key, rendered(output))
	return rendered(output)
}

// requireAdmitted has the API server try the objects of all these manifests, and those that are alike only once.
func (c cluster) requireAdmitted(t *testing.T, manifests ...string) {
	t.Helper()
	objects := sortedSet(strings.Split(strings.Join(manifests, "\n---\n"), "\n---\n"))
	_, err := c.Kubectl(t.Context(), strings.Join(objects, "\n---\n"), "apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", "-")
	if err != nil {
		t.Error(err)
	}
}

// startControllers starts a controller-manager with these controllers, and those that the lab waits for.
func (c cluster) startControllers(t *testing.T, names ...string) {
	t.Helper()
	names = append(names, "serviceaccount", "serviceaccount-token", "root-ca-cert-publisher")
	must(t, c.StartControllerManager(t.Context(), "--controllers="+strings.Join(names, ",")))
}

func TestChart(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	c.startControllers(t, "deployment", "replicaset", "daemonset", "garbagecollector", "bootstrapsigner")
	for _, from := range oldReleases {
		t.Run("upgrade from "+from.commit, func(t *testing.T) {
			c.upgradeAndRollBack(t, chartAt(t, from.commit), from.values)
		})
	}

	if c.Minor() >= 21 {
		c.kubectl(t, "apply", "--validate=false", "-k", "../deploy/manifests")
	} else {
		c.kubectl(t, "apply", "--validate=false", "-f", "../deploy/manifests/namespace.yaml")
		c.apply(t, string(c.render(t)))
	}
	t.Run("the API server admits it", c.chartIsAdmitted)
	t.Run("the usual values arrive in a subchart too", c.chartTakesUsualValues)
	t.Run("installed elsewhere, the binary checks the lab", c.installedBinaryWorks)
}

func (c cluster) chartIsAdmitted(t *testing.T) {
	var needed string
	for _, name := range []string{"config-managed", "kube-apiserver", "kube-apiserver-operator", "kube-controller-manager", "kube-controller-manager-operator", "kube-scheduler"} {
		needed += "---\n{apiVersion: v1, kind: Namespace, metadata: {name: openshift-" + name + "}}\n"
	}
	for _, crd := range [][3]string{
		{"monitoring.coreos.com", "ServiceMonitor", "Namespaced"},
		{"monitoring.coreos.com", "PodMonitor", "Namespaced"},
		{"monitoring.coreos.com", "PrometheusRule", "Namespaced"},
		{"security.openshift.io", "SecurityContextConstraints", "Cluster"},
	} {
		needed += fmt.Sprintf(`---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[4]s.%[1]s}, spec: {
  group: %[1]s, scope: %[3]s, names: {kind: %[2]s, plural: %[4]s},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
`, crd[0], crd[1], crd[2], strings.ToLower(strings.TrimSuffix(crd[1], "s"))+"s")
	}
	c.apply(t, needed)
	c.kubectl(t, "wait", "--for=condition=Established", "crd", "--all")
	// Each distribution is to be admitted as a new install, not as a change to this one.
	c.kubectl(t, "-n", release, "delete", "deployments,daemonsets", "--all")

	var schema struct {
		Properties struct{ Distribution struct{ Enum []string } }
	}
	must(t, json.Unmarshal([]byte(readFile(t, chartDir+"/values.schema.json")), &schema))
	var manifests []string
	for _, distribution := range schema.Properties.Distribution.Enum {
		manifests = append(manifests, string(c.render(t, everythingOn, "distribution="+distribution, "cluster.stateVolume.persistentVolumeClaim.claimName=state")))
	}
	c.requireAdmitted(t, manifests...)

	if c.Minor() < 23 {
		return // There is no Pod Security admission yet.
	}
	c.kubectl(t, "label", "--overwrite", "namespace", release, "pod-security.kubernetes.io/enforce=restricted")
	for component, admitted := range map[string]bool{"cluster": true, "worker": false} {
		pod, err := json.Marshal(corev1.Pod{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
			ObjectMeta: metav1.ObjectMeta{Name: component, Namespace: release},
			Spec:       c.render(t, everythingOn).specs()[component],
		})
		must(t, err)
		if _, err := c.Kubectl(t.Context(), string(pod), "create", "--dry-run=server", "-f", "-"); (err == nil) != admitted {
			t.Errorf("under restricted, the %s pod: %v", component, err)
		}
	}
}

func TestChartFiles(t *testing.T) {
	t.Parallel()
	manifests, err := exec.CommandContext(t.Context(), "../scripts/manifests.sh").Output()
	must(t, err)
	if diff := cmp.Diff(readFile(t, "../deploy/manifests/kube-auth-exporter.yaml"), string(manifests)); diff != "" {
		t.Errorf("the manifests are out of date; run make generate:\n%s", diff)
	}

	for _, mistake := range []string{
		"cluster.replicaz=3", "distribution=minishift", "node.extraHostPaths={/var/lib/kubelet/pods}",
		"node.controlPlane.enabled=true,node.controlPlane.auditLog=/var/lib/kubelet/audit.log", "node.controlPlane.auditLog=/audit.log",
		"prometheusRule.enabled=true,prometheusRule.disabled={KubeAuthTypo}", "cluster.config.disabled={coredns}", "node.config.components[0].rules[0].verb={get}",
	} {
		if _, err := helmTemplate(t, chartDir, "--set", mistake); err == nil {
			t.Errorf("the chart takes %s", mistake)
		}
	}

	output, err := helmTemplate(t, chartDir, "--show-only", "templates/prometheusrule.yaml", "--set",
		"prometheusRule.enabled=true,prometheusRule.disabled={KubeAuthProblem},prometheusRule.overrides.KubeAuthExporterDown.for=42m,externalURL=https://auth.example/")
	must(t, err)
	var rule struct{ Spec json.RawMessage }
	must(t, yaml.Unmarshal([]byte(output), &rule))
	if output, err := tool(t, "promtool", "check", "rules", writeFile(t, "rules.json", string(rule.Spec))); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	if strings.Contains(output, "alert: KubeAuthProblem") || strings.Count(output, "for: 42m") != 1 ||
		!strings.Contains(output, "runbook_url: https://auth.example/runbooks/KubeAuthChainBroken\n") || !strings.Contains(output, "https://auth.example/status#") {
		t.Errorf("the settings did not apply:\n%s", output)
	}
}
