package discover

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
)

// certificate adapts a profile's certificate to this host's files and flags. It
// also reports whether the certificate is in use here.
func (h *machine) certificate(owner presence, usual profile.HostCertificate) (config.Certificate, bool) {
	c := usual.Certificate
	if (usual.Unless != "" && h.has(usual.Unless)) || (owner.joining && !c.Optional) {
		return c, false
	}
	// A kubelet that is given a serving certificate uses no other.
	if owner.Name == kubelet && c.Usage == config.UsageServer && owner.pod != nil && owner.pod.file("tls-cert-file") != "" {
		return c, false
	}
	pod, flag := h.decider(owner, usual.Flags.Source)
	switch {
	case pod != nil && c.Kubeconfig != "":
		// Without the flag, the path is in a configuration file, and likely the usual one.
		c.Kubeconfig = cmp.Or(pod.file(flag), c.Kubeconfig)
	case pod != nil:
		if c.File = pod.file(flag); c.File == "" {
			return c, false
		}
	case c.Optional && !h.has(cmp.Or(c.File, c.Kubeconfig)) && (c.Key == "" || !h.has(c.Key)):
		return c, false
	}
	// A key without its certificate is a problem, unless its owner generates both itself.
	c.Optional = c.Optional && c.IgnoreSelfSigned

	if pod, flag := h.decider(owner, usual.Flags.Key); pod != nil {
		c.Key = pod.file(flag)
	}
	if pod, flag := h.decider(owner, usual.Flags.CommonNames); pod != nil {
		c.CommonNames = strings.FieldsFunc(pod.flags[flag], func(r rune) bool { return r == ',' || r == '"' })
	}
	if c.Commands != nil && !h.sameFiles(usual.Certificate, c) {
		c.Commands = &config.Commands{Restart: c.Commands.Restart}
	}
	c.TrustedBy = h.trust(owner, usual)
	c.Names = slices.Concat(c.Names, h.advertised(owner, usual.Flags.Names))
	if usual.Flags.Port != "" {
		c.ServedAt = h.servedAt(owner, usual)
		// Some names, and some addresses, may be served another certificate.
		if owner.pod != nil && owner.pod.flags["tls-sni-cert-key"] != "" {
			c.Names, c.ServedAt = nil, ""
		}
	}
	return c, true
}

// decider returns the pod whose flag this is, or nil if the host has no such
// manifest, and the flag's name.
func (h *machine) decider(owner presence, flag profile.Flag) (*staticPod, string) {
	component, name := flag.Split(owner.Name)
	if p := h.find(component); p != nil && flag != "" {
		return p.pod, name
	}
	return nil, name
}

// trust returns the CA that verifies a certificate, or nil where the verifier
// is on another host: a file of the usual name proves nothing about that one.
func (h *machine) trust(owner presence, usual profile.HostCertificate) *config.Source {
	component, flag := usual.Flags.TrustedBy.Split(owner.Name)
	switch verifier := h.find(component); {
	case verifier == nil:
		return nil
	case flag != "" && verifier.pod != nil:
		if file := verifier.pod.file(flag); file != "" {
			return &config.Source{File: file}
		}
		// Without --root-ca-file, it hands pods the CA of its own kubeconfig.
		if component == controllerManager {
			return &config.Source{Kubeconfig: cmp.Or(verifier.pod.file("kubeconfig"), verifier.Identity.Kubeconfig)}
		}
		return nil
	case usual.Optional && usual.TrustedBy != nil && !h.has(usual.TrustedBy.File):
		return nil
	default:
		return usual.TrustedBy
	}
}

// servedAt returns the address of this host's API server, or "".
func (h *machine) servedAt(owner presence, usual profile.HostCertificate) string {
	if pod, flag := h.decider(owner, usual.Flags.Port); pod != nil {
		address := net.ParseIP(pod.flags["bind-address"])
		switch {
		case address == nil, address.Equal(net.IPv4zero):
			address = net.IPv4(127, 0, 0, 1)
		case address.IsUnspecified():
			address = net.IPv6loopback
		}
		return net.JoinHostPort(address.String(), cmp.Or(pod.flags[flag], "6443"))
	}
	manager := h.find(controllerManager)
	if manager == nil {
		return ""
	}
	loaded, err := credential.ReadKubeconfig(h.fs, manager.Identity.Kubeconfig)
	if err != nil {
		return ""
	}
	server, err := url.Parse(loaded.Server)
	if err != nil || server.Port() == h.distribution.Balancer || server.Port() == "" {
		return usual.ServedAt
	}
	return server.Host
}
