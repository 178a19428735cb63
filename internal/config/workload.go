package config

import (
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
)

var repositoryPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*$`)

var workloadPattern = regexp.MustCompile(`^[a-z0-9*-]+(/[a-z0-9.*-]+)?$`)

// Workload recognizes the workloads that run a component.
type Workload struct {
	// Kind is `Deployment`, `DaemonSet`, `StatefulSet` or `CronJob`. Without it, any kind matches.
	Kind WorkloadKind `yaml:"kind"`
	// Containers are `{image, name}` entries, one of which the pod must have. The image is the end of
	// the repository's path, without a tag. The name is optional.
	Containers []Container `yaml:"containers"`
	// Beside and NotBeside are similar lists. The pod must also have one of the first, and none of the second.
	Beside    []Container `yaml:"beside"`
	NotBeside []Container `yaml:"notBeside"`
	// AccountFrom is `calico-cni-account`, to check the account of Calico's CNI plugin instead of the pod's.
	AccountFrom NameResolver `yaml:"accountFrom"`

	// Optional is set when the user has given a built-in component an identity,
	// which shows that it is here whether or not a workload is found.
	Optional bool `yaml:"-"`
}

// WorkloadKind is the Kind of a workload.
type WorkloadKind string

// The kinds of workload.
const (
	Deployment  WorkloadKind = "Deployment"
	DaemonSet   WorkloadKind = "DaemonSet"
	StatefulSet WorkloadKind = "StatefulSet"
	CronJob     WorkloadKind = "CronJob"
)

// Container describes a container of a workload.
type Container struct {
	// Image is the end of a repository's path, without tag or digest.
	Image string `yaml:"image"`
	// Name is for an image that other programs run from too.
	Name string `yaml:"name"`
}

// Setting is a condition on one flag, variable or pod label of a workload. An
// unset one has the value "", and a flag with no value is "true". A value that
// comes from another object equals nothing in Is or IsNot.
type Setting struct {
	Flag  string   `yaml:"flag"`
	Env   string   `yaml:"env"`
	Label string   `yaml:"label"`
	Is    []string `yaml:"is"`
	IsNot []string `yaml:"isNot"`
	// Has is one of the values of a flag that is repeated, or is a list with commas.
	Has string `yaml:"has"`
	// Lacks is a value that such a list does not have, in any case or spacing.
	// It does not hold for a list of which a part is not known.
	Lacks string `yaml:"lacks"`
}

func (s *Setting) validate(p place) {
	if len(slices.DeleteFunc([]string{s.Flag, s.Env, s.Label}, func(name string) bool { return name == "" })) != 1 {
		p.errorf("expected one of flag, env and label")
	}
	if s.Is == nil && s.IsNot == nil && s.Has == "" && s.Lacks == "" {
		p.errorf("expected is, isNot, has or lacks")
	}
}

// NamespaceResolver names Go code that reads a namespace from a workload.
type NamespaceResolver string

// The namespace resolvers.
const (
	// NamespaceOfWorkload is the workload's own.
	NamespaceOfWorkload NamespaceResolver = "workload"
	// NamespaceOfLeaderElection is --leader-election-namespace, or kube-system.
	NamespaceOfLeaderElection NamespaceResolver = "leader-election"
	// NamespaceWatched is --namespace, or all of them.
	NamespaceWatched NamespaceResolver = "watched"
)

// NameResolver names Go code that reads an object's name from a workload.
type NameResolver string

// The name resolvers.
const (
	// NameOfCalicoCNIAccount is the account whose token calico-node gives its plugin.
	NameOfCalicoCNIAccount NameResolver = "calico-cni-account"
	// NameOfWebhookCA is the Secret in which cert-manager's webhook keeps its CA.
	NameOfWebhookCA NameResolver = "cert-manager-webhook-ca"
)

// WhenClusterDNS holds for a CoreDNS that serves the cluster's own names.
const WhenClusterDNS Condition = "cluster-dns"

// workloadConditions lists the conditions about a workload. All but
// WhenClusterDNS are defined in the built-in conditions.yaml.
func workloadConditions() []Condition {
	return []Condition{"all-namespaces", WhenClusterDNS, "calico-crds", "calico-watches", "calico-ipam"}
}

// NeedsWorkload reports whether only a workload can decide c.
func (c Condition) NeedsWorkload() bool {
	return slices.Contains(workloadConditions(), c)
}

// NeedsWorkload reports whether r means nothing without a workload.
func (r Rule) NeedsWorkload() bool {
	return r.When.NeedsWorkload() || len(r.If) > 0 || r.NamespaceFrom != "" || r.ResourceNameFrom != ""
}

func (w *Workload) validate(p place) {
	oneOf(p.field("kind"), w.Kind, Deployment, DaemonSet, StatefulSet, CronJob)
	oneOf(p.field("accountFrom"), w.AccountFrom, NameOfCalicoCNIAccount)
	p.field("containers").require(len(w.Containers) > 0, "a list such as [{image: coredns}]")
}

func (w *Workloads) validate(p place) {
	check := func(p place, text string) {
		if !workloadPattern.MatchString(text) {
			p.errorf("expected a namespace or namespace/name, such as monitoring, team-* or monitoring/prometheus")
		}
	}
	p.field("watch").each(w.Watch, check)
	p.field("exclude").each(w.Exclude, check)
}

func (c *Container) validate(p place) {
	if !repositoryPattern.MatchString(c.Image) {
		p.field("image").errorf("expected the end of a repository's path, without tag or digest, such as calico/node")
	}
}

func (r *Rule) validateWorkloadFields(p place) {
	oneOf(p.field("namespaceFrom"), r.NamespaceFrom, NamespaceOfWorkload, NamespaceOfLeaderElection, NamespaceWatched)
	oneOf(p.field("resourceNameFrom"), r.ResourceNameFrom, NameOfCalicoCNIAccount, NameOfWebhookCA)
	if r.NamespaceFrom != "" && (r.Namespace != "" || len(r.NonResourceURLs) > 0) {
		p.field("namespaceFrom").errorf("cannot be mixed with namespace or nonResourceURLs; expected one of them")
	}
	if r.ResourceNameFrom != "" && len(r.ResourceNames)+len(r.NonResourceURLs) > 0 {
		p.field("resourceNameFrom").errorf("cannot be mixed with resourceNames or nonResourceURLs; expected one of them")
	}
	since := parseImageVersion(p.field("sinceImage"), r.SinceImage)
	before := parseImageVersion(p.field("beforeImage"), r.BeforeImage)
	if since != nil && before != nil && since.AtLeast(before) {
		p.field("beforeImage").errorf("the rule applies to no version; expected a version later than sinceImage")
	}
}

func parseImageVersion(p place, text string) *version.Version {
	parsed, err := version.ParseGeneric(text)
	if err != nil && text != "" {
		p.errorf(`expected a version in quotes, such as "1.8.1"`)
	}
	return parsed
}
