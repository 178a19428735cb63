package rbac

import (
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// The Node authorizer recognizes a kubelet by this user prefix together with this group.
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
		"secrets", "configmaps", "serviceaccounts/token", "persistentvolumeclaims", "persistentvolumes",
		"pods", "pods/status", "resourceclaims", "volumeattachments",
	}, request.Resource)
}

// IsControlPlane reports whether user is a node's or a control-plane program's.
func IsControlPlane(user string) bool {
	return strings.HasPrefix(user, NodeUserPrefix) || slices.Contains([]string{
		"system:node", "system:kube-proxy", "system:kube-controller-manager", "system:kube-scheduler",
		"system:apiserver", "system:kube-apiserver", "kube-apiserver", "kube-apiserver-kubelet-client",
	}, user)
}

// KubeletClientBinding returns the binding through which kubeadm lets the API server call kubelets.
func KubeletClientBinding() *Binding {
	return &Binding{
		Ref: Ref{Name: "kubeadm:apiserver-kubelet-client"}, Role: Ref{Name: "system:kubelet-api-admin"},
		Users: []string{"kube-apiserver-kubelet-client"},
	}
}

// NamesNode reports whether s's user holds the report.NodeName placeholder.
func (s Subject) NamesNode() bool { return strings.Contains(s.User, report.NodeName) }

// OnNode returns s with the placeholder replaced.
func (s Subject) OnNode(node string) Subject {
	s.User = strings.ReplaceAll(s.User, report.NodeName, node)
	return s
}

// NeedsNoRole reports whether s is a node, to which the Node authorizer grants request.
func (s Subject) NeedsNoRole(request report.Request) bool {
	return s.IsNode() && IsKubeletRequest(request)
}

// IsKubeletRequest reports whether the Node authorizer grants request to any node, as the role system:node does.
func IsKubeletRequest(request report.Request) bool {
	verbs := map[string]string{
		"/nodes":        "create get list watch update patch",
		"/nodes/status": "update patch",
		"/pods":         "create get list watch delete",
		"/pods/status":  "update patch",
		"/services":     "get list watch",
		"/events":       "create update patch",

		"authentication.k8s.io/tokenreviews":             "create",
		"authorization.k8s.io/subjectaccessreviews":      "create",
		"certificates.k8s.io/certificatesigningrequests": "create get list watch",
		"coordination.k8s.io/leases":                     "create get update patch delete",
	}[request.APIGroup+"/"+request.Resource]
	if request.Resource == "leases" && request.Namespace != "kube-node-lease" {
		return false
	}
	// From 1.32, a node may read only its own Node and pods.
	isOwn := ObjectName(request) != "" || request.FieldSelector != ""
	isRead := hasWord("get list watch", request.Verb)
	if (request.Resource == "nodes" || request.Resource == "pods") && isRead && !isOwn {
		return false
	}
	return hasWord(verbs, request.Verb)
}

func hasWord(words, word string) bool { return slices.Contains(strings.Fields(words), word) }

// onAnyNode widens request to cover the objects of every node.
func onAnyNode(request report.Request) report.Request {
	request.Name, request.FieldSelector = ObjectName(request), ""
	if strings.Contains(request.Name, report.NodeName) {
		request.Name = ""
	}
	return request
}
