//go:build e2e

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

// oldDNS has a role from before EndpointSlices.
const oldDNS = `apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: dns}
rules: [{apiGroups: [""], resources: [endpoints, services, namespaces], verbs: [list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: dns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dns}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: dns}]
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: dns, namespace: kube-system}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dns, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: coredns}}
  template:
    metadata: {labels: {k8s-app: coredns}}
    spec: {serviceAccountName: dns, containers: [{name: dns, image: "coredns/coredns:1.7.0"}]}
`

// showUpgrade installs an add-on, and has preflight stop its next version.
func showUpgrade(ctx context.Context, cluster *lab.Cluster) error {
	if _, err := cluster.Kubectl(ctx, oldDNS, "apply", "-f", "-"); err != nil {
		return err
	}
	path := filepath.Join(cluster.Dir, "coredns.yaml")
	if err := os.WriteFile(path, []byte(strings.Replace(oldDNS, "1.7.0", "1.11.1", 1)), 0o600); err != nil {
		return fmt.Errorf("write the upgrade: %w", err)
	}
	return show(ctx, cluster, exitFailing, "preflight", path)
}
