package rbac

import (
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Meta is the part of an object's metadata that is needed to create the object again, and to say what manages it.
type Meta struct {
	Labels      Tags `json:"labels,omitempty"`
	Annotations Tags `json:"annotations,omitempty"`
	// Controller is the kind and name of the object that owns it, if any.
	Controller string `json:"controller,omitempty"`
	// Manager is the field manager of its last change, where one is recorded.
	Manager string `json:"manager,omitempty"`
}

// Tags are labels or annotations, encoded as a URL query. One string takes a
// tenth of the memory of a map.
type Tags string

const (
	autoUpdate       = "rbac.authorization.kubernetes.io/autoupdate"
	releaseName      = "meta.helm.sh/release-name"
	releaseNamespace = "meta.helm.sh/release-namespace"
	argoTracking     = "argocd.argoproj.io/tracking-id"
)

// historyAnnotation, on the exporter's own ClusterRole, names the ConfigMap that holds the history.
const historyAnnotation = "kube-auth-exporter/history"

// MetaOf returns the Meta of object. It keeps only known annotations, since others may be large or secret.
func MetaOf(object metav1.Object) Meta {
	m := Meta{
		Labels: tagsOf(object.GetLabels(), slices.Collect(maps.Keys(object.GetLabels()))...),
		Annotations: tagsOf(object.GetAnnotations(),
			autoUpdate, releaseName, releaseNamespace, argoTracking, historyAnnotation),
	}
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		m.Controller = owner.Kind + " " + owner.Name
	}
	var last time.Time
	for _, entry := range object.GetManagedFields() {
		if entry.Time != nil && !entry.Time.Time.Before(last) {
			m.Manager, last = unique.Make(entry.Manager).Value(), entry.Time.Time
		}
	}
	return m
}

func tagsOf(all map[string]string, keys ...string) Tags {
	kept := url.Values{}
	for _, key := range keys {
		if value, ok := all[key]; ok {
			kept.Set(key, value)
		}
	}
	return Tags(kept.Encode())
}

// withDefaults returns t plus the tags in defaults whose keys t lacks.
func (t Tags) withDefaults(defaults map[string]string) Tags {
	if len(defaults) == 0 {
		return t
	}
	all := maps.Clone(defaults)
	maps.Copy(all, t.Map())
	return tagsOf(all, slices.Collect(maps.Keys(all))...)
}

// Map decodes t. It returns nil if t is empty.
func (t Tags) Map() map[string]string {
	if t == "" {
		return nil
	}
	values, _ := url.ParseQuery(string(t)) // Pairs that do not parse are left out.
	tags := make(map[string]string, len(values))
	for key := range values {
		tags[key] = values.Get(key)
	}
	return tags
}

// IsStock reports whether the object is labelled as one that the API server makes.
func (m Meta) IsStock() bool { return m.Labels.Map()["kubernetes.io/bootstrapping"] != "" }

// isFrozen reports whether the object is annotated autoupdate=false. The API server and kubectl auth
// reconcile leave such an object as it is.
func (m Meta) isFrozen() bool { return m.Annotations.Map()[autoUpdate] == "false" }

// Release is a set of objects that one tool installs and manages.
type Release struct {
	// Kind is such as "Helm release", and is empty for none.
	Kind string
	// Namespace is where its workloads run, and is empty if the metadata does not say.
	Namespace, Name string
}

func (r Release) String() string {
	return r.Kind + " " + strings.TrimPrefix(r.Namespace+"/"+r.Name, "/")
}

// Release returns the release that the object belongs to, or the zero Release.
func (m Meta) Release() Release {
	labels, annotations := m.Labels.Map(), m.Annotations.Map()
	switch {
	case annotations[argoTracking] != "":
		// As in "app:rbac.authorization.k8s.io/ClusterRole:namespace/name".
		app, rest, _ := strings.Cut(annotations[argoTracking], ":")
		_, rest, _ = strings.Cut(rest, ":")
		namespace, _, _ := strings.Cut(rest, "/")
		return Release{"Argo CD application", namespace, app}
	case annotations[releaseName] != "":
		return Release{"Helm release", annotations[releaseNamespace], annotations[releaseName]}
	case labels["olm.owner"] != "":
		return Release{"OLM operator", labels["olm.owner.namespace"], labels["olm.owner"]}
	case labels["argocd.argoproj.io/instance"] != "":
		return Release{Kind: "Argo CD application", Name: labels["argocd.argoproj.io/instance"]}
	case labels["kustomize.toolkit.fluxcd.io/name"] != "":
		return Release{Kind: "Flux Kustomization", Name: labels["kustomize.toolkit.fluxcd.io/name"]}
	}
	return Release{}
}

// ManagedBy names the tool that would undo an edit of the object. It returns "" if there is none.
func (m Meta) ManagedBy() string { return report.Escape(m.manager()) }

func (m Meta) manager() string {
	labels := m.Labels.Map()
	switch release := m.Release(); {
	case labels["helm.toolkit.fluxcd.io/name"] != "":
		return "Flux HelmRelease " + labels["helm.toolkit.fluxcd.io/name"]
	case release.Kind != "":
		return release.String()
	case m.Controller != "":
		return "the operator of " + m.Controller
	case labels["app.kubernetes.io/managed-by"] == "Helm":
		return "Helm"
	}
	return ""
}
