//go:build e2e

package lab

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// kubeadm refuses to advertise a loopback address, so it gets one reserved for
// documentation, which nothing dials. Naming a CRI socket, which does not
// exist, keeps it from looking for the machine's own. There is no pod subnet:
// allocating it delays the start of older controller-managers by 10 seconds.
const kubeadmConfig = `apiVersion: kubeadm.k8s.io/%[1]s
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.10, bindPort: %[2]d}
nodeRegistration: {name: ` + NodeName + `, criSocket: %[3]q}
---
apiVersion: kubeadm.k8s.io/%[1]s
kind: ClusterConfiguration
kubernetesVersion: v%[4]s
controlPlaneEndpoint: 127.0.0.1:%[2]d
certificatesDir: %[5]q
`

// kubeadm runs one phase of kubeadm init.
func (c *Cluster) kubeadm(ctx context.Context, phase ...string) error {
	return c.kubeadmWith(ctx, "", phase...)
}

// kubeadmWith adds settings to the ClusterConfiguration.
func (c *Cluster) kubeadmWith(ctx context.Context, settings string, phase ...string) error {
	kubeadm, err := kubernetesTool(c.Version, "kubeadm")
	if err != nil {
		return err
	}
	apiVersion := "v1beta4"
	if c.Minor() < 22 {
		apiVersion = "v1beta2"
	} else if c.Minor() < 31 {
		apiVersion = "v1beta3"
	}
	path := filepath.Join(c.Dir, "kubeadm-"+phase[0]+".yaml") // Phases may run at once.
	config := fmt.Appendf(nil, kubeadmConfig, apiVersion, c.ports.api, "unix://"+c.HostPath("/run/cri.sock"), c.Version, c.HostPath(pkiDir))
	if err := os.WriteFile(path, append(config, settings...), 0o600); err != nil {
		return err
	}
	_, err = run(ctx, "", kubeadm, append([]string{"init", "phase"}, append(phase, "--config="+path)...)...)
	return err
}

// InstallAddons applies kubeadm's CoreDNS and kube-proxy: their accounts, RBAC
// and workloads. No pod of theirs runs.
func (c *Cluster) InstallAddons(ctx context.Context) error {
	return c.kubeadm(ctx, "addon", "all", "--kubeconfig="+c.Kubeconfig)
}

// bootstrap does what kubeadm init does once the API server is up.
func (c *Cluster) bootstrap(ctx context.Context) error {
	// The API server may create these after it reports ready.
	err := c.API.process.WaitUntil(ctx, c.exist(
		"/api/v1/namespaces/default",
		"/api/v1/namespaces/kube-public",
		"/api/v1/namespaces/kube-node-lease",
		"/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
	))
	if err != nil {
		return err
	}
	if err := c.request(ctx, http.MethodPost, "/api/v1/nodes", c.node(), nil); err != nil {
		return err
	}
	return c.configure(ctx)
}

// configure writes the ConfigMaps and RBAC that kubeadm init creates and
// kubeadm upgrade renews.
func (c *Cluster) configure(ctx context.Context) error {
	if c.Minor() >= 29 {
		if err := c.bindClusterAdmins(ctx); err != nil {
			return err
		}
	}
	// Both phases spend most of their time asleep.
	var phases errgroup.Group
	phases.Go(func() error { return c.kubeadm(ctx, "upload-config", "all", "--kubeconfig="+c.Kubeconfig) })
	phases.Go(func() error { return c.kubeadm(ctx, "bootstrap-token", "--kubeconfig="+c.Kubeconfig) })
	if err := phases.Wait(); err != nil {
		return err
	}

	// The uploaded configuration should hold paths as the node would see them.
	const path = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"
	var uploaded corev1.ConfigMap
	if err := c.request(ctx, http.MethodGet, path, nil, &uploaded); err != nil {
		return err
	}
	for key, value := range uploaded.Data {
		uploaded.Data[key] = strings.ReplaceAll(value, c.HostRoot, "")
	}
	return c.request(ctx, http.MethodPut, path, &uploaded, nil)
}

// bindClusterAdmins empowers admin.conf. kubeadm does so only when it uses the
// machine's real /etc/kubernetes.
func (c *Cluster) bindClusterAdmins(ctx context.Context) error {
	const group = "kubeadm:cluster-admins"
	err := c.request(ctx, http.MethodPost, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: group},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: group}},
	}, nil)
	if hasStatus(err, http.StatusConflict) {
		return nil
	}
	return err
}

// node has no address, since no kubelet listens there.
func (c *Cluster) node() *corev1.Node {
	labels := map[string]string{
		corev1.LabelHostname:                    NodeName,
		corev1.LabelOSStable:                    runtime.GOOS,
		corev1.LabelArchStable:                  runtime.GOARCH,
		"node-role.kubernetes.io/control-plane": "",
	}
	if c.Minor() < 24 {
		labels["node-role.kubernetes.io/master"] = ""
	}
	now := metav1.Now()
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: NodeName, Labels: labels,
			Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		Status: corev1.NodeStatus{
			NodeInfo: corev1.NodeSystemInfo{KubeletVersion: "v" + c.Version},
			Conditions: []corev1.NodeCondition{{
				Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
				LastHeartbeatTime: now, LastTransitionTime: now,
			}},
		},
	}
}
