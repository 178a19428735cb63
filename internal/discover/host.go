package discover

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover/cni"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// The components that discovery itself knows something of.
const (
	kubelet           = "kubelet"
	controllerManager = "kube-controller-manager"
	admin             = "admin"
)

// machine is a host, as its distribution's profile describes it.
type machine struct {
	*disk
	distribution *profile.Distribution
	present      []presence
}

// presence is a component that was found.
type presence struct {
	profile.HostComponent
	// pod is nil without a manifest or, for the kubelet, a configuration file.
	pod *staticPod
	// joining is set for a kubelet that has no credential of its own yet.
	joining bool
}

func newMachine(d *disk, distribution *profile.Distribution) *machine {
	h := &machine{disk: d, distribution: distribution}
	seesControlPlane := distribution.ControlPlaneDir == "" || d.hasDir(distribution.ControlPlaneDir)
	seesControlPlane = seesControlPlane && (distribution.WorkerMark == "" || !d.has(distribution.WorkerMark))
	for _, component := range distribution.Components {
		if h.find(component.Name) != nil || (component.ControlPlane && !seesControlPlane) {
			continue
		}
		switch {
		case slices.ContainsFunc(component.FoundBy, d.has), component.Manifest != "" && d.has(component.Manifest):
			h.present = append(h.present, presence{HostComponent: component, pod: cmp.Or(d.staticPod(component.Name, component.Manifest), d.kubeletConfig(component.Config))})
		case component.Name == kubelet && distribution.Bootstrap != "" && d.has(distribution.Bootstrap):
			h.present = append(h.present, presence{HostComponent: component, joining: true})
			d.note(report.Result{
				Key:    report.Key{Check: report.CheckDiscovery, Component: kubelet, Target: component.Identity.Kubeconfig},
				Status: report.Skipped, Reason: report.ReasonNotVisible,
				Message: "The node is joining: its kubelet has only the bootstrap kubeconfig " + distribution.Bootstrap + " so far.",
			})
		}
	}
	return h
}

func (h *machine) find(name string) *presence {
	if i := slices.IndexFunc(h.present, func(p presence) bool { return p.Name == name }); i >= 0 {
		return &h.present[i]
	}
	return nil
}

func (h *machine) role() string {
	if slices.ContainsFunc(h.present, func(p presence) bool { return p.ControlPlane }) {
		return "control-plane node"
	}
	return "worker"
}

// components returns what is here, with the files that are in use and no rules.
func (h *machine) components() []config.Component {
	var components []config.Component
	for _, p := range h.present {
		component := p.Component
		for _, usual := range h.atCurrentRevision(p) {
			certificate, inUse := h.certificate(p, usual)
			if inUse {
				component.Certificates = append(component.Certificates, h.withRenewer(p, certificate))
			}
			if usual.Source == credentialOf(p.Identity) {
				component.Identity = nil
				if inUse {
					component.Identity = h.identity(p.Name, certificate.Source)
				}
			}
		}
		components = append(components, component)
	}
	h.addNamed(components)
	return h.withOwnCertificates(components)
}

// plugins returns the network plugins that log in.
func (h *machine) plugins(rules []config.Component) []config.Component {
	plugins, results := cni.Find(h.fs, rules, h.distribution.CNI...)
	h.results = append(h.results, results...)
	for i, plugin := range plugins {
		plugins[i].Identity = h.identity(plugin.Name, credentialOf(plugin.Identity))
		if plugins[i].Identity == nil {
			plugins[i].Rules = nil
		}
	}
	return plugins
}

// credentialOf returns the file of an identity, which is zero if it has none.
func credentialOf(identity *config.Identity) config.Source {
	if identity == nil {
		return config.Source{}
	}
	return config.Source{File: identity.Certificate, Kubeconfig: identity.Kubeconfig}
}

// identity returns source as an identity, or nil if it must not be used.
func (h *machine) identity(component string, source config.Source) *config.Identity {
	if h.isAdmin(source.Kubeconfig) {
		h.note(report.Result{
			Key:    report.Key{Check: report.CheckDiscovery, Component: component, Target: source.Kubeconfig},
			Status: report.Skipped, Reason: report.ReasonNotVisible,
			Message: fmt.Sprintf("%s is an administrator's kubeconfig, which the exporter never logs in with.", source.Kubeconfig),
		})
		return nil
	}
	return &config.Identity{Kubeconfig: source.Kubeconfig, Certificate: source.File}
}

// isAdmin reports whether file is an administrator's kubeconfig, under any name.
func (h *machine) isAdmin(file string) bool {
	administrator := h.find(admin)
	if file == "" || administrator == nil {
		return false
	}
	info, err := h.fs.Stat(file)
	return err == nil && slices.ContainsFunc(administrator.FoundBy, func(other string) bool {
		otherInfo, err := h.fs.Stat(other)
		return err == nil && os.SameFile(info, otherInfo)
	})
}

// withRenewer says what renews c, if that is a leaf.
func (h *machine) withRenewer(p presence, c config.Certificate) config.Certificate {
	if c.Usage == "" {
		return c
	}
	c.RenewedWith = h.distribution.RenewedWith
	isStored := path.Base(c.File) == kubeletClientFile || (c.Kubeconfig != "" && p.Name == kubelet && h.kubeletRenews())
	switch {
	case path.Base(c.File) == kubeletServerFile, isStored && (p.pod == nil || p.pod.flags["rotate-certificates"] != "false"):
		c.RenewedBy = "the kubelet"
	case p.ControlPlane:
		c.RenewedBy = h.distribution.RenewedBy
	}
	return c
}

// The files of a kubelet's rotating store.
const kubeletClientFile, kubeletServerFile = "kubelet-client-current.pem", "kubelet-server-current.pem"

// kubeletRenews reports whether the kubelet logs in from its rotating store.
func (h *machine) kubeletRenews() bool {
	loaded, err := credential.ReadKubeconfig(h.fs, kubeletOf(h.distribution).Identity.Kubeconfig)
	return err == nil && path.Base(loaded.ClientCertificate().Source) == kubeletClientFile
}

// withoutRepeats removes repeated listings of a file, since each one costs series.
// A plain listing, which has no trust or usage to check, gives way to any other.
// Of several plain ones the last stays, since the control plane comes last and
// has the most to lose.
func (h *machine) withoutRepeats(components []config.Component) {
	isPlain := func(c config.Certificate) bool { return c.File != "" && c.TrustedBy == nil && c.Usage == "" }
	listed := map[string]bool{}
	for _, component := range components {
		for _, c := range component.Certificates {
			if c.Kubeconfig == "" {
				listed[c.File] = listed[c.File] || !isPlain(c)
			} else if loaded, err := credential.ReadKubeconfig(h.fs, c.Kubeconfig); err == nil {
				listed[loaded.CA().Source] = true
			}
		}
	}
	for i := range slices.Backward(components) {
		components[i].Certificates = slices.DeleteFunc(components[i].Certificates, func(c config.Certificate) bool {
			repeated := isPlain(c) && listed[c.File]
			listed[cmp.Or(c.File, c.Kubeconfig)] = true
			return repeated
		})
	}
}
