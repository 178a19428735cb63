package discover

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
)

// certificate adapts a profile's certificate to this host's files and flags. It
// also reports whether the certificate is in use here.
func (m *machine) certificate(owner foundComponent, usual profile.HostCertificate) (config.Certificate, bool) {
	c := usual.Certificate
	if (usual.Unless != "" && m.has(usual.Unless)) || (owner.joining && !c.Optional) {
		return c, false
	}
	// A kubelet that is given a serving certificate uses no other.
	isKubeletServing := owner.Name == kubelet && c.Usage == config.UsageServer
	if isKubeletServing && owner.pod != nil && owner.pod.file("tls-cert-file") != "" {
		return c, false
	}
	pod, flag := m.podOfFlag(owner, usual.Flags.Source)
	switch {
	case pod != nil && c.Kubeconfig != "":
		// Without the flag, a configuration file has the path, which is likely the default one.
		c.Kubeconfig = cmp.Or(pod.file(flag), c.Kubeconfig)
	case pod != nil:
		if c.File = pod.file(flag); c.File == "" {
			return c, false
		}
	case c.Optional && !m.has(cmp.Or(c.File, c.Kubeconfig)) && (c.Key == "" || !m.has(c.Key)):
		return c, false
	}
	// A key without its certificate is a problem, unless its owner generates both itself.
	c.Optional = c.Optional && c.IgnoreSelfSigned

	if pod, flag := m.podOfFlag(owner, usual.Flags.Key); pod != nil {
		c.Key = pod.file(flag)
	}
	if pod, flag := m.podOfFlag(owner, usual.Flags.CommonNames); pod != nil {
		c.CommonNames = strings.FieldsFunc(pod.flags[flag], func(r rune) bool { return r == ',' || r == '"' })
	}
	if c.Commands != nil && !m.sameFiles(usual.Certificate, c) {
		c.Commands = &config.Commands{Restart: c.Commands.Restart}
	}
	c.TrustedBy = m.trust(owner, usual)
	c.Names = slices.Concat(c.Names, m.advertised(owner, usual.Flags.Names))
	if usual.Flags.Port != "" {
		c.ServedAt = m.servedAt(owner, usual)
		// With SNI, some names and addresses may be served another certificate.
		if owner.pod != nil && owner.pod.flags["tls-sni-cert-key"] != "" {
			c.Names, c.ServedAt = nil, ""
		}
	}
	return c, true
}

// podOfFlag returns the static pod that flag belongs to, and the flag's name. The pod is nil if the host has
// no manifest for it.
func (m *machine) podOfFlag(owner foundComponent, flag profile.Flag) (*staticPod, string) {
	component, name := flag.Split(owner.Name)
	if p := m.find(component); p != nil && flag != "" {
		return p.pod, name
	}
	return nil, name
}

// trust returns the CA that verifies a certificate. It returns nil if the verifying component runs on
// another host, since a local file of the same name proves nothing about that host's.
func (m *machine) trust(owner foundComponent, usual profile.HostCertificate) *config.Source {
	component, flag := usual.Flags.TrustedBy.Split(owner.Name)
	switch verifier := m.find(component); {
	case verifier == nil:
		return nil
	case flag != "" && verifier.pod != nil:
		if file := verifier.pod.file(flag); file != "" {
			return &config.Source{File: file}
		}
		// Without --root-ca-file, the controller-manager gives pods the CA of its own kubeconfig.
		if component == controllerManager {
			return &config.Source{Kubeconfig: cmp.Or(verifier.pod.file("kubeconfig"), verifier.Identity.Kubeconfig)}
		}
		return nil
	case usual.Optional && usual.TrustedBy != nil && !m.has(usual.TrustedBy.File):
		return nil
	default:
		return usual.TrustedBy
	}
}

// servedAt returns the address of this host's API server, or "".
func (m *machine) servedAt(owner foundComponent, usual profile.HostCertificate) string {
	if pod, flag := m.podOfFlag(owner, usual.Flags.Port); pod != nil {
		address := net.ParseIP(pod.flags["bind-address"])
		switch {
		case address == nil, address.Equal(net.IPv4zero):
			address = net.IPv4(127, 0, 0, 1)
		case address.IsUnspecified():
			address = net.IPv6loopback
		}
		return net.JoinHostPort(address.String(), cmp.Or(pod.flags[flag], "6443"))
	}
	manager := m.find(controllerManager)
	if manager == nil {
		return ""
	}
	loaded, err := credential.ReadKubeconfig(m.fs, manager.Identity.Kubeconfig)
	if err != nil {
		return ""
	}
	server, err := url.Parse(loaded.Server)
	if err != nil || server.Port() == m.distribution.Balancer || server.Port() == "" {
		return usual.ServedAt
	}
	return server.Host
}

// atCurrentRevision returns a component's certificates with their paths in the
// OpenShift revision that its manifest runs. Directories of other revisions,
// older or not yet rolled out, are not in use.
func (m *machine) atCurrentRevision(p foundComponent) []profile.HostCertificate {
	var dir string
	if pod := m.staticPod(p.Name, p.Revision); pod != nil {
		if revision, err := strconv.ParseUint(pod.labels["revision"], 10, 32); err == nil {
			dir = "-pod-" + strconv.FormatUint(revision, 10) + "/"
		}
	}
	var certificates []profile.HostCertificate
	for _, c := range p.Certificates {
		if strings.Contains(c.File, profile.CurrentRevision) {
			if dir == "" {
				continue
			}
			c.Label = c.File // The label has no revision number, so that an alert outlasts a roll-out.
		}
		c.File = strings.Replace(c.File, profile.CurrentRevision, dir, 1)
		c.Key = strings.Replace(c.Key, profile.CurrentRevision, dir, 1)
		certificates = append(certificates, c)
	}
	return certificates
}
