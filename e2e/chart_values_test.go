//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// Each value that ends in a number must arrive as often as usualValuesArrive says.
const usualValues = `
distribution: gke
clusterName: name-1
fullnameOverride: full-1
commonAnnotations: {common-1: a}
image: {registry: registry-1.example, digest: "sha256:1111111111111111111111111111111111111111111111111111111111111111"}
serviceAccount: {name: account-1, annotations: {account-note-1: a}}
monitors: {enabled: true, labels: {monitor-1: a}}
prometheusRule: {enabled: true, labels: {rule-1: a}}
dashboards: {enabled: true, namespace: kube-public, annotations: {folder-1: a}}
extraObjects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: "extra-{{ add 0 1 }}", namespace: default}}]
cluster: &pod
  config: {workloads: {watch: [config-1]}}
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: affinity-1, operator: Exists}]}]}}}
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone-1, whenUnsatisfiable: ScheduleAnyway}]
  tolerations: [{key: taint-1, operator: Exists}]
  podAnnotations: {pod-note-1: a}
  podLabels: {pod-label-1: a}
  podSecurityContext: {seLinuxOptions: {type: selinux-1}}
  containerSecurityContext: {runAsGroup: 4321}
  extraEnv: [{name: EXTRA_1, value: a}]
  extraVolumes: [{name: volume-1, emptyDir: {}}]
  extraVolumeMounts: [{name: volume-1, mountPath: /mount-1}]
node: *pod
`

func usualValuesArrive(t *testing.T, manifest string) {
	t.Helper()
	for text, times := range map[string]int{
		"registry-1.example/kube-auth-exporter:" + productVersion(t) + "@sha256:1111": 2,
		"account-note-1": 1, "monitor-1": 2, "rule-1": 1, "folder-1": 1, "extra-1": 1,
		"config-1": 2, "affinity-1": 2, "zone-1": 2, "taint-1": 2, "pod-note-1": 2, "pod-label-1": 2, "selinux-1": 2, "4321": 2, "EXTRA_1": 2, "/mount-1": 2,
		"serviceAccountName: account-1\n": 1, "name: full-1-worker\n": 1, "kind: ResourceQuota": 1, "fargate": 1, "virtual-kubelet": 1, `"runAsNonRoot":true`: 1,
		"name-1":   2 + strings.Count(manifest, "$externalLabels.cluster"),
		"common-1": strings.Count(manifest, "\nkind: ") - 1,
	} {
		if got := strings.Count(manifest, text); got != times {
			t.Errorf("want %q %d times, got %d", text, times, got)
		}
	}
}

// chartTakesUsualValues needs the CRDs of chartIsAdmitted.
func (c cluster) chartTakesUsualValues(t *testing.T) {
	parent := filepath.Dir(writeFile(t, "Chart.yaml",
		"{apiVersion: v2, name: platform, version: 1.0.0, dependencies: [{name: kube-auth-exporter, version: '*', condition: kube-auth-exporter.enabled}]}"))
	must(t, os.CopyFS(filepath.Join(parent, "charts", release), os.DirFS(chartDir)))
	values, err := yaml.YAMLToJSON([]byte(usualValues + "enabled: true\n"))
	must(t, err)
	template := func(chart, values string, more ...string) string {
		args := []string{release, chart, "--namespace=default", "--kube-version", c.Version, "--skip-tests", "--values", writeFile(t, "values.yaml", values)}
		manifest, err := helmTemplate(t, append(args, more...)...)
		if err != nil {
			t.Fatalf("%v\n%s", err, manifest)
		}
		return manifest
	}
	nested := `{"kube-auth-exporter": ` + string(values) + `}`
	alone, asSubchart := template(chartDir, usualValues), template(parent, nested)
	usualValuesArrive(t, alone)
	usualValuesArrive(t, asSubchart)
	c.requireAdmitted(t, alone, asSubchart)
	for _, absent := range []struct{ manifest, text string }{
		{template(parent, nested, "--set=kube-auth-exporter.enabled=false"), "kind:"},
		{template(chartDir, "{rbac: {create: false, secrets: [a/b]}}"), "Role"},
		{template(chartDir, "{rbac: {create: false}, serviceAccount: {create: false}}"), "kind: ServiceAccount"},
		{template(chartDir, "{distribution: openshift, cluster: {hostNetwork: true}}"), ":1007"},
		{template(chartDir, "{distribution: k0s}"), "ca.crt\""},
		{template(chartDir, "{}"), "checksum"},
	} {
		if strings.Contains(absent.manifest, absent.text) {
			t.Errorf("want no %q in:\n%.2000s", absent.text, absent.manifest)
		}
	}
}
