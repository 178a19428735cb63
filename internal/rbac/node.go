package rbac

import (
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// A kubelet is known to the Node authorizer by both of these.
const (
	NodeUserPrefix = "system:node:"
	NodesGroup     = "system:nodes"
)

// BootstrapUserPrefix starts the user of a token that nodes join with.
const BootstrapUserPrefix = "system:bootstrap:"

// NodeName returns the node that s's user names, or "" if it names none.
func (s Subject) NodeName() string {
	if name, ok := strings.CutPrefix(s.User, NodeUserPrefix); ok {
		return name
	}
	return ""
}

// IsNode reports whether the Node authorizer takes s for a kubelet.
func (s Subject) IsNode() bool {
	return s.NodeName() != "" && slices.Contains(s.Groups, NodesGroup)
}

// FollowsPods reports whether the Node authorizer grants request to s only while
// a pod on its node uses the object, so that a refusal is often routine.
func (s Subject) FollowsPods(request report.Request) bool {
	return s.NodeName() != "" && request.Name != "" && slices.Contains([]string{
		"secrets", "configmaps", "serviceaccounts/token", "persistentvolumeclaims", "persistentvolumes", "pods", "resourceclaims", "volumeattachments",
	}, request.Resource)
}

// IsControlPlane reports whether user is a node's or a control-plane program's.
func IsControlPlane(user string) bool {
	return strings.HasPrefix(user, NodeUserPrefix) || slices.Contains([]string{
		"system:node", "system:kube-proxy", "system:kube-controller-manager", "system:kube-scheduler",
		"system:apiserver", "system:kube-apiserver", "kube-apiserver", "kube-apiserver-kubelet-client",
	}, user)
}
