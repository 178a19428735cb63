package discover

import (
	"context"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
)

// warnOfUnknownResources logs the user's resources that the cluster does not
// serve, since a misspelt one passes whenever a wildcard covers it. They are
// reviewed all the same: RBAC may rightly come before its CRD.
func (c *Cluster) warnOfUnknownResources(ctx context.Context, components []config.Component) {
	served := map[string][]string{}
	for _, component := range components {
		for _, resource := range resourcesOf(component) {
			names, asked := served[resource.Group]
			if !asked {
				var err error
				if names, err = servedResources(ctx, c.client, resource.Group); err != nil {
					c.logger.Debug("Cannot check the spelling of resources", "api_group", resource.Group, "err", err)
					return
				}
				served[resource.Group] = names
			}
			if !slices.Contains(names, resource.Resource) {
				c.logger.Warn("A rule names a resource that this cluster does not serve",
					"component", component.Name, "api_group", resource.Group, "resource", resource.Resource)
			}
		}
	}
}

// resourcesOf leaves out subresources, wildcards and the resources that exist
// only for authorization, none of which discovery lists in full.
func resourcesOf(component config.Component) []schema.GroupResource {
	virtual := []string{"*", "users", "groups", "uids", "userextras", "signers"}
	var resources []schema.GroupResource
	for _, rule := range component.Rules {
		for _, group := range rule.APIGroups {
			for _, name := range rule.Resources {
				name, _, _ = strings.Cut(name, "/")
				resource := schema.GroupResource{Group: group, Resource: name}
				if group != "*" && !slices.Contains(virtual, name) && !slices.Contains(resources, resource) {
					resources = append(resources, resource)
				}
			}
		}
	}
	return resources
}

func servedResources(ctx context.Context, client *kube.Client, group string) ([]string, error) {
	paths := []string{"/api/v1"}
	if group != "" {
		found, err := kube.GetJSON[metav1.APIGroup](ctx, client, path.Join("/apis", group))
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		paths = nil
		for _, version := range found.Versions {
			paths = append(paths, path.Join("/apis", version.GroupVersion))
		}
	}
	var names []string
	for _, versionPath := range paths {
		list, err := kube.GetJSON[metav1.APIResourceList](ctx, client, versionPath)
		if err != nil {
			return nil, err
		}
		for _, resource := range list.APIResources {
			names = append(names, resource.Name)
		}
	}
	return names, nil
}
