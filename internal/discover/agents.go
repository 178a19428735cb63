package discover

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Agent is one of the chart's DaemonSets. It is empty for a process that runs in another way.
type Agent string

// The agents. Only the last is meant to be able to read a signing key.
const (
	WorkerAgent       Agent = "worker"
	CertificatesAgent Agent = "certificates"
	ControlPlaneAgent Agent = "control-plane"
)

// readableKeys warns of the keys that a default agent could open. It tries every
// distribution's, since a wrong one is how they come to be mounted.
func (n *Node) readableKeys() []report.Result {
	if n.options.Agent != WorkerAgent && n.options.Agent != CertificatesAgent {
		return nil
	}
	var readable []string
	for _, distribution := range n.distributions {
		for _, pattern := range distribution.Keys {
			files, _ := n.fs.Glob(pattern) // What cannot be listed is not known to be readable.
			readable = append(readable, slices.DeleteFunc(files, func(file string) bool { return !n.fs.MayRead(file) })...)
		}
	}
	if len(readable) == 0 {
		return nil
	}
	advice := "If this is a control-plane node, give it its label. Otherwise remove the files from it, " +
		"or correct the chart's distribution and node.extraHostPaths."
	if n.options.Agent == CertificatesAgent {
		advice = "Every user of this host can read them too, so give each file the mode 0600."
	}
	return []report.Result{{
		Key: hostKey("signing keys"), Status: report.Warning, Reason: report.ReasonAllowed, Fix: report.Advise(advice),
		Message: fmt.Sprintf("This agent could read %s. It has not opened them.", report.Join(readable)),
		Impact:  "Whoever controls the agent's pod can become an administrator of the cluster.",
	}}
}

// onlyPublic keeps the certificate files that the agent may read, and says once what it leaves out.
func (n *Node) onlyPublic(components []config.Component, results []report.Result) ([]config.Component, []report.Result) {
	var closed []string
	results = slices.DeleteFunc(results, func(r report.Result) bool {
		isClosed := r.Reason == report.ReasonUnreadable && r.Faults == nil
		if isClosed {
			closed = append(closed, r.Target)
		}
		// A node may have the control plane's label, and none of its files.
		return isClosed || (r.Key == hostKey("host") && r.Status != report.OK)
	})
	isClosed := func(file string) bool {
		_, err := n.fs.Stat(file)
		linksAway := errors.Is(err, host.ErrDangling) && n.fs.IsNotMounted(file)
		if (host.ReasonFor(err) == report.ReasonMissing && !linksAway) || n.fs.MayRead(file) {
			return false
		}
		closed = append(closed, file)
		return true
	}
	var public []config.Component
	for _, c := range components {
		c.Identity, c.Rules, c.Stock, c.Required = nil, nil, false, nil
		c.Certificates = slices.DeleteFunc(slices.Clone(c.Certificates), func(cert config.Certificate) bool {
			return cert.File == "" || isClosed(cert.File) || n.fs.IsNotMounted(cert.File)
		})
		for i := range c.Certificates {
			// The node's loopback is not this pod's.
			cert := &c.Certificates[i]
			if cert.Key, cert.ServedAt = "", ""; cert.TrustedBy != nil && (cert.TrustedBy.File == "" || isClosed(cert.TrustedBy.File)) {
				cert.TrustedBy = nil
			}
		}
		if len(c.Certificates) > 0 {
			public = append(public, c)
		}
	}
	message := "This agent is unprivileged, so it checks no kubeconfig, key or login on this node, nor the chain of the API server's own certificate"
	if slices.Sort(closed); len(closed) > 0 {
		message += ", and may not read " + report.Join(slices.Compact(closed))
	}
	if len(public) == 0 {
		message += ". It has found no certificate that it can read"
	}
	return public, append(results, report.Result{
		Key: hostKey("root's files"), Status: report.Skipped, Reason: report.ReasonNotVisible,
		Message: message + ". The chart's value node.controlPlane.enabled=true allows that.",
	})
}
