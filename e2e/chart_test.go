//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/hosttree"
	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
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

func (c cluster) render(t *testing.T, settings ...string) rendered {
	t.Helper()
	args := []string{"template", release, chartDir, "--namespace", release, "--kube-version", c.Version}
	for _, setting := range settings {
		args = append(args, "--set", setting)
	}
	output, err := tool(t, "helm", args...)
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return rendered(output)
}

// pod returns the pod template of the Deployment or a DaemonSet.
func (r rendered) pod(t *testing.T, component string) corev1.PodTemplateSpec {
	t.Helper()
	for document := range strings.SplitSeq(string(r), "\n---\n") {
		var workload appsv1.DaemonSet
		if yaml.Unmarshal([]byte(document), &workload) == nil && workload.Spec.Template.Labels["app.kubernetes.io/component"] == component {
			return workload.Spec.Template
		}
	}
	t.Fatalf("no workload of component %s", component)
	return corev1.PodTemplateSpec{}
}

// flagsOf returns a pod's flags, less its address, with its mounts moved to where the test has them.
func flagsOf(t *testing.T, pod corev1.PodTemplateSpec, hostRoot string) []string {
	t.Helper()
	moved := strings.NewReplacer("/etc/kube-auth-exporter/config/config.yaml", writeFile(t, "config.yaml", "{}"), "=/host", "="+hostRoot)
	var flags []string
	for _, arg := range pod.Spec.Containers[0].Args[1:] {
		if !strings.HasPrefix(arg, "--web.listen-address") {
			flags = append(flags, moved.Replace(arg))
		}
	}
	return flags
}

func TestChart(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{ControllerManager: true})
	must(t, c.InstallAddons(t.Context()))
	if c.Minor() >= 21 {
		c.kubectl(t, "apply", "--validate=false", "-k", "../deploy/manifests")
	} else {
		c.kubectl(t, "apply", "--validate=false", "-f", "../deploy/manifests/namespace.yaml")
		c.apply(t, string(c.render(t)))
	}

	t.Run("its account and arguments leave nothing unknown", c.chartSeesEverything)
	t.Run("the API server admits it", c.chartIsAdmitted)
	t.Run("the usual values arrive in a subchart too", c.chartTakesUsualValues)
	t.Run("installed elsewhere, the binary checks the lab", c.installedBinaryWorks)
	t.Run("agents find their credentials in its mounts", c.chartMountsSuffice)
}

func (c cluster) chartSeesEverything(t *testing.T) {
	flags := append(flagsOf(t, c.render(t).pod(t, "cluster"), ""), "--kubeconfig", c.accountKubeconfig(t, release, release))
	got := runCheck(t, flags...)
	got.requireSilent(t)
	got.require(t, want{component: "kube-proxy", check: report.CheckPermission, status: report.OK})
	got.require(t, want{target: "exporter's token", status: report.OK})

	c.apply(t, string(c.render(t, "rbac.impersonate.serviceAccounts={kube-system/kube-proxy}")))
	e := startExporter(t, append(flags, "--interval=1s")...)
	e.await(t, 1, "kubeauth_identity_info", "component", "kube-proxy", "method", "impersonate")
	e.await(t, 1, "kubeauth_identity_info", "component", "kube-scheduler", "method", "subject")
	e.awaitSilence(t)
}

func (c cluster) chartIsAdmitted(t *testing.T) {
	for _, crd := range [][3]string{
		{"monitoring.coreos.com", "ServiceMonitor", "Namespaced"},
		{"monitoring.coreos.com", "PodMonitor", "Namespaced"},
		{"monitoring.coreos.com", "PrometheusRule", "Namespaced"},
		{"security.openshift.io", "SecurityContextConstraints", "Cluster"},
	} {
		c.apply(t, fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[4]s.%[1]s}, spec: {
  group: %[1]s, scope: %[3]s, names: {kind: %[2]s, plural: %[4]s},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
			crd[0], crd[1], crd[2], strings.ToLower(strings.TrimSuffix(crd[1], "s"))+"s"))
	}
	c.kubectl(t, "wait", "--for=condition=Established", "crd", "--all")
	var namespaces string
	for _, name := range []string{"config-managed", "kube-apiserver", "kube-apiserver-operator", "kube-controller-manager", "kube-controller-manager-operator", "kube-scheduler"} {
		namespaces += "---\n{apiVersion: v1, kind: Namespace, metadata: {name: openshift-" + name + "}}\n"
	}
	c.apply(t, namespaces)
	// Each distribution is to be admitted as a new install, not as a change to this one.
	c.kubectl(t, "-n", release, "delete", "deployments,daemonsets", "--all")

	var schema struct {
		Properties struct{ Distribution struct{ Enum []string } }
	}
	must(t, json.Unmarshal([]byte(readFile(t, chartDir+"/values.schema.json")), &schema))
	for _, distribution := range schema.Properties.Distribution.Enum {
		manifest := c.render(t, everythingOn, "distribution="+distribution, "cluster.stateVolume.persistentVolumeClaim.claimName=state")
		_, err := c.Kubectl(t.Context(), string(manifest), "apply", "--dry-run=server", "-f", "-")
		if err != nil {
			t.Errorf("%s: %v", distribution, err)
		}
	}

	if c.Minor() < 23 {
		return // There is no Pod Security admission yet.
	}
	c.kubectl(t, "label", "--overwrite", "namespace", release, "pod-security.kubernetes.io/enforce=restricted")
	for component, admitted := range map[string]bool{"cluster": true, "worker": false} {
		pod, err := json.Marshal(corev1.Pod{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
			ObjectMeta: metav1.ObjectMeta{Name: component, Namespace: release},
			Spec:       c.render(t, everythingOn).pod(t, component).Spec,
		})
		must(t, err)
		if _, err := c.Kubectl(t.Context(), string(pod), "create", "--dry-run=server", "-f", "-"); (err == nil) != admitted {
			t.Errorf("under restricted, the %s pod: %v", component, err)
		}
	}
}

func (c cluster) chartMountsSuffice(t *testing.T) {
	trees := hosttree.Prepare(t, c.Cluster)
	for _, d := range distributionCases() {
		value := d.detected
		if d.layout == hosttree.RKE1Opt {
			value = "rke1-opt"
		}
		manifest := c.render(t, "node.controlPlane.enabled=true,distribution="+value)
		t.Run(string(d.layout), func(t *testing.T) {
			trees.Grant(t, d.layout)
			for _, node := range d.nodes {
				dir := t.TempDir()
				if d.layout == hosttree.K0s && node.role == hosttree.ControlPlane {
					// Only a controller that is also a worker runs pods.
					hosttree.Build(t, dir, d.layout, hosttree.Worker, trees)
				}
				tree, pod := hosttree.Build(t, dir, d.layout, node.role, trees), manifest.pod(t, string(node.role))
				got := runCheck(t, append(flagsOf(t, pod, mountOnly(t, pod, tree.Root)), "--node.name="+lab.NodeName)...)
				got.requireSilent(t)
				requireReviewed(t, got, tree, node.role)
			}
		})
	}
}

// mountOnly returns a root that has nothing but the pod's host paths of hostRoot.
func mountOnly(t *testing.T, pod corev1.PodTemplateSpec, hostRoot string) string {
	t.Helper()
	root := t.TempDir()
	for _, volume := range pod.Spec.Volumes {
		if volume.HostPath == nil {
			continue
		}
		path := volume.HostPath.Path
		if slices.Contains([]string{"/", "/run", "/var/lib/kubelet", "/var/lib/kubelet/pods"}, path) {
			t.Errorf("%s is mounted", path)
		}
		if *volume.HostPath.Type == corev1.HostPathDirectoryOrCreate {
			must(t, os.MkdirAll(hostRoot+path, 0o755))
		}
		must(t, os.MkdirAll(filepath.Dir(root+path), 0o755))
		must(t, os.Rename(hostRoot+path, root+path))
	}
	return root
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
		if _, err := tool(t, "helm", "template", chartDir, "--set", mistake); err == nil {
			t.Errorf("the chart takes %s", mistake)
		}
	}

	output, err := tool(t, "helm", "template", chartDir, "--show-only", "templates/prometheusrule.yaml", "--set",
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
