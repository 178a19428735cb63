// Package plan describes what is to be checked: profiles and configuration,
// resolved against the cluster or host at hand.
package plan

import (
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Plan is never changed once made, so checks share it freely.
type Plan struct {
	// Components have unique names.
	Components []Component
	// Nodes are the names to try for report.NodeName: a stable sample in the
	// cluster scope, this host's own in the node scope.
	Nodes []string
	// NodeNameIsGuess is set when the node scope took the name from the host,
	// which a kubelet or its cloud provider may override.
	NodeNameIsGuess bool
	// APIServers replaces the endpoints of the kubernetes Service, when set.
	APIServers []string
	// Disabled names components that checks which find their own targets skip.
	Disabled []string
	Accept   []config.Acceptance
	Expiry   config.Expiry
	// CSRGracePeriod is how long a kubelet's certificate request may wait.
	CSRGracePeriod time.Duration
	// ValidFor, when set, makes a failure of whatever ends sooner than that.
	ValidFor time.Duration
}

// Component is a part of the cluster that is present here.
type Component struct {
	Name   string
	Impact string
	// Fix says how to renew its certificates and credential, and what to restart.
	Fix string
	// Identity is nil for a component that has no permissions to review.
	Identity     *Identity
	Permissions  []Permission
	Certificates []config.Certificate
	Required     []config.Required
}

// Identity is a user and groups, or else a kubeconfig or a client certificate
// that says who it is.
type Identity struct {
	// User may hold report.NodeName, and is empty for groups alone. A service
	// account is "system:serviceaccount:namespace:name".
	User string
	// Groups leaves out those that the API server adds by itself.
	Groups      []string
	Kubeconfig  string
	Certificate string
	// Method is report.MethodCredential exactly when Kubeconfig is set.
	Method report.Method
	// Alone is set for a node that stands for no other, so a fix is for it only.
	Alone bool
}

// UserOn returns the user with the report.NodeName placeholder replaced.
func (i Identity) UserOn(node string) string {
	return strings.ReplaceAll(i.User, report.NodeName, node)
}

// Permission is a request with its healthy answer. A component's requests are unique.
type Permission struct {
	Request report.Request
	// Forbidden is set when the healthy answer is a refusal.
	Forbidden bool
	// Severity is the status of the wrong answer.
	Severity report.Status
	Impact   string
}

// Key is the key of the result about p for the named component.
func (p Permission) Key(component string) report.Key {
	return report.Key{Check: report.CheckPermission, Component: component, Target: p.Request.String()}
}
