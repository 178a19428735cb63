package discover

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// planWorkload returns a line for each request and result, given one workload ns/w.
func planWorkload(t *testing.T, file string, kind config.WorkloadKind, pod string) string {
	t.Helper()
	var template corev1.PodTemplateSpec
	cfg, _, parseErr := config.Parse("test.yaml", []byte(file))
	settings, settingsErr := NewSettings(cfg)
	if err := errors.Join(parseErr, settingsErr, yaml.UnmarshalStrict([]byte("{"+pod+"}"), &template.Spec)); err != nil {
		t.Fatal(err)
	}
	settings.Components = slices.DeleteFunc(settings.Components, func(c config.Component) bool { return c.Workload == nil })
	workload := kube.WorkloadOf(&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "w"}, Spec: appsv1.DaemonSetSpec{Template: template}}, settings.Describes)
	workload.Kind = string(kind)
	inventory := &watch.Inventory{Workloads: []*kube.Workload{workload}}
	known := facts{installs: settings.installsIn(new(cluster.History).Observe(plan.Watch{Include: []string{"ns"}}, cluster.Objects{Inventory: inventory}, time.Time{}))}
	matched := matchWorkloads(settings, known)
	var text strings.Builder
	for _, c := range build(settings, matched.components, known).Components {
		for _, p := range c.Permissions {
			r := p.Request
			fmt.Fprintf(&text, "%s as %s: %s %s %s/%s\n", c.Name, strings.TrimPrefix(c.Identity.User, "system:serviceaccount:"), r.Verb, r.Resource, r.Namespace, r.Name)
		}
	}
	for _, r := range matched.results {
		fmt.Fprintf(&text, "%s is %s\n", r.Component, r.Status)
	}
	return text.String()
}

func TestWorkloadsDecideWhatIsAsked(t *testing.T) {
	run := func(image, more string) string {
		return fmt.Sprintf("serviceAccountName: sa, containers: [{image: %q, %s}]", image, more)
	}
	const crds = "{name: DATASTORE_TYPE, value: kubernetes}"
	for name, test := range map[string]struct {
		file       string
		kind       config.WorkloadKind
		pod        string
		has, lacks string
	}{
		"the plugin has an account of its own": {"", config.DaemonSet, run("calico/node:v3.26.0", "env: ["+crds+"]"), "calico-cni as ns:calico-cni-plugin:", "calico-cni as ns:sa"},
		"Calico by digest":                     {"", config.DaemonSet, run("calico/node@sha256:ab", "env: ["+crds+"]"), "calico-cni as ns:sa:", "failing"},
		"a named plugin account":               {"", config.DaemonSet, run("calico/node:v3.28.0", "env: [{name: CALICO_CNI_SERVICE_ACCOUNT, value: cni}]"), "token ns/cni", "clusterinformations"},
		"Calico with Typha":                    {"", config.DaemonSet, run("calico/node:v3.25.0", "env: ["+crds+", {name: FELIX_TYPHAK8SSERVICENAME, value: typha}]"), "token ns/sa", "watch"},
		"another's node image":                 {"", config.DaemonSet, run("library/node:22.1", "name: agent"), "", " "},
		"a flat mirror":                        {"", config.DaemonSet, run("mirror:5000/node:v3.25.0", "name: calico-node"), "calico-node as ns:sa", "canal"},
		"Cilium's pre-flight":                  {"", config.DaemonSet, run("cilium/cilium:v1.18.0", "name: cilium-pre-flight-check"), "", " "},
		"no default account":                   {"", config.Deployment, "containers: [{image: 'metrics-server:v0.5.2'}]", "as ns:default: get nodes/stats", "failing"},
		"a hosted cluster's":                   {"", config.Deployment, run("metrics-server", "args: [--kubeconfig, /k]"), "metrics-server is skipped", " as "},
		"another's webhook":                    {"", config.Deployment, run("acme/cert-manager-webhook-dns:1.0", ""), "", " "},
		"no election":                          {"", config.Deployment, run("cert-manager-controller", "args: [--leader-elect=false, --namespace=x]"), "list secrets x/", "leases"},
		"a lock in its own namespace": {
			"", config.Deployment,
			run("cert-manager-controller", "args: ['--leader-election-namespace=$(NS)'], env: [{name: NS, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]"),
			"update leases ns/cert-manager-controller", "kube-system",
		},
		"a bare flag and a repeated one": {
			`components: [{name: a, workload: {containers: [{image: app}]}, rules: [
  {nonResourceURLs: [/yes], verbs: [get], if: [{flag: elect, is: ["true"]}, {flag: source, has: b}]},
  {nonResourceURLs: [/no], verbs: [get], if: [{flag: source, has: d}]}]}]`,
			config.Deployment, run("app", "args: [-elect, '--source=a,b', --source, c]"), "get /yes", "get /no",
		},
		"disabled": {"disable: [kube-proxy]", config.DaemonSet, run("kube-proxy", ""), "", " "},
		"an added rule": {
			`components: [{name: kube-proxy, rules: [{apiGroups: [""], resources: [events], verbs: [create], namespaceFrom: workload}]}]`,
			config.DaemonSet, run("kube-proxy", ""), "kube-proxy as ns:sa: create events ns/", "failing",
		},
		"another identity":              {"components: [{name: kube-proxy, identity: {user: u}}]", config.DaemonSet, run("kube-proxy", ""), "kube-proxy as u: list services", "ns:sa"},
		"another identity, no workload": {"components: [{name: metrics-server, identity: {user: u}}]", config.DaemonSet, run("app", ""), "as u: get nodes/metrics", "nodes/stats"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := planWorkload(t, test.file, test.kind, test.pod); !strings.Contains(got, test.has) || strings.Contains(got, test.lacks) {
				t.Errorf("want %q and not %q in:\n%s", test.has, test.lacks, got)
			}
		})
	}
}

func TestProviderOfVersion(t *testing.T) {
	distributions, err := profile.Distributions()
	if err != nil {
		t.Fatal(err)
	}
	for version, want := range map[string]string{"v1.33.5-eks-113cf36": "EKS", "v1.33.5-gke.1080000": "GKE", "v1.33.5+rke2r1": ""} {
		c := &Cluster{distributions: distributions}
		c.detectDistribution(version, metav1.ObjectMeta{})
		if got := c.known.traits.Provider; got != want {
			t.Errorf("%s is of %q, want %q", version, got, want)
		}
	}
}

func TestMustExistOnAHost(t *testing.T) {
	root := tree{etc + "kubelet.conf": kubeconfigFor("https://127.0.0.1:1", store)}.write(t)
	_, results := planHost(t, root, NodeOptions{Distribution: "kubeadm"}, "mustExist: [kubelet, etcd, calico-cni, kube-proxy, kublet]")
	for name, want := range map[string]report.Status{
		"kubelet": report.OK, "etcd": report.Failing, "calico-cni": report.Failing, "kube-proxy": report.Skipped, "kublet": report.Failing,
	} {
		if !slices.ContainsFunc(results, func(r report.Result) bool { return r.Key == presenceKey(name) && r.Status == want }) {
			t.Errorf("%s is not %s among %v", name, want, results)
		}
	}
}

// While the API server is down, the installs are those of the configuration before the reload.
func TestADisabledComponentMayHaveLostItsWorkload(t *testing.T) {
	settings := &Settings{Config: &config.Config{Disable: []string{"ours"}}, Components: []config.Component{{Name: "ours"}}}
	if matched := matchWorkloads(settings, facts{installs: installs{"ours": {{}}}}); len(matched.components)+len(matched.disabled) > 0 {
		t.Errorf("got %+v", matched)
	}
}
