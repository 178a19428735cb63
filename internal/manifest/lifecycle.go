package manifest

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Tool is the tool that applies the manifests. The empty Tool honors every tool's annotations.
type Tool string

// The tools.
const (
	Helm    Tool = "helm"
	ArgoCD  Tool = "argocd"
	Flux    Tool = "flux"
	Kubectl Tool = "kubectl"
)

func (t Tool) mayBe(other Tool) bool { return t == "" || t == other }

// Lifecycle is what a tool does with an object.
type Lifecycle struct {
	// OnInstall and OnUpgrade say when it is applied.
	OnInstall, OnUpgrade bool
	// Hook is set for an object that is not part of the release. It stays when it leaves the manifests.
	Hook bool
	// Early is set for a Helm hook that is created before the release's own objects are removed.
	Early bool
	// Transient is set for a hook that is deleted once it has run.
	Transient bool
	// Recreated is set if the tool deletes an existing object of the same name first, where that is needed.
	Recreated bool
	// Kept is set if the object stays in the cluster when it leaves the manifests.
	Kept bool
	// Untouched is set if an existing object of the same name is left as it is.
	Untouched bool
}

const (
	helmHook = "helm.sh/hook"
	argoHook = "argocd.argoproj.io/hook"
	flux     = "kustomize.toolkit.fluxcd.io/"
)

// LifecycleOf reads an object's annotations as t does.
func (t Tool) LifecycleOf(meta metav1.ObjectMeta) Lifecycle {
	has := func(key string, values ...string) bool {
		return slices.ContainsFunc(strings.Split(meta.Annotations[key], ","), func(item string) bool {
			return slices.ContainsFunc(values, func(v string) bool { return strings.EqualFold(strings.TrimSpace(item), v) })
		})
	}
	// Flux accepts a label as well as an annotation.
	fluxHas := func(key, value string) bool {
		return t.mayBe(Flux) && (has(flux+key, value) || strings.EqualFold(meta.Labels[flux+key], value))
	}
	const argoOptions = "argocd.argoproj.io/sync-options"

	l := Lifecycle{OnInstall: true, OnUpgrade: true}
	switch {
	case t.mayBe(ArgoCD) && metav1.HasAnnotation(meta, argoHook):
		const policy = argoHook + "-delete-policy"
		runs := has(argoHook, "PreSync", "Sync", "PostSync")
		l = Lifecycle{Hook: true, OnInstall: runs, OnUpgrade: runs, Recreated: true}
		l.Transient = has(policy, "HookSucceeded")
	case (t.mayBe(Helm) || t == ArgoCD) && metav1.HasAnnotation(meta, helmHook):
		const policy = helmHook + "-delete-policy"
		l = Lifecycle{
			Hook:      true,
			OnInstall: has(helmHook, "pre-install", "post-install"),
			OnUpgrade: has(helmHook, "pre-upgrade", "post-upgrade"),
			Early:     !has(helmHook, "post-upgrade"),
			Transient: has(policy, "hook-succeeded"),
			Recreated: !metav1.HasAnnotation(meta, policy) || has(policy, "before-hook-creation"),
		}
		if t == ArgoCD { // Argo CD runs both install and upgrade hooks at each sync.
			runs := l.OnInstall || l.OnUpgrade
			l.OnInstall, l.OnUpgrade, l.Early, l.Recreated = runs, runs, false, true
		}
	case fluxHas("reconcile", "disabled"), fluxHas("ssa", "ignore"):
		l = Lifecycle{Kept: true}
	default:
		// Argo CD runs kubectl auth reconcile first, except with server-side apply.
		l.Recreated = (t == ArgoCD && !has(argoOptions, "ServerSideApply=true")) || fluxHas("force", "enabled") ||
			(t.mayBe(ArgoCD) && has(argoOptions, "Force=true"))
		l.Untouched = fluxHas("ssa", "IfNotPresent")
	}
	l.Kept = l.Kept || (t.mayBe(Helm) && meta.Annotations["helm.sh/resource-policy"] == "keep") ||
		(t.mayBe(ArgoCD) && has(argoOptions, "Prune=false")) || fluxHas("prune", "disabled")
	return l
}

// helmRelease is what helm prints with --output=json.
type helmRelease struct {
	Name, Namespace, Manifest string
	Version                   int
	Hooks                     []struct{ Manifest string }
}

// addRelease reads the manifests within a release.
func (s *Set) addRelease(at report.Position, r helmRelease) error {
	s.Namespace, s.Tool, s.Revision = cmp.Or(r.Namespace, s.Namespace), Helm, r.Version
	texts := []string{r.Manifest}
	for _, hook := range r.Hooks {
		texts = append(texts, hook.Manifest)
	}
	return s.addAll(at.File, []byte(strings.Join(texts, "\n---\n")))
}
