// Package plan describes what is to be checked: profiles and configuration,
// resolved against the cluster or host at hand.
// It is in the model layer, and may import only that and the base layer.
package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Plan is never changed once made, so checks share it freely.
type Plan struct {
	// Scope names the cluster or the node.
	Scope string
	// Components have unique names.
	Components []Component
	// Nodes are the names to try for report.NodeName: a stable sample in the
	// cluster scope, this host's own in the node scope.
	Nodes []string
	// NodeNameIsGuess is set when the node scope took the name from the host,
	// which a kubelet or its cloud provider may override.
	NodeNameIsGuess bool
	// Watch and Method are for the workloads that no component describes.
	Watch  Watch
	Method report.Method
	// Stock is what this version of Kubernetes ships. It is nil in the node scope.
	Stock *rbac.Stock
	// Minor is the API server's version, and is zero in the node scope.
	Minor config.Minor
	// KubeletFiles are the kubeconfigs that kubelets have, on any distribution.
	KubeletFiles []string
	// OpenShift has the operands of an OpenShift cluster's control plane, and is empty elsewhere.
	OpenShift []profile.Operand
	// Connection changes when the exporter's own CA or credential does, so that every check runs again.
	Connection int
	// APIServers replaces the endpoints of the kubernetes Service, when set.
	APIServers []string
	// Disabled names the components to skip, for checks that find their own targets.
	Disabled []string
	Accept   []config.Acceptance
	Expiry   config.Expiry
	// OwnExpiry and Owners are keyed by component name.
	OwnExpiry map[string]config.Expiry
	Owners    map[string]string
	Refusals  Refusals
	Secrets   []config.SecretSelector
	// Provider runs the control plane, such as EKS. It is empty for most clusters.
	Provider string
	// CSRGracePeriod is how long a kubelet's certificate request may wait.
	CSRGracePeriod time.Duration
	// ValidFor, when set, fails any certificate or chain that ends within that time.
	ValidFor time.Duration
}

// Refusals is config.Refusals, in plain durations.
type Refusals struct{ RecurFor, ForgetAfter time.Duration }

// At returns the policy for judging certificates at the time now.
func (p *Plan) At(now time.Time) pki.Policy {
	return pki.Policy{Now: now, Expiry: p.Expiry, ValidFor: p.ValidFor}
}

// For is At for the certificates of one component.
func (p *Plan) For(component string, now time.Time) pki.Policy {
	policy := p.At(now)
	if own, ok := p.OwnExpiry[component]; ok {
		policy.Expiry = own
	}
	return policy
}

// ServerRenewer returns what renews the API server's own certificates, if that is known.
func (p *Plan) ServerRenewer() report.Renewer {
	return report.Renewer{Name: p.Provider, Automatic: p.Provider != ""}
}

// CertManager returns the renewer of objects with cert-manager's annotations. It is zero if cert-manager
// does not run here, since the annotations remain after it is removed.
func (p *Plan) CertManager() report.Renewer {
	const name = "cert-manager"
	isCertManager := func(c Component) bool { return strings.HasPrefix(c.Name, name) && !c.Unvouched }
	if !slices.ContainsFunc(p.Components, isCertManager) {
		return report.Renewer{}
	}
	return report.Renewer{Name: name, Automatic: true}
}

// Forbids reports whether a grant lets who do what it must not.
func (p *Plan) Forbids(grant rbac.Grant, who rbac.Subject) bool {
	whole := rbac.Change{Grant: grant, Rules: grant.Role.Rules}
	names := &rbac.Binding{Users: []string{who.User}, Groups: who.Named().Groups}
	return slices.ContainsFunc(p.Components, func(c Component) bool {
		return names.Names(c.Identity.Who()) &&
			slices.ContainsFunc(c.Permissions, func(p Permission) bool { return p.Forbidden && whole.Allows(p.Request) })
	})
}

// Component is a part of the cluster that is present here.
type Component struct {
	Name   string
	Impact string
	// Check is the check name of its results. If empty, that is report.CheckPermission.
	Check string
	// Workload is where the component was found, such as "Deployment kube-system/coredns".
	Workload string
	// Unvouched is set when a tenant could have chosen that workload's image and requests.
	Unvouched bool
	// Renewal replaces its certificates and credential, and restarts it.
	Renewal report.Fix
	// Identity is nil for a component that has no permissions to review.
	Identity    *Identity
	Permissions []Permission
	// Stock is set when it needs everything that the stock policy grants it.
	// IfLost gives the severity and impact of losing particular grants.
	Stock        bool
	IfLost       []Permission
	Certificates []config.Certificate
	Required     []config.Required
	// HandshakeOnly are kubeconfigs whose trust in their server is tested, and
	// whose credential is never sent.
	HandshakeOnly []string
	// Process is set when it reads its kubeconfig only at start.
	Process *Process
}

// OnlyForbids reports whether all that is known of c is what it must not do.
func (c Component) OnlyForbids() bool {
	return !c.Stock && len(c.Permissions) > 0 &&
		!slices.ContainsFunc(c.Permissions, func(p Permission) bool { return !p.Forbidden })
}

// CredentialFixes returns the fixes for the credential of c's identity.
func (c Component) CredentialFixes() report.CredentialFixes {
	for _, own := range c.Certificates {
		if own.Commands != nil && c.Identity != nil &&
			own.File == c.Identity.Certificate && own.Kubeconfig == c.Identity.Kubeconfig {
			return own.Fixes(c.Renewal)
		}
	}
	return report.SingleFix(c.Renewal)
}

// Process says where to find out when a static pod started. Each field may be empty.
type Process struct {
	// Address is where it serves a certificate that it makes at each start.
	Address string
	// Pod is the name in its manifest, and Lease is the name of its leader
	// election's Lease. Both are in kube-system.
	Pod, Lease string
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
	// Usual is whom its credential should name: see report.Holder.
	Usual report.Subject
}

// Who returns the user and groups, which are zero if only its credential names them.
func (i *Identity) Who() rbac.Subject {
	if i == nil {
		return rbac.Subject{}
	}
	return rbac.Subject{User: i.User, Groups: i.Groups}
}

// Permission is a request with its healthy answer. A component's requests are unique.
type Permission struct {
	Request report.Request
	// Forbidden is set when the healthy answer is a refusal.
	Forbidden bool
	// Severity is what the rule sets for the wrong answer. access.Severity decides the final status.
	Severity report.Status
	Impact   string
	Evidence report.Evidence
	// Harm is set when a workload that makes the request restarts or is unready.
	Harm bool
	// FromLog is set when an event or a log named the request.
	FromLog bool
	// NoCommand, if set, says why its fix must not be a command.
	NoCommand string
	// Untried counts the further requests of the same loss that are not reviewed.
	Untried int
}

// Key returns the key of the result about one of c's requests.
func (c Component) Key(request report.Request) report.Key {
	return report.Key{Check: cmp.Or(c.Check, report.CheckPermission), Component: c.Name, Target: request.String()}
}
