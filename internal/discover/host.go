package discover

import (
	"cmp"
	"net"
	"os"
	"path"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover/cni"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
)

// The components that discovery treats specially.
const (
	kubelet           = "kubelet"
	controllerManager = "kube-controller-manager"
	admin             = "admin"
)

// machine is a host, as its distribution's profile describes it.
type machine struct {
	*disk
	distribution *profile.Distribution
	present      []foundComponent
}

// foundComponent is a component that was found.
type foundComponent struct {
	profile.HostComponent
	// pod is nil without a manifest or, for the kubelet, a configuration file.
	pod *staticPod
	// joining is set for a kubelet that has no credential of its own yet.
	joining bool
}

func newMachine(d *disk, distribution *profile.Distribution) *machine {
	m := &machine{disk: d, distribution: distribution}
	seesControlPlane := distribution.ControlPlaneDir == "" || d.hasDir(distribution.ControlPlaneDir)
	seesControlPlane = seesControlPlane && (distribution.WorkerMark == "" || !d.has(distribution.WorkerMark))
	for _, component := range distribution.Components {
		if m.find(component.Name) != nil || (component.ControlPlane && !seesControlPlane) {
			continue
		}
		switch {
		case slices.ContainsFunc(component.FoundBy, d.has), component.Manifest != "" && d.has(component.Manifest):
			pod := cmp.Or(d.staticPod(component.Name, component.Manifest), d.kubeletConfig(component.Config))
			m.present = append(m.present, foundComponent{HostComponent: component, pod: pod})
		case component.Name == kubelet && distribution.Bootstrap != "" && d.has(distribution.Bootstrap):
			m.present = append(m.present, foundComponent{HostComponent: component, joining: true})
			d.addResult(skipped(discoveryKey(kubelet, component.Identity.Kubeconfig),
				"The node is joining: its kubelet has only the bootstrap kubeconfig "+distribution.Bootstrap+" so far."))
		}
	}
	return m
}

func (m *machine) find(name string) *foundComponent {
	if i := slices.IndexFunc(m.present, func(p foundComponent) bool { return p.Name == name }); i >= 0 {
		return &m.present[i]
	}
	return nil
}

func (m *machine) role() string {
	if slices.ContainsFunc(m.present, func(p foundComponent) bool { return p.ControlPlane }) {
		return "control-plane node"
	}
	return "worker"
}

// components returns the components of this host, with the files that they use and without rules.
func (m *machine) components() []config.Component {
	var components []config.Component
	for _, p := range m.present {
		component := p.Component
		for _, usual := range m.atCurrentRevision(p) {
			certificate, inUse := m.certificate(p, usual)
			if inUse {
				component.Certificates = append(component.Certificates, m.withRenewer(p, certificate))
			}
			if usual.Source == credentialOf(p.Identity) {
				component.Identity = nil
				if inUse {
					component.Identity = m.identity(p.Name, certificate.Source)
				}
			}
		}
		components = append(components, component)
	}
	m.addNamed(components)
	return m.withCertDirCertificates(components)
}

// plugins returns the network plugins that log in.
func (m *machine) plugins(rules []config.Component) []config.Component {
	plugins, results := cni.Find(m.fs, rules, m.distribution.CNI...)
	m.results = append(m.results, results...)
	for i, plugin := range plugins {
		plugins[i].Identity = m.identity(plugin.Name, credentialOf(plugin.Identity))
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
func (m *machine) identity(component string, source config.Source) *config.Identity {
	if m.isAdmin(source.Kubeconfig) {
		m.addResult(skipped(discoveryKey(component, source.Kubeconfig),
			source.Kubeconfig+" is an administrator's kubeconfig, which the exporter never logs in with."))
		return nil
	}
	return &config.Identity{Kubeconfig: source.Kubeconfig, Certificate: source.File}
}

// isAdmin reports whether file is an administrator's kubeconfig, under any name.
func (m *machine) isAdmin(file string) bool {
	administrator := m.find(admin)
	if file == "" || administrator == nil {
		return false
	}
	info, err := m.fs.Stat(file)
	return err == nil && slices.ContainsFunc(administrator.FoundBy, func(other string) bool {
		otherInfo, err := m.fs.Stat(other)
		return err == nil && os.SameFile(info, otherInfo)
	})
}

// withRenewer fills in who renews c and how, if c is a leaf certificate.
func (m *machine) withRenewer(p foundComponent, c config.Certificate) config.Certificate {
	if c.Usage == "" {
		return c
	}
	c.RenewedWith = m.distribution.RenewedWith
	isInStore := path.Base(c.File) == kubeletClientFile || (c.Kubeconfig != "" && p.Name == kubelet && m.kubeletRenews())
	rotates := p.pod == nil || p.pod.flags["rotate-certificates"] != "false"
	switch {
	case path.Base(c.File) == kubeletServerFile, isInStore && rotates:
		c.RenewedBy = "the kubelet"
	case p.ControlPlane:
		c.RenewedBy = m.distribution.RenewedBy
	}
	return c
}

// The files of the kubelet's certificate store, which it rotates.
const kubeletClientFile, kubeletServerFile = "kubelet-client-current.pem", "kubelet-server-current.pem"

// kubeletRenews reports whether the kubelet's kubeconfig points into its certificate store.
func (m *machine) kubeletRenews() bool {
	loaded, err := credential.ReadKubeconfig(m.fs, kubeletOf(m.distribution).Identity.Kubeconfig)
	return err == nil && path.Base(loaded.ClientCertificate().Source) == kubeletClientFile
}

// removeRepeats removes repeated entries for a file, since each entry costs series. A plain entry, which
// has no trust or usage to check, is dropped if there is any other. Of several plain entries the last is
// kept, since the control plane comes last and has the worst impact.
func (m *machine) removeRepeats(components []config.Component) {
	isPlain := func(c config.Certificate) bool { return c.File != "" && c.TrustedBy == nil && c.Usage == "" }
	listed := map[string]bool{}
	for _, component := range components {
		for _, c := range component.Certificates {
			if c.Kubeconfig == "" {
				listed[c.File] = listed[c.File] || !isPlain(c)
			} else if loaded, err := credential.ReadKubeconfig(m.fs, c.Kubeconfig); err == nil {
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

// annotate adds to p's components what only the host knows: how to find their
// processes, and which kubeconfigs are an administrator's.
func (m *machine) annotate(p *plan.Plan) {
	for i := range p.Components {
		component := &p.Components[i]
		found := m.find(component.Name)
		if found == nil {
			continue
		}
		component.Process = found.process()
		if component.Name != admin {
			continue
		}
		for _, c := range component.Certificates {
			if c.Kubeconfig != "" && slices.Contains(found.FoundBy, c.Kubeconfig) {
				component.HandshakeOnly = append(component.HandshakeOnly, c.Kubeconfig)
			}
		}
	}
}

// process says how to find p's running process. It returns nil unless p is a static pod that reads its
// kubeconfig only at start.
func (p foundComponent) process() *plan.Process {
	if p.ReadsOnce == nil || p.pod == nil {
		return nil
	}
	flags := p.pod.flags
	process := &plan.Process{Pod: cmp.Or(p.pod.name, p.Name)}
	// A configuration file may name another Lease.
	if flags["leader-elect"] != "false" && flags["config"] == "" && flags["leader-elect-resource-namespace"] == "" {
		process.Lease = cmp.Or(flags["leader-elect-resource-name"], p.ReadsOnce.Lease)
	}
	// A serving certificate shows the start time only if it is not kept on disk.
	port := cmp.Or(flags["secure-port"], p.pod.probePort)
	if port != "" && port != "0" && flags["cert-dir"] == "" && flags["tls-cert-file"] == "" {
		process.Address = net.JoinHostPort(flags["bind-address"], port)
	}
	return process
}
