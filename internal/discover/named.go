package discover

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// advertised returns the addresses and host names in flags, by which clients reach the component.
func (m *machine) advertised(owner foundComponent, flags []profile.Flag) []string {
	var names []string
	for _, flag := range flags {
		pod, name := m.podOfFlag(owner, flag)
		if pod == nil || strings.Contains(pod.flags[name], "$(") {
			continue
		}
		for i, value := range strings.Split(pod.flags[name], ",") {
			if services, err := netip.ParsePrefix(value); err == nil && i == 0 {
				// The kubernetes Service has the first address of the first range.
				value = services.Masked().Addr().Next().String()
			} else if link, err := url.Parse(value); err == nil && link.Scheme == "https" {
				value = link.Hostname()
			} else if _, err := netip.ParseAddr(value); err != nil {
				continue
			}
			address, _ := netip.ParseAddr(value)
			if !address.IsUnspecified() && value != "" && !slices.Contains(names, value) {
				names = append(names, value)
			}
		}
	}
	return names
}

// addNamed adds the certificates that have no default path, and that a component's flags name. components
// are those of m.present, in order.
func (m *machine) addNamed(components []config.Component) {
	var listed []string
	for _, component := range components {
		for _, c := range component.Certificates {
			listed = append(listed, c.File)
		}
	}
	for i, p := range m.present {
		if p.pod == nil || p.joining {
			continue
		}
		for _, named := range p.Named {
			file := p.pod.file(named.Flag)
			if named.Signer {
				m.checkSigner(p, named)
			}
			if file == "" || slices.ContainsFunc(listed, func(other string) bool { return m.samePath(file, other) }) {
				continue
			}
			// Outside the agent's mounts, only a leaf that exists is checked. A bundle
			// there may be the system's, whose expired roots do no harm.
			if !m.isMounted(file) && (named.Usage == "" || !m.has(file)) {
				continue
			}
			listed = append(listed, file)
			c := config.Certificate{
				Source: config.Source{File: file}, Usage: named.Usage, Impact: named.Impact,
				IgnoreSelfSigned: named.Usage == config.UsageServer,
				TrustedBy:        m.trust(p, profile.HostCertificate{Flags: profile.Flags{TrustedBy: named.TrustedBy}}),
				Fix: fmt.Sprintf("It is the %s of %s. Replace it, or correct that setting, and restart %[2]s.",
					named.Flag, p.Name),
			}
			if key := p.pod.file(named.Key); !named.Signer && (m.isMounted(key) || (key != "" && m.has(key))) {
				c.Key = key
			}
			components[i].Certificates = append(components[i].Certificates, c)
		}
	}
}

// isMounted reports whether file is within an agent's mounts, so that its absence there means that the host lacks it.
func (m *machine) isMounted(file string) bool {
	isAbove := func(mount profile.Mount) bool { return strings.HasPrefix(file, mount.Path+"/") }
	return slices.ContainsFunc(m.distribution.Mounts(true), isAbove) && !m.fs.IsNotMounted(file)
}

// checkSigner reports a bundle in a file where the controller-manager accepts only one certificate. Only
// the CA's key shows which certificate signs. The exporter never opens that key, so the fix's commands pick
// it.
func (m *machine) checkSigner(p foundComponent, named profile.NamedFile) {
	file, key := p.pod.file(named.Flag), p.pod.file(named.Key)
	controllers := strings.Split(p.pod.flags["controllers"], ",")
	isDisabled := slices.Contains(controllers, "-csrsigning") ||
		slices.Contains(controllers, "-certificatesigningrequest-signing-controller")
	if file == "" || key == "" || isDisabled {
		return
	}
	data, _ := m.fs.ReadFile(file) // The certificate check reports a file that cannot be read.
	bundle, err := pki.Parse(data)
	if err != nil || len(bundle.Certificates) < 2 {
		return
	}
	flag, manifest := "--"+named.Flag, report.Quote(p.Manifest)
	fix := report.Advise(fmt.Sprintf("Point %s at a file that holds only the CA of %s, "+
		"and leave the bundle to the flags that verify. The kubelet restarts the pod when its manifest changes. "+
		"The commands are for a root shell on the node that was checked.", flag, key),
		report.Command{Stage: report.StageRepair, Line: fmt.Sprintf("grep -q -e %s= %s", flag, manifest)},
		report.Command{Stage: report.StageRepair, Line: fmt.Sprintf(
			"openssl pkcs12 -export -in %s -inkey %s -passout pass: | "+
				"openssl pkcs12 -clcerts -nokeys -passin pass: | openssl x509 -out %s",
			report.Quote(file), report.Quote(key), report.Quote(file+".signer"))},
		report.Command{Stage: report.StageRestart, Line: fmt.Sprintf(`sed -i 's|%s=[^", ]*|&.signer|' %s`, flag, manifest)},
	)
	fix.Cautions = []string{"kubeadm upgrade rewrites the manifest, so set the flag in the ConfigMap kubeadm-config too."}
	m.addResult(report.Result{
		Key:    report.Key{Check: report.CheckCertificate, Component: p.Name, Target: file + " as " + flag},
		Status: report.Failing, Reason: report.ReasonWrongUsage, Fix: fix,
		Message: fmt.Sprintf("%s holds %d certificates, and %s takes exactly one: %s.",
			file, len(bundle.Certificates), flag, report.List(bundle.Certificates, pki.Describe)),
		Impact: "The controller-manager exits when it next starts or becomes the leader, and signs nothing until then.",
	})
}
