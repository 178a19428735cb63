// Package config defines the configuration file, which is also the schema of
// the built-in profiles, and validates it.
//
// A new field needs its yaml tag and a comment, which becomes its row in the manual.
// Decoding, positions, suggestions and merging follow from the type. Its constraints
// go in the type's validate method. A new field of Config must also be handled by Join,
// and one of Component must be copied into the plan by package discover.
// It is in the model layer, and may import only that and the base layer.
package config

import (
	"time"

	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Config is a configuration file. Its entries add to the built-in profiles.
type Config struct {
	// Version is the schema's version. Only 1 exists.
	Version int `yaml:"version"`
	// Components are the [components](#components) to add or extend.
	Components []Component `yaml:"components"`
	// Disable names components not to check.
	Disable []string `yaml:"disable"`
	// MustExist names components whose absence is failing. Others are checked only where they are found.
	MustExist []string `yaml:"mustExist"`
	// APIServers are the `host:port` of each API server, if the `kubernetes` Service lists none that can be reached.
	APIServers []string `yaml:"apiServers"`
	// Accept lists [accepted problems](#accept).
	Accept []Acceptance `yaml:"accept"`
	// Expiry has the thresholds `warning` and `failing`. A certificate or token reaches one when its remaining life
	// is below both `percent` of its whole life and a fixed time: `leaf`, or `ca` for a CA.
	Expiry Expiry `yaml:"expiry"`
	// Workloads has the lists `watch` and `exclude`, of patterns for a namespace or `namespace/name`.
	// Its `warnFor` is how long a lost permission stays a warning while the workload is healthy.
	Workloads Workloads `yaml:"workloads"`
	// Refusals says how long a denial in a log must recur to be reported (`recurFor`),
	// and how long after the last one it ends (`forgetAfter`).
	Refusals Refusals `yaml:"refusals"`
	// Secrets selects [more Secrets](#secrets) to check.
	Secrets []SecretSelector `yaml:"secrets"`
	// CSRGracePeriod is how long a certificate request or a bootstrap token may wait for approval or its signature.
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
	// Name is required, and becomes the label `component`.
	Name string `yaml:"name"`
	// Impact is a sentence that says what breaks when a check fails.
	Impact string `yaml:"impact"`
	// Owner is the label `owner` of its alerts.
	Owner string `yaml:"owner"`
	// Expiry overrides the general thresholds. A duration without a `percent` applies whatever the lifetime.
	Expiry *OwnExpiry `yaml:"expiry"`
	// Fix says how to renew its certificates and credential. It replaces any built-in advice and commands.
	Fix string `yaml:"fix"`
	// When is a [condition](#conditions) for checking it.
	When Condition `yaml:"when"`
	// Identity is [who it logs in as](#identity).
	Identity *Identity `yaml:"identity"`
	// Stock makes it need everything that Kubernetes' default roles grant its identity.
	Stock bool `yaml:"stock"`
	// IssuedTo is the `{user, groups}` that its credential should name. It only explains denials.
	IssuedTo *Subject `yaml:"issuedTo"`
	// Workload finds it [by image](#workload), and so its service account.
	Workload *Workload `yaml:"workload"`
	// Rules are [the requests](#rules) to review.
	Rules []Rule `yaml:"rules"`
	// Certificates are [the certificates](#certificates) that must be valid.
	Certificates []Certificate `yaml:"certificates"`
	// Required lists what must exist: a `file`, or a `secret`, `configMap` or `serviceAccount` as `{namespace, name}`.
	// An entry's `keys` must be present and not empty.
	Required []Required `yaml:"required"`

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
	// User and Groups name a user, groups, or both. Leave out groups that the API server adds.
	User   string   `yaml:"user"`
	Groups []string `yaml:"groups"`
	// ServiceAccount is a service account, as `namespace/name`.
	ServiceAccount string `yaml:"serviceAccount"`
	// Kubeconfig is the path of a kubeconfig. The exporter logs in with its credential.
	Kubeconfig string `yaml:"kubeconfig"`
	// Certificate is the path of a client certificate. Its subject is reviewed, with no login.
	Certificate string `yaml:"certificate"`
	// Method overrides `--review.method`.
	Method report.Method `yaml:"method"`
}

// Subject is a user, groups, or both.
type Subject struct {
	User   string   `yaml:"user"`
	Groups []string `yaml:"groups"`
}

// Rule has a PolicyRule's fields, and stands for their cross-product.
type Rule struct {
	// APIGroups, Resources, Verbs, ResourceNames and NonResourceURLs are written as in a Role.
	APIGroups       []string `yaml:"apiGroups"`
	Resources       []string `yaml:"resources"`
	Verbs           []string `yaml:"verbs"`
	ResourceNames   []string `yaml:"resourceNames"`
	NonResourceURLs []string `yaml:"nonResourceURLs"`
	// Namespace is one namespace. Without it, the request is for all.
	Namespace string `yaml:"namespace"`
	// FieldSelector is a selector such as `spec.nodeName=$(NODE_NAME)`. API servers before 1.32 ignore it.
	FieldSelector string `yaml:"fieldSelector"`
	// Severity is the status of a wrong answer: `failing` (the default) or `warning`.
	Severity report.Status `yaml:"severity"`
	// Expect is the healthy answer: `allowed` (the default) or `denied`.
	Expect Expectation `yaml:"expect"`
	// IfLost reviews the rule only once its stock grant is gone.
	IfLost bool `yaml:"ifLost"`
	// Impact replaces the component's impact.
	Impact string `yaml:"impact"`
	// When is a [condition](#conditions) for the rule.
	When Condition `yaml:"when"`
	// Since and Before bound the Kubernetes versions, in quotes: `"1.30"`.
	Since  Minor `yaml:"since"`
	Before Minor `yaml:"before"`
	// SinceImage and BeforeImage bound the version in the workload's image tag. A tag with none counts as the newest.
	SinceImage  string `yaml:"sinceImage"`
	BeforeImage string `yaml:"beforeImage"`
	// If lists tests of the workload, all of which must hold. Each names a `flag`, `env` variable or pod `label`.
	// It compares the value with the list `is` or `isNot`, or looks for one of several values with `has` or `lacks`.
	// An unset value is `""`, and a bare flag is `"true"`.
	If []Setting `yaml:"if"`
	// NamespaceFrom takes the namespace from the workload: `workload` (its own), `leader-election`
	// (its `--leader-election-namespace`, or `kube-system`) or `watched` (its `--namespace`, or all).
	NamespaceFrom NamespaceResolver `yaml:"namespaceFrom"`
	// ResourceNameFrom takes the name from the workload: `calico-cni-account` or `cert-manager-webhook-ca`.
	ResourceNameFrom NameResolver `yaml:"resourceNameFrom"`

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
	// File is a path or a glob.
	File string `yaml:"file"`
	// Kubeconfig is the path of a kubeconfig. It stands for its client certificate and CA, or in `trustedBy` its CA.
	Kubeconfig string `yaml:"kubeconfig"`
	// Secret and ConfigMap are a key of an object, as `{namespace, name, key}`.
	Secret    *ObjectKey `yaml:"secret"`
	ConfigMap *ObjectKey `yaml:"configMap"`
	// Endpoint is the `host:port` of a TLS server.
	Endpoint string `yaml:"endpoint"`
	// Connection is the chain that the API server presents to the exporter (`server`) or to pods (`service`),
	// or the exporter's own CA (`ca`).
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
	Source `yaml:",inline"`
	// TrustedBy is the source of the CAs that must verify it.
	TrustedBy *Source `yaml:"trustedBy"`
	// Usage is the key usage that it must have: `server`, `client`, or `peer` for both.
	Usage Usage `yaml:"usage"`
	// Names are DNS names and addresses that it must be valid for.
	Names []string `yaml:"names"`
	// CommonNames are the common names that it may have.
	CommonNames []string `yaml:"commonNames"`
	// Key is the path of the private key that must match. The exporter opens it, so never name a CA's key.
	Key string `yaml:"key"`
	// ServedAt is the `host:port` at which a server on this host must present it.
	ServedAt string `yaml:"servedAt"`
	// IgnoreSelfSigned gives a self-signed leaf metrics, but no problem.
	IgnoreSelfSigned bool `yaml:"ignoreSelfSigned"`
	// ServerName is the TLS server name to send to an `endpoint`.
	ServerName string `yaml:"serverName"`
	// Optional makes a missing source no problem.
	Optional bool `yaml:"optional"`
	// Impact and Fix replace the component's.
	Impact string `yaml:"impact"`
	Fix    string `yaml:"fix"`
	// Commands are [shell commands](#commands) to print with the fix.
	Commands *Commands `yaml:"commands"`
	// RenewedBy names what renews it unattended, so that it need not last for `--valid-for`.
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
	// Check, Component and Target are patterns for the whole value, in which `*` matches any text.
	// The problem's consequences are accepted with it, later ones too.
	Check     string `yaml:"check"`
	Component string `yaml:"component"`
	Target    string `yaml:"target"`
	// Targets are exact targets, instead of `target`. Nothing else is accepted with them.
	Targets []string `yaml:"targets"`
	// Reason is one [reason](metrics.md#reasons). Without it, accepting `expiring` hides `expired` too.
	Reason report.Reason `yaml:"reason"`
	// Why is a note for whoever reads the report.
	Why string `yaml:"why"`
	// Node is a pattern for the nodes whose agents apply the entry.
	Node string `yaml:"node"`
	// Until is the last day on which it applies, in UTC.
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
