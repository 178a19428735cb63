package discover

import (
	"context"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// warnOfUnknownResources logs the user's resources that the cluster does not
// serve, since a misspelt one passes whenever a wildcard covers it. They are
// reviewed all the same: RBAC may rightly come before its CRD.
func (c *Cluster) warnOfUnknownResources(ctx context.Context, components []config.Component) {
	served := kube.NewCatalog(c.client)
	for _, component := range components {
		warned := map[report.Request]bool{}
		for _, rule := range component.Rules {
			for _, group := range rule.APIGroups {
				for _, resource := range rule.Resources {
					resource, _, _ = strings.Cut(resource, "/")
					if request := (report.Request{APIGroup: group, Resource: resource}); !warned[request] && served.Lacks(ctx, request) {
						warned[request] = true
						c.logger.Warn("A rule names a resource that this cluster does not serve", "component", component.Name, "api_group", group, "resource", resource)
					}
				}
			}
		}
	}
}
