package discover

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxStaticPods bounds how many manifests of a directory are read, besides those of known components.
const maxStaticPods = 32

// withCertDirCertificates adds the self-signed certificates that static pods have generated under
// --cert-dir. Each lasts a year, and its pod loads it again at every start, even if it has expired.
func (m *machine) withCertDirCertificates(components []config.Component) []config.Component {
	pods := map[string]*staticPod{}
	for _, p := range m.present {
		if p.ControlPlane && p.Manifest != "" {
			pods[p.Manifest] = p.pod
		}
	}
	for _, known := range report.Distinct(slices.Sorted(maps.Keys(pods)), path.Dir, nil) {
		// If the directory cannot be listed, the result about the known manifest says so.
		others, _ := m.fs.Glob(path.Dir(known) + "/*.yaml")
		for _, file := range others[:min(len(others), maxStaticPods)] {
			if _, isKnown := pods[file]; !isKnown {
				data, _ := m.fs.ReadAtMost(file, maxManifestSize, "a manifest")
				pods[file], _ = parseStaticPod("", data) // A broken manifest of another pod is not reported.
			}
		}
	}
	for _, manifest := range slices.Sorted(maps.Keys(pods)) {
		pod := pods[manifest]
		if pod == nil || pod.file("cert-dir") == "" || pod.flags["tls-cert-file"] != "" {
			continue
		}
		name := cmp.Or(pod.name, pod.program)
		if i := slices.IndexFunc(m.present, func(p foundComponent) bool { return p.Manifest == manifest }); i >= 0 {
			name, pod.program = m.present[i].Name, m.present[i].Name
		}
		i := indexOf(components, name)
		if i < 0 {
			i, components = len(components), append(components, config.Component{Name: name})
		}
		components[i].Certificates = append(components[i].Certificates, certDirCertificate(pod, manifest))
	}
	return components
}

func certDirCertificate(pod *staticPod, manifest string) config.Certificate {
	pair := path.Join(pod.file("cert-dir"), strings.Replace(pod.program, "kube-apiserver", "apiserver", 1))
	aside := path.Join(path.Dir(path.Dir(manifest)), path.Base(manifest))
	return config.Certificate{
		Source: config.Source{File: pair + ".crt"}, Usage: config.UsageServer, Optional: true,
		Impact: "Probes and scrapes that verify this certificate fail. " +
			"Rancher then holds back the node's upgrades until its probes pass.",
		Fix: "The component generated this certificate itself. It generates a new one if it starts and finds none.",
		Commands: &config.Commands{
			Reissue: []string{fmt.Sprintf("for f in %s %s; do test ! -e \"$f\" || mv \"$f\" \"$f.replaced\"; done",
				report.Quote(pair+".crt"), report.Quote(pair+".key"))},
			Restart: []string{fmt.Sprintf("mv %s %s && sleep 20 && mv %[2]s %[1]s",
				report.Quote(manifest), report.Quote(aside))},
		},
	}
}
