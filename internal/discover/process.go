package discover

import (
	"cmp"
	"net"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
)

// annotate adds to p's components what only the host knows: how to find their
// processes, and which kubeconfigs are an administrator's.
func (h *machine) annotate(p *plan.Plan) {
	for i := range p.Components {
		component := &p.Components[i]
		found := h.find(component.Name)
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

// process is nil unless p is a static pod that reads its kubeconfig only at start.
func (p presence) process() *plan.Process {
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
	if port := cmp.Or(flags["secure-port"], p.pod.probePort); port != "" && port != "0" && flags["cert-dir"] == "" && flags["tls-cert-file"] == "" {
		process.Address = net.JoinHostPort(flags["bind-address"], port)
	}
	return process
}
