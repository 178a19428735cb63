// Package snapshot records what a cluster or a node grants and trusts, so that diff can compare it with a
// later state.
// It is in the command layer, and may import any package but those of the output layer.
package snapshot

import (
	"fmt"
	"io"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	kind = "kube-auth-exporter snapshot"
	// version changes only with a migration, since every stored snapshot must stay readable.
	version = 1
	maxSize = 64 << 20
)

// Snapshot is a record of a cluster or a node at one moment. It holds no secret.
type Snapshot struct {
	report.StoredHeader
	Taken time.Time `json:"taken"`
	// Cluster is the UID of kube-system. The node scope has Node instead.
	Cluster string `json:"cluster,omitempty"`
	Node    string `json:"node,omitempty"`

	// Omitted counts the users, groups and accounts that hold a grant, and are not recorded.
	Omitted     int             `json:"omitted,omitempty"`
	Namespaces  []string        `json:"namespaces,omitempty"`
	Subjects    []Subject       `json:"subjects,omitempty"`
	Authorities []Authority     `json:"authorities,omitempty"`
	Results     []report.Result `json:"results"`
	// Needs are the grants that watched components lack.
	Needs []report.Grant `json:"needs,omitempty"`
}

// Subject is a user or a group, with the rules that are bound directly to its name.
type Subject struct {
	User  string `json:"user,omitempty"`
	Group string `json:"group,omitempty"`
	// MemberOf are the groups that the user is known to log in with.
	MemberOf []string `json:"memberOf,omitempty"`
	// Missing is set for a service account that is bound and does not exist.
	Missing bool   `json:"missing,omitempty"`
	Rules   []Rule `json:"rules,omitempty"`
}

// Who returns s as it logs in.
func (s Subject) Who() rbac.Subject {
	if s.Group != "" {
		return rbac.Subject{Groups: []string{s.Group}}
	}
	return rbac.Subject{User: s.User, Groups: s.MemberOf}
}

// Rule is a granted rule. It applies everywhere unless it has a namespace.
type Rule struct {
	Namespace string `json:"namespace,omitempty"`
	rbacv1.PolicyRule
}

// Authority is a CA in a source that holds only CAs.
type Authority struct {
	Component string `json:"component"`
	Source    string `json:"source"`
	Name      string `json:"name"`
	// ID is report.Certificate.Authority. ID, KeyID and NotAfter are empty for a CA that is known only by its
	// name in a handshake.
	ID       string    `json:"id,omitempty"`
	KeyID    string    `json:"keyID,omitempty"`
	NotAfter time.Time `json:"notAfter,omitzero"`
}

// Origin names the cluster or the node.
func (s *Snapshot) Origin() string {
	if s.Cluster != "" {
		return "the cluster whose kube-system has UID " + s.Cluster
	}
	return "the node " + s.Node
}

// Read returns a snapshot of this or any earlier version.
func Read(r io.Reader) (*Snapshot, error) {
	var s Snapshot
	if err := report.DecodeStored(r, report.StoredHeader{Kind: kind, Version: version}, maxSize, &s); err != nil {
		return nil, err
	}
	return &s, nil
}

// Policy returns a policy that grants what s records.
func (s *Snapshot) Policy() *rbac.Policy {
	var roles []*rbac.Role
	var bindings []*rbac.Binding
	for i, subject := range s.Subjects {
		byNamespace := map[string]*rbac.Role{}
		for _, rule := range subject.Rules {
			role := byNamespace[rule.Namespace]
			if role == nil {
				role = &rbac.Role{Ref: rbac.Ref{Namespace: rule.Namespace, Name: fmt.Sprint(i)}}
				binding := &rbac.Binding{Ref: role.Ref, Role: role.Ref, Users: []string{subject.User}}
				if subject.Group != "" {
					binding.Users, binding.Groups = nil, []string{subject.Group}
				}
				byNamespace[rule.Namespace] = role
				roles, bindings = append(roles, role), append(bindings, binding)
			}
			role.Rules = append(role.Rules, rule.PolicyRule)
		}
	}
	return rbac.NewPolicy(roles, bindings)
}
