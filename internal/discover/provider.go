package discover

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

// provider is a service that runs a cluster's control plane out of sight.
type provider string

const (
	eks provider = "EKS"
	gke provider = "GKE"
	aks provider = "AKS"
)

func providerOfVersion(gitVersion string) provider {
	switch {
	case strings.Contains(gitVersion, "-eks-"):
		return eks
	case strings.Contains(gitVersion, "-gke."):
		return gke
	default:
		return ""
	}
}

func providerOfNode(node metav1.ObjectMeta) provider {
	switch {
	case metav1.HasLabel(node, "eks.amazonaws.com/nodegroup"), metav1.HasLabel(node, "eks.amazonaws.com/compute-type"):
		return eks
	case metav1.HasLabel(node, "cloud.google.com/gke-nodepool"):
		return gke
	case metav1.HasLabel(node, "kubernetes.azure.com/agentpool"):
		return aks
	default:
		return ""
	}
}

func isRKE1(node metav1.ObjectMeta) bool {
	return metav1.HasAnnotation(node, "rke.cattle.io/internal-ip")
}

// asRKE1 gives the kubelet the one user that all of RKE1's share, unless the
// configuration says who it is.
func (s *Settings) asRKE1(components []config.Component) {
	for _, entry := range s.Config.Components {
		if entry.Name == "kubelet" && entry.Identity != nil {
			return
		}
	}
	for i, component := range components {
		if component.Name == "kubelet" {
			components[i].Identity = &config.Identity{User: "system:node", Groups: component.Identity.Groups}
		}
	}
}
