package profile

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Change is something that a version changes in authentication or authorization, beyond its stock policy.
type Change struct {
	// Since is the first version that has the change. If it came in patch releases, Until is the last version
	// whose patches brought it.
	Since config.Minor `yaml:"since"`
	Until config.Minor `yaml:"until"`
	Name  string       `yaml:"name"`
	// A subject that is granted all of Holds also needs the requests of Holds[0], with the fields of Needs in
	// place of their own.
	Holds []Rule `yaml:"holds"`
	Needs Rule   `yaml:"needs"`
	// IsGuess is set if not every such subject makes those requests.
	IsGuess bool `yaml:"isGuess"`
	// NodesLose is what the Node authorizer allowed to every node before.
	NodesLose Rule `yaml:"nodesLose"`
	// Find names the resolver that lists what is affected. That list is appended to Message.
	Find string `yaml:"find"`
	// Status is empty for a notice.
	Status  report.Status `yaml:"status"`
	Message string        `yaml:"message"`
	Impact  string        `yaml:"impact"`
	Fix     string        `yaml:"fix"`
	Caution string        `yaml:"caution"`
}

// Rule is a rule for resources.
type Rule struct {
	APIGroups []string `yaml:"apiGroups"`
	Resources []string `yaml:"resources"`
	Verbs     []string `yaml:"verbs"`
}

// Policy returns r as a PolicyRule.
func (r Rule) Policy() rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: r.APIGroups, Resources: r.Resources, Verbs: r.Verbs}
}

// Changes returns the known changes, the oldest first.
func Changes() ([]Change, error) { return load[[]Change]("changes.yaml") }
