package extension

import (
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	maxDefinitions = 10000
	// definitionsPerPage is low because a definition may take a megabyte. Even its
	// metadata may be that large, since kubectl apply keeps a copy in an annotation.
	definitionsPerPage = 10
	metadataPerPage    = 50
)

// definition is what is kept of a CustomResourceDefinition.
type definition struct {
	Metadata struct {
		Name, ResourceVersion string
		UID                   types.UID
		Generation            int64
		Annotations           injection
	}
	Spec struct {
		Versions []struct {
			Name   string
			Served bool
		}
		Conversion struct {
			Webhook *struct{ ClientConfig clientConfig }
		}
	}
	Status struct{ StoredVersions []string }
}

// converts reports whether the conversion webhook is ever called, which needs two versions in use.
func (d definition) converts() bool {
	inUse := 0
	for _, version := range d.Spec.Versions {
		if version.Served || slices.Contains(d.Status.StoredVersions, version.Name) {
			inUse++
		}
	}
	return d.Spec.Conversion.Webhook != nil && inUse > 1
}

// definitions caches a cluster's CustomResourceDefinitions by name.
type definitions map[string]definition

// refresh downloads only what has changed, since a definition comes with its whole schema.
func (known definitions) refresh(ctx context.Context, client *kube.Client) error {
	listing := kube.Listing{
		Resource: schema.GroupVersionResource{
			Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
		},
		Limit: maxDefinitions, PageSize: metadataPerPage,
	}
	current := map[string]bool{}
	var changed []string
	err := kube.Each(ctx, client, listing, &metav1.PartialObjectMetadataList{}, func(live *metav1.PartialObjectMetadata) {
		// Stored versions are in the status, whose changes leave the generation as it is.
		d := known[live.Name]
		current[live.Name] = d.Metadata.UID == live.UID && d.Metadata.Generation == live.Generation &&
			(d.Spec.Conversion.Webhook == nil || d.Metadata.ResourceVersion == live.ResourceVersion)
		if !current[live.Name] {
			changed = append(changed, "metadata.name="+live.Name)
		}
	})
	if err != nil {
		return err
	}
	maps.DeleteFunc(known, func(name string, _ definition) bool { return !current[name] })
	if len(known) == 0 && len(changed) > 0 {
		changed = []string{""} // One list of all definitions takes fewer requests.
	}
	listing.PageSize = definitionsPerPage
	for _, listing.FieldSelector = range changed {
		if err := kube.EachJSON(ctx, client, listing, func(d definition) { known[d.Metadata.Name] = d }); err != nil {
			return err
		}
	}
	return nil
}

func (known definitions) backends(disabled []string) []Backend {
	var backends []Backend
	for _, name := range slices.Sorted(maps.Keys(known)) {
		if !known[name].converts() || slices.Contains(disabled, name) {
			continue
		}
		hook, target := known[name].Spec.Conversion.Webhook.ClientConfig, "customresourcedefinition/"+name
		if server, ok := hook.server(); ok {
			backends = append(backends, Backend{
				Key:    report.Key{Check: report.CheckWebhook, Component: name, Target: target},
				Server: server, CABundle: hook.CABundle, Source: target + "#caBundle", Severity: report.Failing,
				injection: known[name].Metadata.Annotations,
				Impact: "The API server cannot convert " + name + " between versions, so requests for them fail, " +
					"and garbage collection and namespace deletion may stall.",
			})
		}
	}
	return backends
}
