package discover

import (
	"context"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// install is a workload that runs a component.
type install struct {
	*kube.Workload
	// container is the component's own.
	container corev1.Container
	// clusterDNS is learned only where a component asks for it.
	clusterDNS bool
}

// installs holds each component's workloads, the oldest first.
type installs map[string][]install

// learnWorkloads finds the profiles' workloads among those that are watched. A
// workload that the configuration describes is found in any namespace that is not excluded.
func (c *Cluster) learnWorkloads(ctx context.Context, settings *Settings) error {
	if c.described != nil && c.described != settings {
		if err := c.watcher.ReloadWorkloads(ctx); err != nil {
			return err
		}
	}
	c.described = settings
	inventory, err := c.watcher.Inventory(ctx)
	if err != nil {
		return err
	}
	policy, _ := c.watcher.Policy(ctx) // learnRenewal reports its error.
	return c.learnInstalls(ctx, settings, inventory, policy, func(*kube.Workload) bool { return false })
}

func (c *Cluster) learnInstalls(ctx context.Context, settings *Settings, inventory *watch.Inventory, policy *rbac.Policy, declared func(*kube.Workload) bool) error {
	watched := map[*kube.Workload]bool{}
	for _, w := range inventory.Workloads {
		watched[w] = declared(w)
	}
	for _, w := range c.roster.Watched(settings.watch(), inventory, policy) {
		watched[w.Workload] = true
	}
	found := settings.installsAmong(inventory.Workloads, watched)
	for _, component := range settings.Components {
		if settings.disables(component.Name) {
			continue
		}
		if err := c.learnClusterDNS(ctx, component, found[component.Name]); err != nil {
			return err
		}
	}
	c.known.installs, c.known.accounts, c.known.workloads = found, inventory.Accounts, inventory.Workloads
	return nil
}

func (s *Settings) installsAmong(workloads []*kube.Workload, watched map[*kube.Workload]bool) installs {
	rules, found := s.watch(), installs{}
	described := slices.DeleteFunc(slices.Clone(workloads), func(w *kube.Workload) bool { return w.Pod == nil || w.Idle || rules.Excludes(w.Namespace, w.Name) })
	for _, component := range s.Components {
		if component.Workload == nil {
			continue
		}
		isOwn := slices.ContainsFunc(s.Config.Components, func(c config.Component) bool { return c.Name == component.Name && c.Workload != nil })
		for _, w := range described {
			if container := ownContainer(component.Workload, config.WorkloadKind(w.Kind), w.Pod.Containers); container != nil && (isOwn || watched[w]) {
				found[component.Name] = append(found[component.Name], install{Workload: w, container: *container})
			}
		}
	}
	return found
}

// ownContainer returns the component's container, or nil if the workload does not match w.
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

// isRepository reports whether repository ends in want, or is a mirror that turns
// a/b into mirrored-a-b. A single word must be the whole last element, or
// my-coredns would pass for coredns.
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

// predates reports whether the image is older than release. An image of unknown
// version counts as the newest.
func (in install) predates(release string) bool {
	own := in.version()
	return own != nil && own.LessThan(version.MustParseGeneric(release))
}
