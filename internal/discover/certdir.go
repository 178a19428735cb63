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

// maxStaticPods bounds the manifests that are read beyond those of known components.
const maxStaticPods = 32

// withOwnCertificates adds the certificates that static pods have made for themselves under
// --cert-dir. Each lasts a year, and is loaded again at every start, expired or not.
func (h *machine) withOwnCertificates(components []config.Component) []config.Component {
	pods := map[string]*staticPod{}
	for _, p := range h.present {
		if p.ControlPlane && p.Manifest != "" {
			pods[p.Manifest] = p.pod
		}
	}
	for _, dir := range report.Distinct(slices.Sorted(maps.Keys(pods)), path.Dir, nil) {
		others, _ := h.fs.Glob(path.Dir(dir) + "/*.yaml") // A known manifest's result tells of a hidden directory.
		for _, file := range others[:min(len(others), maxStaticPods)] {
			if _, isKnown := pods[file]; !isKnown {
				data, _ := h.fs.ReadAtMost(file, maxManifestSize, "a manifest")
				pods[file], _ = parseStaticPod("", data) // What else runs here is not ours to judge.
			}
		}
	}
	for _, manifest := range slices.Sorted(maps.Keys(pods)) {
		pod := pods[manifest]
		if pod == nil || pod.file("cert-dir") == "" || pod.flags["tls-cert-file"] != "" {
			continue
		}
		name := cmp.Or(pod.name, pod.program)
		if i := slices.IndexFunc(h.present, func(p presence) bool { return p.Manifest == manifest }); i >= 0 {
			name, pod.program = h.present[i].Name, h.present[i].Name
		}
		i := slices.IndexFunc(components, func(c config.Component) bool { return c.Name == name })
		if i < 0 {
			i, components = len(components), append(components, config.Component{Name: name})
		}
		components[i].Certificates = append(components[i].Certificates, ownCertificate(pod, manifest))
	}
	return components
}

func ownCertificate(pod *staticPod, manifest string) config.Certificate {
	pair := path.Join(pod.file("cert-dir"), strings.Replace(pod.program, "kube-apiserver", "apiserver", 1))
	aside := path.Join(path.Dir(path.Dir(manifest)), path.Base(manifest))
	return config.Certificate{
		Source: config.Source{File: pair + ".crt"}, Usage: config.UsageServer, Optional: true,
		Impact: "Probes and scrapes that verify it fail. Rancher then holds back the node's upgrades, and waits for its probes.",
		Fix:    "It made this certificate for itself, and makes a new one when it starts and finds none.",
		Commands: &config.Commands{
			Reissue: []string{fmt.Sprintf("for f in %s %s; do test ! -e \"$f\" || mv \"$f\" \"$f.replaced\"; done",
				report.Quote(pair+".crt"), report.Quote(pair+".key"))},
			Restart: []string{fmt.Sprintf("mv %s %s && sleep 20 && mv %[2]s %[1]s", report.Quote(manifest), report.Quote(aside))},
		},
	}
}
