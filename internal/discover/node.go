package discover

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var (
	hostnameOverridePattern = regexp.MustCompile(`(?m)^[^#\n]*--hostname-override[= ]["']?([\w.-]+)`)
	hostnamePattern         = regexp.MustCompile(`(?m)^\x{FEFF}?[ \t]*([\w.-]+)\s*$`)
)

// NodeOptions say what would otherwise be detected. Each may be empty.
type NodeOptions struct {
	Name         string
	Distribution string
	Agent        Agent
}

// Node plans the node scope. It reads only the disk, and keeps no state between plans.
type Node struct {
	fs            *host.FS
	distributions []profile.Distribution
	options       NodeOptions
	settings      func() *Settings
}

// NewNode returns a planner that follows the current settings.
func NewNode(fs *host.FS, distributions []profile.Distribution, options NodeOptions, settings func() *Settings) *Node {
	return &Node{fs: fs, distributions: distributions, options: options, settings: settings}
}

// Plan implements engine.Planner.
func (n *Node) Plan(context.Context) (*plan.Plan, report.Findings) {
	settings := n.settings()
	d := &disk{fs: n.fs}
	d.reportReplaced()
	known := facts{nodeScope: true}
	var found []config.Component
	var flagFiles []string
	m := &machine{}
	summary := n.nothingFound()
	possible := n.distributions

	if distribution, leftovers := d.detect(n.distributions, n.options.Distribution); distribution != nil {
		possible = []profile.Distribution{*distribution}
		m = newMachine(d, distribution)
		if found = m.components(); len(found) > 0 {
			summary = describe(m, leftovers)
		}
		found = append(found, m.plugins(settings.cniRules)...)
		found = slices.DeleteFunc(found, func(c config.Component) bool { return settings.disables(c.Name) })
		m.removeRepeats(found)
		known.nodesRenew, flagFiles = m.kubeletRenews(), distribution.KubeletFlags
	}
	name, isGuess := n.name(flagFiles)
	if name != "" {
		known.nodes = []string{name}
	}

	results := slices.DeleteFunc(d.results, func(r report.Result) bool { return settings.disables(r.Component) })
	if i := slices.IndexFunc(results, func(r report.Result) bool { return r.Source != "" }); i >= 0 {
		summary.Faults = report.Faults(report.Unchecked{Source: results[i].Source})
	}
	components := settings.onHost(found)
	if n.options.Agent == CertificatesAgent {
		components, results = n.onlyPublic(components, append(results, summary))
	}
	p := build(settings, n.adaptFixes(components, name, isGuess), known)
	m.annotate(p)
	p.Scope, p.NodeNameIsGuess = "node "+cmp.Or(name, "of unknown name"), isGuess
	if n.options.Agent != CertificatesAgent {
		results = slices.Concat(results, settings.presenceOnHost(p, found, possible), []report.Result{summary})
	}
	return p, report.Findings{Results: append(results, n.readableKeys()...)}
}

func describe(m *machine, leftovers []string) report.Result {
	message := fmt.Sprintf("This host is a %s, and its distribution is %s.", m.role(), m.distribution.Name)
	if len(leftovers) > 0 {
		message += " These files seem to be left over from another distribution: " + strings.Join(leftovers, ", ") +
			". If that is wrong, set --distribution."
	}
	return report.Result{Key: exporterKey("host"), Status: report.OK, Message: message}
}

func (n *Node) nothingFound() report.Result {
	what := "any known distribution"
	if n.options.Distribution != "" {
		what = "distribution " + n.options.Distribution
	}
	return report.Result{
		Key: exporterKey("host"), Status: report.Unknown, Reason: report.ReasonMissing,
		Message: "Found no kubelet or control-plane files of " + what + " on this host.",
		Impact:  "No built-in component is checked.",
		Fix: report.Advise("Run this on a Kubernetes node. " +
			"In a container, mount the node's directories and set --host.root. " +
			"For another layout, name its files in --config.file, and accept this result."),
	}
}

// name returns the name of this host's Node, or "".
func (n *Node) name(flagFiles []string) (name string, isGuess bool) {
	if n.options.Name != "" {
		return n.options.Name, false
	}
	for _, file := range flagFiles {
		if name := n.findName(file, hostnameOverridePattern); name != "" {
			return name, false
		}
	}
	return n.findName(profile.HostnameFile, hostnamePattern), true
}

// findName returns the name that pattern finds in file, in lower case as the kubelet uses it.
func (n *Node) findName(file string, pattern *regexp.Regexp) string {
	data, _ := n.fs.ReadFile(file) // On failure, the name comes from the next file or from the credential.
	if match := pattern.FindSubmatch(data); match != nil {
		return strings.ToLower(string(match[1]))
	}
	return ""
}
