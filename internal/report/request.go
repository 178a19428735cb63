package report

import "strings"

// NodeName stands for a node's name in users and requests. It is replaced only
// when a review is sent, so that labels and keys are the same on every node.
const NodeName = "$(NODE_NAME)"

// Request is one thing that an identity may ask of the API server.
type Request struct {
	Verb     string `json:"verb"`
	APIGroup string `json:"apiGroup,omitempty"`
	// Resource is "pods", "pods/status", or a non-resource path like "/healthz".
	Resource string `json:"resource"`
	// Namespace is empty for all namespaces.
	Namespace     string `json:"namespace,omitempty"`
	Name          string `json:"name,omitempty"`
	FieldSelector string `json:"fieldSelector,omitempty"`
}

// IsNonResource reports whether r asks for a path instead of a resource.
func (r Request) IsNonResource() bool {
	return strings.HasPrefix(r.Resource, "/")
}

// NamesNode reports whether r holds the NodeName placeholder.
func (r Request) NamesNode() bool {
	return r.ForNode("") != r
}

// ForNode returns r with the NodeName placeholder replaced.
func (r Request) ForNode(node string) Request {
	for _, field := range []*string{&r.Resource, &r.Namespace, &r.Name, &r.FieldSelector} {
		*field = strings.ReplaceAll(*field, NodeName, node)
	}
	return r
}

// String is the target of a result about r, such as
// "update leases.coordination.k8s.io kube-scheduler in kube-system".
func (r Request) String() string {
	resource, subresource, hasSubresource := strings.Cut(r.Resource, "/")
	text := r.Verb + " " + resource
	if r.APIGroup != "" {
		text += "." + r.APIGroup
	}
	if hasSubresource {
		text += "/" + subresource
	}
	if r.Name != "" {
		text += " " + r.Name
	}
	if r.Namespace != "" {
		text += " in " + r.Namespace
	}
	if r.FieldSelector != "" {
		text += " where " + r.FieldSelector
	}
	return Escape(text)
}

// Describe is like String, but spells out the two wildcard requests that make up cluster-admin.
func (r Request) Describe() string {
	switch r {
	case Request{Verb: "*", APIGroup: "*", Resource: "*"}:
		return "every verb on every resource"
	case Request{Verb: "*", Resource: "/*"}:
		return "every verb on every path"
	}
	return r.String()
}
