package discover

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
)

// install is a workload that runs a component.
type install struct {
	kind            config.WorkloadKind
	namespace, name string
	created         time.Time
	account         string
	// container is the component's own.
	container corev1.Container
	// labels are the pod's.
	labels map[string]string
	// configMaps are those that the pod mounts.
	configMaps []string
	// clusterDNS is learned only where a component asks for it.
	clusterDNS bool
}

func (in install) String() string {
	return string(in.kind) + " " + in.namespace + "/" + in.name
}

// installs holds each component's workloads, the oldest first.
type installs map[string][]install

// learnWorkloads replaces what is known only once every page has been read.
func (c *Cluster) learnWorkloads(ctx context.Context, settings *Settings) error {
	wanted := slices.DeleteFunc(slices.Clone(settings.Components), func(component config.Component) bool {
		return component.Workload == nil || settings.disables(component.Name)
	})
	found := installs{}
	if len(wanted) == 0 {
		c.known.installs = found
		return nil
	}
	err := kube.Each(ctx, c.client, kube.Listing{Resource: appsv1.SchemeGroupVersion.WithResource("deployments")}, &appsv1.DeploymentList{}, func(d *appsv1.Deployment) {
		if d.Spec.Replicas == nil || *d.Spec.Replicas > 0 {
			found.add(wanted, config.Deployment, d.ObjectMeta, d.Spec.Template)
		}
	})
	if err != nil {
		return err
	}
	err = kube.Each(ctx, c.client, kube.Listing{Resource: appsv1.SchemeGroupVersion.WithResource("daemonsets")}, &appsv1.DaemonSetList{}, func(d *appsv1.DaemonSet) {
		// Until its controller has seen it, a DaemonSet's zero means nothing.
		if d.Status.DesiredNumberScheduled > 0 || d.Status.ObservedGeneration == 0 {
			found.add(wanted, config.DaemonSet, d.ObjectMeta, d.Spec.Template)
		}
	})
	if err != nil {
		return err
	}
	for _, component := range wanted {
		list := found[component.Name]
		slices.SortFunc(list, func(a, b install) int {
			return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.String(), b.String()))
		})
		if err := c.learnClusterDNS(ctx, component, list); err != nil {
			return err
		}
	}
	c.known.installs = found
	return nil
}

func (found installs) add(components []config.Component, kind config.WorkloadKind, meta metav1.ObjectMeta, pod corev1.PodTemplateSpec) {
	if meta.DeletionTimestamp != nil {
		return
	}
	for _, component := range components {
		container := ownContainer(component.Workload, kind, pod.Spec.Containers)
		if container == nil {
			continue
		}
		in := install{
			kind: kind, namespace: meta.Namespace, name: meta.Name, created: meta.CreationTimestamp.Time,
			account:   cmp.Or(pod.Spec.ServiceAccountName, defaultAccount),
			container: corev1.Container{Image: container.Image, Args: slices.Concat(container.Command, container.Args), Env: container.Env},
			labels:    pod.Labels,
		}
		// Such a Deployment serves a hosted cluster, under another identity. A
		// DaemonSet's kubeconfig, like kube-proxy's, points at the pod's token.
		if kubeconfig, _ := in.flag("kubeconfig"); kubeconfig != "" && kind == config.Deployment {
			continue
		}
		for _, volume := range pod.Spec.Volumes {
			if volume.ConfigMap != nil {
				in.configMaps = append(in.configMaps, volume.ConfigMap.Name)
			}
		}
		found[component.Name] = append(found[component.Name], in)
	}
}

// ownContainer returns nil if the workload does not fit.
func ownContainer(w *config.Workload, kind config.WorkloadKind, containers []corev1.Container) *corev1.Container {
	if w.Kind != "" && w.Kind != kind {
		return nil
	}
	if findContainer(containers, w.NotBeside) != nil || (len(w.Beside) > 0 && findContainer(containers, w.Beside) == nil) {
		return nil
	}
	return findContainer(containers, w.Containers)
}

func findContainer(containers []corev1.Container, wanted []config.Container) *corev1.Container {
	for i := range containers {
		repository, _ := splitImage(containers[i].Image)
		for _, want := range wanted {
			if (want.Name == "" || want.Name == containers[i].Name) && isRepository(repository, want.Image) {
				return &containers[i]
			}
		}
	}
	return nil
}

// isRepository also knows mirrors that turn a/b into mirrored-a-b. A single
// word must be the whole last element, or my-coredns would pass for coredns.
func isRepository(repository, want string) bool {
	if repository == want || strings.HasSuffix(repository, "/"+want) {
		return true
	}
	return strings.Contains(want, "/") && strings.HasSuffix("-"+path.Base(repository), "-"+strings.ReplaceAll(want, "/", "-"))
}

func splitImage(image string) (repository, tag string) {
	image, _, _ = strings.Cut(image, "@")
	// A colon before the last slash is a registry's port.
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		return image[:colon], image[colon+1:]
	}
	return image, ""
}

// version is nil for an image that is pinned by digest alone, or by a word.
func (in install) version() *version.Version {
	_, tag := splitImage(in.container.Image)
	parsed, _ := version.ParseGeneric(tag)
	return parsed
}

// predates takes an image of unknown version for the newest.
func (in install) predates(release string) bool {
	own := in.version()
	return own != nil && own.LessThan(version.MustParseGeneric(release))
}
