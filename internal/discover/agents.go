package discover

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Agent names one of the chart's DaemonSets. It is empty for a process that the chart did not start.
type Agent string

// The agents. Only ControlPlaneAgent is meant to be able to read a signing key.
const (
	WorkerAgent       Agent = "worker"
	CertificatesAgent Agent = "certificates"
	ControlPlaneAgent Agent = "control-plane"
)

// readableKeys warns of signing keys that a default agent could open. It tries the paths of every
// distribution, since setting the wrong distribution in the chart is how keys come to be mounted.
func (n *Node) readableKeys() []report.Result {
	if n.options.Agent != WorkerAgent && n.options.Agent != CertificatesAgent {
		return nil
	}
	var readable []string
	for _, distribution := range n.distributions {
		for _, pattern := range distribution.Keys {
			files, _ := n.fs.Glob(pattern) // What cannot be listed is not known to be readable.
			for _, file := range files {
				if n.fs.MayRead(file) {
					readable = append(readable, file)
				}
			}
		}
	}
	if len(readable) == 0 {
		return nil
	}
	advice := "If this is a control-plane node, give it the control-plane label. " +
		"Otherwise remove the files from the node, or correct the chart's distribution and node.extraHostPaths."
	if n.options.Agent == CertificatesAgent {
		advice = "Every user of this host can read them too, so give each file the mode 0600."
	}
	return []report.Result{{
		Key: exporterKey("signing keys"), Status: report.Warning, Reason: report.ReasonAllowed, Fix: report.Advise(advice),
		Message: fmt.Sprintf("This agent could read %s. It has not opened them.", report.Join(readable)),
		Impact:  "Whoever controls the agent's pod can become an administrator of the cluster.",
	}}
}

// onlyPublic keeps the certificate files that an unprivileged agent may read. It replaces the results about
// unreadable paths with a single one that says what is left out.
func (n *Node) onlyPublic(
	components []config.Component, results []report.Result,
) ([]config.Component, []report.Result) {
	var unreadable []string
	results = slices.DeleteFunc(results, func(r report.Result) bool {
		isUnreadable := r.Reason == report.ReasonUnreadable && r.Faults == nil
		if isUnreadable {
			unreadable = append(unreadable, r.Target)
		}
		// A node may have the control plane's label, and none of its files.
		return isUnreadable || (r.Key == exporterKey("host") && r.Status != report.OK)
	})
	isUnreadable := func(file string) bool {
		_, err := n.fs.Stat(file)
		linksOutside := errors.Is(err, host.ErrDangling) && n.fs.IsNotMounted(file)
		if (host.ReasonFor(err) == report.ReasonMissing && !linksOutside) || n.fs.MayRead(file) {
			return false
		}
		unreadable = append(unreadable, file)
		return true
	}
	var public []config.Component
	for _, c := range components {
		c.Identity, c.Rules, c.Stock, c.Required = nil, nil, false, nil
		c.Certificates = without(c.Certificates, func(cert config.Certificate) bool {
			return cert.File == "" || isUnreadable(cert.File) || n.fs.IsNotMounted(cert.File)
		})
		for i := range c.Certificates {
			cert := &c.Certificates[i]
			cert.Key = ""
			cert.ServedAt = "" // The pod cannot reach the node's loopback address.
			if cert.TrustedBy != nil && (cert.TrustedBy.File == "" || isUnreadable(cert.TrustedBy.File)) {
				cert.TrustedBy = nil
			}
		}
		if len(c.Certificates) > 0 {
			public = append(public, c)
		}
	}
	message := "This agent is unprivileged, so it checks no kubeconfig, key or login on this node, " +
		"nor the chain of the API server's own certificate"
	if slices.Sort(unreadable); len(unreadable) > 0 {
		message += ", and may not read " + report.Join(slices.Compact(unreadable))
	}
	if len(public) == 0 {
		message += ". It has found no certificate that it can read"
	}
	message += ". Set the chart's value node.controlPlane.enabled=true to check these."
	return public, append(results, skipped(exporterKey("root's files"), message))
}
