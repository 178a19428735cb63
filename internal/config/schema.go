// Package config defines the configuration file, which is also the schema of
// the built-in profiles, and validates it.
//
// A new field needs only its yaml tag: decoding, positions, suggestions and
// merging follow from the type. Its constraints go in the type's validate method.
// A new field of Config must also be handled by Join, and one of Component must
// be copied into the plan by extend and build in package discover.
package config

import (
	"time"

	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Config is a configuration file. Its entries add to the built-in profiles.
type Config struct {
	Version    int         `yaml:"version"`
	Components []Component `yaml:"components"`
	Disable    []string    `yaml:"disable"`
	// MustExist names components whose absence is a problem.
	MustExist []string `yaml:"mustExist"`
	// APIServers are the host:port of each API server, for a cluster whose
	// kubernetes Service does not list them.
	APIServers []string     `yaml:"apiServers"`
	Accept     []Acceptance `yaml:"accept"`
	Expiry     Expiry       `yaml:"expiry"`
	Workloads  Workloads    `yaml:"workloads"`
	Refusals   Refusals     `yaml:"refusals"`
	// Secrets are checked along with those that the platform uses.
	Secrets []SecretSelector `yaml:"secrets"`
	// CSRGracePeriod is how long a kubelet's certificate request may wait for
	// approval, and then for its certificate.
	CSRGracePeriod model.Duration `yaml:"csrGracePeriod"`
}

// Workloads names further workloads to watch, and workloads to leave out. Each
// entry is a namespace or namespace/name, in which * matches any text but a slash.
type Workloads struct {
	Watch   []string `yaml:"watch"`
	Exclude []string `yaml:"exclude"`
	// WarnFor is how long a loss is a problem while its workload stays healthy and unchanged.
	WarnFor model.Duration `yaml:"warnFor"`
}

// Refusals says when refusals in an audit log or a pod are a problem.
type Refusals struct {
	// RecurFor is how long refusals in the audit log must recur before they are reported.
	RecurFor model.Duration `yaml:"recurFor"`
	// ForgetAfter is how long after the last refusal they are forgotten.
	ForgetAfter model.Duration `yaml:"forgetAfter"`
}

// Component is a part of the cluster, with what it needs in order to work.
type Component struct {
	Name   string `yaml:"name"`
	Impact string `yaml:"impact"`
	// Owner is a label on its alerts.
	Owner string `yaml:"owner"`
	// Expiry overrides the general thresholds for its certificates and credential.
	Expiry *OwnExpiry `yaml:"expiry"`
	// Fix says how to renew its certificates and credential, and what to restart.
	Fix      string    `yaml:"fix"`
	When     Condition `yaml:"when"`
	Identity *Identity `yaml:"identity"`
	// Stock means that it needs everything that Kubernetes' default roles grant it.
	Stock bool `yaml:"stock"`
	// IssuedTo is whom its credential should name: that user, if one is given,
	// in any one of those groups. It is used only to explain denials.
	IssuedTo *Subject `yaml:"issuedTo"`
	// Workload finds the component, and its identity if that is not given.
	Workload     *Workload     `yaml:"workload"`
	Rules        []Rule        `yaml:"rules"`
	Certificates []Certificate `yaml:"certificates"`
	Required     []Required    `yaml:"required"`

	Origin Position `yaml:"-"`
	// FoundIn is the workload in which discovery found it.
	FoundIn string `yaml:"-"`
	// Unvouched is set when nothing vouches for that workload.
	Unvouched bool `yaml:"-"`
}

// Condition names a fact about the cluster, established by Go code, without
// which a component or a rule does not apply. The empty condition always holds.
type Condition string

// The conditions.
const (
	// WhenAccountExists holds when the component's service account exists.
	WhenAccountExists Condition = "account-exists"
	// WhenNodesRenew holds when kubelets get their client certificates
	// through certificate signing requests.
	WhenNodesRenew Condition = "nodes-renew"
	// WhenNodeScope holds in the node scope.
	WhenNodeScope Condition = "node-scope"
	// WhenSelfManaged holds unless a provider runs the control plane.
	WhenSelfManaged Condition = "self-managed"
)

func conditions() []Condition {
	return append([]Condition{WhenAccountExists, WhenNodesRenew, WhenNodeScope, WhenSelfManaged}, workloadConditions()...)
}

// Identity is who a component is: exactly one of User or Groups (or both),
// ServiceAccount, Kubeconfig and Certificate.
type Identity struct {
	User   string   `yaml:"user"`
	Groups []string `yaml:"groups"`
	// ServiceAccount is "namespace/name".
	ServiceAccount string `yaml:"serviceAccount"`
	Kubeconfig     string `yaml:"kubeconfig"`
	// Certificate is the file of a client certificate, whose subject is reviewed.
	Certificate string `yaml:"certificate"`
	// Method overrides the process's default. A Kubeconfig is always reviewed
	// with its own credential.
	Method report.Method `yaml:"method"`
}

// Subject is a user, groups, or both.
type Subject struct {
	User   string   `yaml:"user"`
	Groups []string `yaml:"groups"`
}

// Rule has a PolicyRule's fields, and stands for their cross-product.
type Rule struct {
	APIGroups       []string `yaml:"apiGroups"`
	Resources       []string `yaml:"resources"`
	Verbs           []string `yaml:"verbs"`
	ResourceNames   []string `yaml:"resourceNames"`
	NonResourceURLs []string `yaml:"nonResourceURLs"`
	Namespace       string   `yaml:"namespace"`
	FieldSelector   string   `yaml:"fieldSelector"`
	// Severity is report.Failing, which is the default, or report.Warning.
	Severity report.Status `yaml:"severity"`
	Expect   Expectation   `yaml:"expect"`
	// IfLost means that the rule is reviewed only once its stock grant is gone.
	IfLost bool `yaml:"ifLost"`
	// Impact replaces the component's for this rule.
	Impact string    `yaml:"impact"`
	When   Condition `yaml:"when"`
	// Since and Before bound the Kubernetes versions that the rule applies to.
	Since  Minor `yaml:"since"`
	Before Minor `yaml:"before"`
	// SinceImage and BeforeImage bound the version in the tag of the workload's image.
	SinceImage  string `yaml:"sinceImage"`
	BeforeImage string `yaml:"beforeImage"`
	// If lists conditions on the workload's settings, all of which must hold.
	If []Setting `yaml:"if"`
	// NamespaceFrom and ResourceNameFrom read those fields from the workload.
	NamespaceFrom    NamespaceResolver `yaml:"namespaceFrom"`
	ResourceNameFrom NameResolver      `yaml:"resourceNameFrom"`

	Origin Position `yaml:"-"`
}

// Minor is the N of Kubernetes 1.N, written "1.N". Zero means no bound.
type Minor int

// Expectation is the healthy answer to a rule's reviews.
type Expectation string

// The expectations. The empty one means ExpectAllowed.
const (
	ExpectAllowed Expectation = "allowed"
	ExpectDenied  Expectation = "denied"
)

// Source is a place that holds certificates. Exactly one field is set.
type Source struct {
	// File is a path or a glob under the host root.
	File string `yaml:"file"`
	// Kubeconfig stands for the client certificate and the CA of its current
	// context; as a trust source, for the CA alone.
	Kubeconfig string     `yaml:"kubeconfig"`
	Secret     *ObjectKey `yaml:"secret"`
	ConfigMap  *ObjectKey `yaml:"configMap"`
	// Endpoint is the host:port of a TLS server.
	Endpoint   string     `yaml:"endpoint"`
	Connection Connection `yaml:"connection"`
}

// Connection names a part of the exporter's own connection to the API server.
type Connection string

// The parts of the exporter's connection.
const (
	// ConnectionServer is the chain that the API server presents to us.
	ConnectionServer Connection = "server"
	// ConnectionService is the chain that it presents to pods, which ask for
	// the name of the kubernetes Service.
	ConnectionService Connection = "service"
	// ConnectionCA is the CA that we were given.
	ConnectionCA Connection = "ca"
)

// Object names a namespaced object.
type Object struct {
	Namespace string `yaml:"namespace"`
	Name      string `yaml:"name"`
}

// ObjectKey names a key of a Secret or a ConfigMap.
type ObjectKey struct {
	Object `yaml:",inline"`
	Key    string `yaml:"key"`
}

// Certificate is a source of certificates, and what must be true of them.
type Certificate struct {
	Source    `yaml:",inline"`
	TrustedBy *Source `yaml:"trustedBy"`
	Usage     Usage   `yaml:"usage"`
	// Names are DNS names and addresses that the leaf must be valid for.
	Names []string `yaml:"names"`
	// CommonNames are the subjects that the leaf's peer lets in.
	CommonNames []string `yaml:"commonNames"`
	// Key is the file of the private key that a File's leaf must belong to.
	Key string `yaml:"key"`
	// ServedAt is the host:port at which a server on this host presents a File.
	ServedAt string `yaml:"servedAt"`
	// IgnoreSelfSigned exports gauges but reports no problem for a leaf that is
	// signed only by a CA in its own source, since no client can be verifying it.
	IgnoreSelfSigned bool `yaml:"ignoreSelfSigned"`
	// ServerName is sent to an Endpoint instead of its host.
	ServerName string `yaml:"serverName"`
	// Optional makes an absent source no problem.
	Optional bool `yaml:"optional"`
	// Impact and Fix replace the component's for this source.
	Impact string `yaml:"impact"`
	Fix    string `yaml:"fix"`
	// Commands follow the fix.
	Commands *Commands `yaml:"commands"`
	// RenewedBy names what renews it unattended, so that it need not last for --valid-for.
	RenewedBy string `yaml:"renewedBy"`
	// RenewedWith says in a few words how a person renews it.
	RenewedWith string `yaml:"-"`

	// Label replaces a File that has a revision in its path, in keys and metrics.
	Label string `yaml:"-"`
}

// Usage is what a leaf must be good for. The empty usage asks nothing of a
// stored certificate, and means UsageServer for a served one.
type Usage string

// The usages. UsagePeer is both of the others.
const (
	UsageServer Usage = "server"
	UsageClient Usage = "client"
	UsagePeer   Usage = "peer"
)

// Required is an object or file that must exist. Exactly one of Secret,
// ConfigMap, ServiceAccount and File is set.
type Required struct {
	Secret         *Object `yaml:"secret"`
	ConfigMap      *Object `yaml:"configMap"`
	ServiceAccount *Object `yaml:"serviceAccount"`
	File           string  `yaml:"file"`
	// Keys must be present and not empty in a Secret or a ConfigMap.
	Keys []string `yaml:"keys"`
}

// Acceptance takes matching problems out of alerts and the exit status.
// Check, Component and Target are patterns in which * matches any text; an
// empty field matches everything.
type Acceptance struct {
	Check     string `yaml:"check"`
	Component string `yaml:"component"`
	Target    string `yaml:"target"`
	// Targets are whole names and no patterns. They accept just those results, and no other fault that follows from them.
	Targets []string      `yaml:"targets"`
	Reason  report.Reason `yaml:"reason"`
	Why     string        `yaml:"why"`
	// Node limits it to the agents of the nodes that match.
	Node string `yaml:"node"`
	// Until is the last day, in UTC, on which it applies. Zero means forever.
	Until Date `yaml:"until"`

	Origin Position `yaml:"-"`
}

// Date is midnight UTC of a day written as 2006-01-02.
type Date struct{ time.Time }

// Default is the configuration of a process that has no file.
func Default() *Config {
	const day = model.Duration(24 * time.Hour)
	return &Config{
		Version:   1,
		Workloads: Workloads{WarnFor: day},
		// A crashing pod is restarted at least every five minutes.
		Refusals: Refusals{RecurFor: model.Duration(30 * time.Second), ForgetAfter: model.Duration(10 * time.Minute)},
		// A kubelet waits this long before it gives up on a request and makes another.
		CSRGracePeriod: model.Duration(15 * time.Minute),
		Expiry: Expiry{
			// Kubelets renew as late as 90% of life, so 10% left is normal.
			Warning: Threshold{Percent: 9, Leaf: 30 * day, CA: 180 * day},
			Failing: Threshold{Percent: 3, Leaf: 7 * day, CA: 30 * day},
		},
	}
}
