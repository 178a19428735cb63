package discover

import (
	"cmp"
	"net"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
)

// annotate adds to p what only a host can say of its components.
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
	// A configuration file may name another Lease, and a disk keeps a certificate through restarts.
	if flags["leader-elect"] != "false" && flags["config"] == "" && flags["leader-elect-resource-namespace"] == "" {
		process.Lease = cmp.Or(flags["leader-elect-resource-name"], p.ReadsOnce.Lease)
	}
	if port := cmp.Or(flags["secure-port"], p.pod.probePort); port != "" && port != "0" && flags["cert-dir"] == "" && flags["tls-cert-file"] == "" {
		process.Address = net.JoinHostPort(flags["bind-address"], port)
	}
	return process
}

// probePort returns the port at which the kubelet probes container over TLS, or "".
func probePort(container corev1.Container) string {
	probe := container.LivenessProbe
	if probe == nil || probe.HTTPGet == nil || probe.HTTPGet.Scheme != corev1.URISchemeHTTPS {
		return ""
	}
	port := probe.HTTPGet.Port.String()
	if i := slices.IndexFunc(container.Ports, func(p corev1.ContainerPort) bool { return p.Name == port }); i >= 0 {
		return strconv.Itoa(int(container.Ports[i].ContainerPort))
	}
	return port
}
