//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
)

const (
	tokens    = "serviceaccounts/token"
	makersDir = "../../shared/addons"
)

// addon is one that a profile knows, and the losses that must be caught.
type addon struct {
	// file is its makers' manifest.
	file, namespace string
	workloads       []addonWorkload
	losses          []addonLoss
}

// addonWorkload has an account of its name, which holds roles. One with no kind is only an account.
type addonWorkload struct {
	kind, name, containers string
	roles                  []string
}

func knownAddons() []addon {
	const crds = "{name: DATASTORE_TYPE, value: kubernetes}"
	node := func(name, version, env, beside string) addonWorkload {
		return addonWorkload{"DaemonSet", name, "{name: calico-node, image: 'calico/node:" + version + "', env: [" + crds + env + "]}" + beside, []string{"calico-node"}}
	}
	plain := func(kind, name, image, role string) addonWorkload {
		return addonWorkload{kind, name, "{name: " + name + ", image: '" + image + "'}", []string{role}}
	}
	controllers := addonWorkload{"Deployment", "calico-kube-controllers", "{name: main, image: calico/kube-controllers, env: [" + crds + "]}", []string{"calico-kube-controllers"}}
	canal := node("canal", "v3.32.1", ", {name: USE_POD_CIDR, value: 'true'}, {name: CALICO_CNI_SERVICE_ACCOUNT, value: canal}", ", {name: flannel, image: flannel/flannel}")
	noNodes := addonLoss{"calico-kube-controllers", "calico-kube-controllers", "nodes"}
	return []addon{
		{
			"calico-3.25.2.yaml", "kube-system",
			[]addonWorkload{node("calico-node", "v3.25.2", "", ""), controllers},
			[]addonLoss{{"calico-node", "calico-node", tokens}, {"calico-cni", "calico-node", "ipamblocks"}, noNodes},
		},
		{
			"calico-3.32.1.yaml", "kube-system",
			[]addonWorkload{node("calico-node", "v3.32.1", "", ""), controllers, {name: "calico-cni-plugin", roles: []string{"calico-cni-plugin"}}},
			[]addonLoss{{"calico-node", "calico-node", tokens}, {"calico-cni", "calico-cni-plugin", "clusterinformations"}, noNodes},
		},
		{
			"canal-3.32.1.yaml", "kube-system",
			[]addonWorkload{canal, controllers},
			[]addonLoss{{"canal", "calico-node", tokens}, {"calico-cni", "calico-node", "namespaces"}, noNodes},
		},
		{
			"rke2-canal-3.32.1.yaml", "kube-system",
			[]addonWorkload{canal},
			[]addonLoss{{"canal", "calico-node", tokens}, {"calico-cni", "calico-node", "clusterinformations"}},
		},
		{
			"flannel-0.28.9.yaml", "kube-flannel",
			[]addonWorkload{plain("DaemonSet", "flannel", "flannel/flannel:v0.28.9", "flannel")},
			[]addonLoss{{"flannel", "flannel", "nodes/status"}},
		},
		{"rke2-cilium-1.20.102.yaml", "kube-system", []addonWorkload{
			plain("DaemonSet", "cilium-agent", "rancher/mirrored-cilium-cilium:v1.20.1", "cilium"),
			plain("Deployment", "cilium-operator", "rancher/mirrored-cilium-operator-generic:v1.20.1", "cilium-operator"),
		}, []addonLoss{{"cilium", "cilium", "ciliumnodes"}, {"cilium-operator", "cilium-operator", "leases"}}},
		{
			"metrics-server-0.9.0.yaml", "kube-system",
			[]addonWorkload{plain("Deployment", "metrics-server", "metrics-server:v0.9.0", "system:metrics-server")},
			[]addonLoss{{"metrics-server", "system:metrics-server", "nodes/metrics"}},
		},
		{"cert-manager-1.21.1.yaml", "cert-manager", []addonWorkload{
			plain("Deployment", "cert-manager", "cert-manager-controller:v1.21.1", "kube-system/cert-manager:leaderelection"),
			plain("Deployment", "cert-manager-cainjector", "cert-manager-cainjector:v1.21.1", "cert-manager-cainjector"),
			{
				"Deployment", "cert-manager-webhook", "{name: main, image: cert-manager-webhook, args: [--dynamic-serving-ca-secret-name=ca, --dynamic-serving-ca-secret-namespace=cert-manager]}",
				[]string{"cert-manager/cert-manager-webhook:dynamic-serving"},
			},
		}, []addonLoss{
			{"cert-manager", "kube-system/cert-manager:leaderelection", "leases"},
			{"cert-manager-cainjector", "cert-manager-cainjector", "validatingwebhookconfigurations"},
			{"cert-manager-webhook", "cert-manager/cert-manager-webhook:dynamic-serving", "secrets"},
		}},
	}
}

// standIn returns a manifest whose roles allow every resource that any profile
// names. It tests discovery and diagnosis, and says nothing of the makers' roles.
func (a addon) standIn(t *testing.T) string {
	t.Helper()
	components, err := profile.Components()
	must(t, err)
	var all []string
	for _, component := range components {
		for _, rule := range component.Rules {
			for _, resource := range rule.Resources {
				if !strings.Contains(resource, "*") {
					all = append(all, resource)
				}
			}
		}
	}
	all = slices.Compact(slices.Sorted(slices.Values(all)))
	objects := []string{"apiVersion: v1\nkind: Namespace\nmetadata: {name: " + a.namespace + "}"}
	for _, w := range a.workloads {
		objects = append(objects, fmt.Sprintf("{apiVersion: v1, kind: ServiceAccount, metadata: {name: %s, namespace: %s}}", w.name, a.namespace))
		if w.kind != "" {
			objects = append(objects, fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s, namespace: %s}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {serviceAccountName: %[2]s, containers: [%[4]s]}}}}`, w.kind, w.name, a.namespace, w.containers))
		}
		grant := func(kind, namespace, name string, resources []string) {
			objects = append(objects,
				fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: %s, metadata: {namespace: %q, name: %q}, rules: [{apiGroups: ["*"], verbs: ["*"], resources: [%s]}]}`,
					kind, namespace, name, strings.Join(resources, ", ")),
				fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: %sBinding, metadata: {namespace: %q, name: %q},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: %[1]s, name: %[3]q}, subjects: [{kind: ServiceAccount, namespace: %s, name: %s}]}`, kind, namespace, name, a.namespace, w.name))
		}
		for _, role := range w.roles {
			namespace, name, isLocal := strings.Cut(role, "/")
			if !isLocal {
				grant("ClusterRole", "", role, all)
				continue
			}
			local := a.losses[slices.IndexFunc(a.losses, func(l addonLoss) bool { return l.role == role })].resource
			grant("Role", namespace, name, []string{local, "configmaps"})
			grant("ClusterRole", "", w.name, slices.DeleteFunc(slices.Clone(all), func(resource string) bool { return resource == local }))
		}
	}
	return strings.Join(objects, "\n---\n")
}

// makersManifest skips the test where add-ons' own manifests are absent.
func makersManifest(t *testing.T, file string) string {
	t.Helper()
	path := filepath.Join(makersDir, file)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		t.Skipf("%s is absent: add-ons' own manifests are not part of this repository", path)
	}
	must(t, err)
	return string(data)
}
