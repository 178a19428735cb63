package discover

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// install is a workload that runs a component.
type install struct {
	*kube.Workload
	// container is the one that runs the component.
	container corev1.Container
	vouched   bool
	// clusterDNS is filled in only for components that have the condition config.WhenClusterDNS.
	clusterDNS bool
}

// installs holds each component's workloads: the vouched first, and then the oldest.
type installs map[string][]install

// discoverWorkloads finds the profiles' workloads among those that are watched. A
// workload that the configuration describes is found in any namespace that is not excluded.
func (c *Cluster) discoverWorkloads(ctx context.Context, settings *Settings, v *cluster.View) error {
	if v.InventoryErr != nil {
		return v.InventoryErr
	}
	found := settings.installsIn(v)
	for _, component := range settings.Components {
		if settings.disables(component.Name) {
			continue
		}
		if err := c.discoverClusterDNS(ctx, component, found[component.Name]); err != nil {
			return err
		}
	}
	c.known.installs, c.known.accounts, c.known.workloads = found, v.Accounts, v.Workloads
	return nil
}

func (s *Settings) installsIn(v *cluster.View) installs {
	vouched := map[*kube.Workload]bool{} // Each watched workload has an entry.
	for _, account := range v.Watched {
		for _, w := range account.Workloads {
			vouched[w.Workload] = w.Vouched
		}
	}
	rules, found := s.Watch(), installs{}
	described := without(v.Workloads, func(w *kube.Workload) bool {
		return w.Pod == nil || w.Idle || rules.Excludes(w.Namespace, w.Name)
	})
	described = report.Prefer(described, func(w *kube.Workload) bool { return vouched[w] })
	for _, component := range s.Components {
		if component.Workload == nil {
			continue
		}
		isConfigured := slices.ContainsFunc(s.Config.Components, func(c config.Component) bool {
			return c.Name == component.Name && c.Workload != nil
		})
		for _, w := range described {
			container := ownContainer(component.Workload, config.WorkloadKind(w.Kind), w.Pod.Containers)
			if isVouched, isWatched := vouched[w]; container != nil && (isConfigured || isWatched) {
				in := install{Workload: w, container: *container, vouched: isVouched}
				found[component.Name] = append(found[component.Name], in)
			}
		}
	}
	return found
}

// ownContainer returns the component's container, or nil if the workload does not match w.
func ownContainer(w *config.Workload, kind config.WorkloadKind, containers []corev1.Container) *corev1.Container {
	fitsKind := w.Kind == "" || w.Kind == kind
	hasBeside := len(w.Beside) == 0 || findContainer(containers, w.Beside) != nil
	if !fitsKind || !hasBeside || findContainer(containers, w.NotBeside) != nil {
		return nil
	}
	return findContainer(containers, w.Containers)
}

func findContainer(containers []corev1.Container, wanted []config.Container) *corev1.Container {
	for i := range containers {
		repository, _ := kube.SplitImage(containers[i].Image)
		for _, want := range wanted {
			if (want.Name == "" || want.Name == containers[i].Name) && isRepository(repository, want.Image) {
				return &containers[i]
			}
		}
	}
	return nil
}

// isRepository reports whether repository ends in want, or is a mirror that turns a/b into mirrored-a-b. A
// want without a slash must be the whole last element, or my-coredns would match coredns.
func isRepository(repository, want string) bool {
	if repository == want || strings.HasSuffix(repository, "/"+want) {
		return true
	}
	mirrored := "-" + strings.ReplaceAll(want, "/", "-")
	return strings.Contains(want, "/") && strings.HasSuffix("-"+path.Base(repository), mirrored)
}

// version returns the image's version. It is nil if the image has only a digest, or a tag such as latest.
func (in install) version() *version.Version {
	_, tag := kube.SplitImage(in.container.Image)
	parsed, _ := version.ParseGeneric(tag)
	return parsed
}

// predates reports whether the image is older than release. An image of unknown
// version counts as the newest.
func (in install) predates(release string) bool {
	own := in.version()
	return own != nil && own.LessThan(version.MustParseGeneric(release))
}

var kubernetesPluginPattern = regexp.MustCompile(`(?m)^[ \t]*kubernetes(\s|$)`)

// discoverClusterDNS marks the installs that are the cluster's DNS, by their label or their Corefile. A
// CoreDNS that serves only other zones needs no permissions.
func (c *Cluster) discoverClusterDNS(ctx context.Context, component config.Component, list []install) error {
	isAboutDNS := func(r config.Rule) bool { return r.When == config.WhenClusterDNS }
	if component.When != config.WhenClusterDNS && !slices.ContainsFunc(component.Rules, isAboutDNS) {
		return nil
	}
	for i := range list {
		in := &list[i]
		app := in.Pod.Labels["k8s-app"]
		in.clusterDNS = app == "kube-dns" || app == "coredns" || len(in.Pod.ConfigMaps) == 0
		for _, name := range in.Pod.ConfigMaps {
			if in.clusterDNS || c.client == nil {
				break
			}
			var configMap corev1.ConfigMap
			err := c.client.Get(ctx, corev1.SchemeGroupVersion.WithResource("configmaps"), in.Namespace, name, &configMap)
			// The exporter is not expected to read every namespace's ConfigMaps.
			if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
				return err
			}
			for _, text := range configMap.Data {
				in.clusterDNS = in.clusterDNS || kubernetesPluginPattern.MatchString(text)
			}
		}
	}
	return nil
}
