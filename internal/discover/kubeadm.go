package discover

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// bindsKubeletClient reports whether kubeadm of version v makes rbac.KubeletClientBinding,
// and issues the certificate for calls to kubelets without a group.
func bindsKubeletClient(v *version.Version) bool {
	first, isPatched := map[uint]uint{33: 12, 34: 8, 35: 5, 36: 1}[v.Minor()]
	return v.Minor() > 36 || (isPatched && v.Patch() >= first)
}

// discoverKubeletClient finds out whether the cluster has rbac.KubeletClientBinding, or should have it.
func (c *Cluster) discoverKubeletClient(ctx context.Context, policy *rbac.Policy) error {
	switch {
	case c.known.bindsKubeletClient || policy == nil || c.known.version == nil:
		return nil
	case policy.Binding(rbac.KubeletClientBinding().Ref) != nil:
		c.known.bindsKubeletClient = true
		return nil
	case !bindsKubeletClient(c.known.version) || !policy.IsKubeadm(c.known.stock):
		return nil
	}
	// A server may be newer than the kubeadm that last ran.
	kubeadmConfig := kube.Ref{Kind: kube.ConfigMap, Namespace: metav1.NamespaceSystem, Name: "kubeadm-config"}
	values, err := c.client.Values(ctx, kubeadmConfig)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil
	}
	var settings struct{ KubernetesVersion string }
	if err == nil && yaml.Unmarshal(values["ClusterConfiguration"], &settings) == nil {
		v, parseErr := version.ParseGeneric(settings.KubernetesVersion)
		c.known.bindsKubeletClient = parseErr == nil && bindsKubeletClient(v)
	}
	return err
}

// assumeKubeletClient makes the cluster scope review the user that kubeadm's binding names. A denial is
// only a warning, since this scope cannot read the certificate, which may be an older one with a group.
func assumeKubeletClient(components []config.Component) {
	user := rbac.KubeletClientBinding().Users[0]
	for i, component := range components {
		if component.Name != user || component.When != config.WhenNodeScope {
			continue
		}
		component.When, component.Stock = "", true
		component.Identity = &config.Identity{User: user}
		component.Rules = slices.Clone(component.Rules)
		for j := range component.Rules {
			component.Rules[j].Severity = report.Warning
			component.Rules[j].Impact = "Logs, exec and port-forward fail, " +
				"unless the API server's certificate is an older one that has a group. " +
				"To find out, run check --scope=node on a control-plane node."
		}
		components[i] = component
	}
}
