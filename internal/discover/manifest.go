package discover

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const maxManifestSize = 1 << 20

// staticPod is what a manifest says about how its program runs.
type staticPod struct {
	flags map[string]string
	// mounts maps each mount path in the container to its path on the host.
	mounts map[string]string
	labels map[string]string
	name   string
	// program is the base name of its command.
	program string
	// probePort is the port of its liveness probe, if that uses TLS.
	probePort string
}

// staticPod returns the pod in file, or nil if there is none that can be read.
func (d *disk) staticPod(component, file string) *staticPod {
	if file == "" || !d.has(file) {
		return nil
	}
	result := report.Result{
		Key: discoveryKey(component, file), Status: report.Unknown,
		Impact: "The usual files are checked, which may not be those in use.",
	}
	data, err := d.fs.ReadAtMost(file, maxManifestSize, "a manifest")
	if err != nil {
		result.Reason, result.Message = host.ReasonFor(err), err.Error()+"."
		result.Fix = report.Advise("Check that this is the manifest, and that the exporter may read it.")
		d.addResult(result)
		return nil
	}
	pod, err := parseStaticPod(component, data)
	if err != nil {
		result.Reason, result.Message = report.ReasonMalformed, fmt.Sprintf("%s %s.", file, err)
		result.Fix = report.Advise("Correct or restore the manifest: the kubelet cannot start a pod from it either.")
		d.addResult(result)
	}
	return pod
}

// podManifest is the part of a Pod that is read. A decoder for a whole Pod would stay in every agent's memory.
type podManifest struct {
	Metadata struct {
		Name   string
		Labels map[string]string
	}
	Spec struct {
		Containers []podContainer
		Volumes    []struct {
			Name     string
			HostPath *corev1.HostPathVolumeSource
		}
	}
}

type podContainer struct {
	Name          string
	Command, Args []string
	Ports         []corev1.ContainerPort
	VolumeMounts  []corev1.VolumeMount
	LivenessProbe struct{ HTTPGet *corev1.HTTPGetAction }
}

func parseStaticPod(component string, data []byte) (*staticPod, error) {
	var manifest podManifest
	// The parser's error is dropped, since it may quote a secret in the environment.
	if yaml.Unmarshal(data, &manifest) != nil {
		return nil, errors.New("is not a Pod in YAML or JSON")
	}
	containers := manifest.Spec.Containers
	if len(containers) == 0 {
		return nil, errors.New("has no container")
	}
	// The component's container has its name, or else is the first.
	named := slices.IndexFunc(containers, func(c podContainer) bool { return c.Name == component })
	container := containers[max(0, named)]
	pod := &staticPod{
		flags:     parseFlags(slices.Concat(container.Command, container.Args)),
		mounts:    map[string]string{},
		labels:    manifest.Metadata.Labels,
		name:      manifest.Metadata.Name,
		program:   path.Base(cmp.Or(cmp.Or(container.Command...), container.Name)),
		probePort: probePort(container),
	}
	volumes := map[string]string{}
	for _, volume := range manifest.Spec.Volumes {
		if volume.HostPath != nil {
			volumes[volume.Name] = volume.HostPath.Path
		}
	}
	for _, mount := range container.VolumeMounts {
		if onHost, ok := volumes[mount.Name]; ok {
			pod.mounts[path.Clean(mount.MountPath)] = path.Join(onHost, mount.SubPath)
		}
	}
	return pod, nil
}

// parseFlags accepts "--name=value" and "--name value". If a flag is repeated, the last value counts,
// except that each --requestheader-allowed-names adds to a list.
func parseFlags(args []string) map[string]string {
	flags := map[string]string{}
	for i, arg := range args {
		flag, isFlag := strings.CutPrefix(arg, "--")
		if !isFlag {
			continue
		}
		name, value, hasValue := strings.Cut(flag, "=")
		if !hasValue && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			value = args[i+1]
		}
		if earlier, repeated := flags[name]; repeated && name == "requestheader-allowed-names" {
			value = earlier + "," + value
		}
		flags[name] = value
	}
	return flags
}

// file returns the host's path for the file that a flag names, or "".
func (p *staticPod) file(flag string) string {
	file := p.flags[flag]
	if !path.IsAbs(file) || strings.Contains(file, "$(") {
		return ""
	}
	file = path.Clean(file)
	for dir := file; dir != "/"; dir = path.Dir(dir) {
		if onHost, ok := p.mounts[dir]; ok {
			return path.Join(onHost, strings.TrimPrefix(file, dir))
		}
	}
	return file
}

// kubeletConfig reads the first valid KubeletConfiguration among files, or returns nil. It returns the
// settings as a static pod with the equivalent flags.
func (d *disk) kubeletConfig(files []string) *staticPod {
	for _, file := range files {
		var settings struct {
			Kind, TLSCertFile, TLSPrivateKeyFile string
			ServerTLSBootstrap                   bool
			RotateCertificates                   *bool
			Authentication                       struct{ X509 struct{ ClientCAFile string } }
		}
		data, err := d.fs.ReadAtMost(file, maxManifestSize, "a kubelet's configuration")
		if err != nil || yaml.Unmarshal(data, &settings) != nil || settings.Kind != "KubeletConfiguration" {
			continue
		}
		flags := map[string]string{"client-ca-file": settings.Authentication.X509.ClientCAFile}
		if !settings.ServerTLSBootstrap {
			flags["tls-cert-file"], flags["tls-private-key-file"] = settings.TLSCertFile, settings.TLSPrivateKeyFile
		}
		for name, value := range flags {
			if value != "" && !path.IsAbs(value) {
				flags[name] = path.Join(path.Dir(file), value)
			}
		}
		if settings.RotateCertificates != nil {
			flags["rotate-certificates"] = strconv.FormatBool(*settings.RotateCertificates)
		}
		return &staticPod{flags: flags}
	}
	return nil
}

// probePort returns the port at which the kubelet probes container over TLS, or "".
func probePort(container podContainer) string {
	probe := container.LivenessProbe
	if probe.HTTPGet == nil || probe.HTTPGet.Scheme != corev1.URISchemeHTTPS {
		return ""
	}
	port := probe.HTTPGet.Port.String()
	if i := slices.IndexFunc(container.Ports, func(p corev1.ContainerPort) bool { return p.Name == port }); i >= 0 {
		return strconv.Itoa(int(container.Ports[i].ContainerPort))
	}
	return port
}
