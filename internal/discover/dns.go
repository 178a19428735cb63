package discover

import (
	"context"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

var kubernetesPluginPattern = regexp.MustCompile(`(?m)^[ \t]*kubernetes(\s|$)`)

// learnClusterDNS tells the cluster's DNS from a CoreDNS that serves other
// zones, which needs no permissions. Installers label the cluster's DNS.
func (c *Cluster) learnClusterDNS(ctx context.Context, component config.Component, list []install) error {
	if component.When != config.WhenClusterDNS && !slices.ContainsFunc(component.Rules, func(r config.Rule) bool { return r.When == config.WhenClusterDNS }) {
		return nil
	}
	for i := range list {
		in := &list[i]
		in.clusterDNS = slices.Contains([]string{"kube-dns", "coredns"}, in.Pod.Labels["k8s-app"]) || len(in.Pod.ConfigMaps) == 0
		for _, name := range in.Pod.ConfigMaps {
			if in.clusterDNS || c.client == nil {
				break
			}
			var configMap corev1.ConfigMap
			err := c.client.Get(ctx, corev1.SchemeGroupVersion.WithResource("configmaps"), in.Namespace, name, &configMap)
			// The exporter is not expected to read every namespace's ConfigMaps.
			if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
				return err
			}
			for _, text := range configMap.Data {
				in.clusterDNS = in.clusterDNS || kubernetesPluginPattern.MatchString(text)
			}
		}
	}
	return nil
}
