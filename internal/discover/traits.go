package discover

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
)

// recognize notes the distribution that a version or a Node identifies. It is
// remembered even when the nodes are gone.
func (c *Cluster) recognize(gitVersion string, node metav1.ObjectMeta) {
	for _, distribution := range c.distributions {
		traits := distribution.Cluster
		if (traits.Version != "" && strings.Contains(gitVersion, traits.Version)) ||
			slices.ContainsFunc(traits.NodeLabels, func(key string) bool { return metav1.HasLabel(node, key) }) ||
			slices.ContainsFunc(traits.NodeAnnotations, func(key string) bool { return metav1.HasAnnotation(node, key) }) {
			c.known.traits = traits
		}
	}
}

// learnOpenShift detects OpenShift with one request, which every user may make.
func (c *Cluster) learnOpenShift(ctx context.Context, settings *Settings) error {
	_, err := c.client.GetPath(ctx, "/apis/operator.openshift.io/v1")
	if apierrors.IsNotFound(err) {
		c.known.openShift = nil
		return nil
	} else if err != nil {
		return err
	}
	operands, err := profile.Operands()
	c.known.openShift = slices.DeleteFunc(operands, func(o profile.Operand) bool { return settings.disables(o.Name) })
	return err
}

// shareKubeletUser gives the kubelet the user that all kubelets share on this
// distribution, unless the configuration gives it an identity.
func (s *Settings) shareKubeletUser(components []config.Component, user string) {
	if slices.ContainsFunc(s.Config.Components, func(c config.Component) bool { return c.Name == kubelet && c.Identity != nil }) {
		return
	}
	for i, component := range components {
		if component.Name == kubelet {
			components[i].Identity = &config.Identity{User: user, Groups: component.Identity.Groups}
		}
	}
}
