package kube

import (
	"context"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Catalog says which resources a cluster serves. It asks once for each API group, and is not safe for concurrent use.
type Catalog struct {
	client *Client
	// groups holds the resources of each API group, and nil for a group that could not be read.
	groups map[string][]string
}

// NewCatalog returns an empty Catalog.
func NewCatalog(client *Client) *Catalog {
	return &Catalog{client: client, groups: map[string][]string{}}
}

// Lacks reports whether request's resource is known not to be served. Discovery
// lists neither every subresource nor the resources that exist only for authorization.
func (c *Catalog) Lacks(ctx context.Context, request report.Request) bool {
	resource, _, _ := strings.Cut(request.Resource, "/")
	onlyForAuthorization := []string{"users", "groups", "uids", "userextras", "signers"}
	if request.APIGroup == "*" || slices.Contains(onlyForAuthorization, resource) {
		return false
	}
	served, asked := c.groups[request.APIGroup]
	if !asked {
		served = c.resourcesOf(ctx, request.APIGroup)
		c.groups[request.APIGroup] = served
	}
	return served != nil && !slices.Contains(served, resource) && (resource != "*" || len(served) == 0)
}

// Resources returns the resources of a group that Lacks has been asked about.
func (c *Catalog) Resources(group string) []string { return c.groups[group] }

func (c *Catalog) resourcesOf(ctx context.Context, group string) []string {
	paths := []string{"/api/v1"}
	if group != "" {
		found, err := GetJSON[metav1.APIGroup](ctx, c.client, path.Join("/apis", group))
		if err != nil && !apierrors.IsNotFound(err) {
			return nil
		}
		paths = nil
		for _, version := range found.Versions {
			paths = append(paths, path.Join("/apis", version.GroupVersion))
		}
	}
	names := []string{}
	for _, versionPath := range paths {
		list, err := GetJSON[metav1.APIResourceList](ctx, c.client, versionPath)
		if err != nil {
			return nil
		}
		for _, resource := range list.APIResources {
			names = append(names, resource.Name)
		}
	}
	return names
}
