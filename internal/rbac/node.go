package rbac

import (
	"slices"
	"strings"
)

// A kubelet is known to the Node authorizer by both of these.
const (
	NodeUserPrefix = "system:node:"
	NodesGroup     = "system:nodes"
)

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
