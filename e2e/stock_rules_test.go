//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// builtInRulesHold checks that each built-in rule is spelt right, and holds on a stock cluster.
func (c cluster) builtInRulesHold(t *testing.T) {
	components, err := profile.Components()
	must(t, err)
	served, minor := c.servedVerbs(t), config.Minor(c.Minor())
	for _, component := range components {
		if component.Workload != nil {
			continue // Add-ons are held against their makers' roles, in TestAddons.
		}
		if component.When == config.WhenNodeScope {
			continue // Its identity is on a host: the distributions' trees hold it.
		}
		for _, rule := range component.Rules {
			if minor < rule.Since || (rule.Before != 0 && minor >= rule.Before) {
				continue
			}
			for _, request := range rule.Requests() {
				isServed := slices.Contains(served[request.APIGroup+"/"+request.Resource], request.Verb)
				if rule.IfLost && !isServed && c.Version != lab.DefaultVersion {
					continue // It only ranks a stock grant, which an older version may not have.
				}
				// A wildcard in a role, or an expected refusal, would hide a typo.
				// The autoscaler's role names wildcards, and an add-on's group.
				if !isServed && request.APIGroup != "*" && request.APIGroup != "metrics.k8s.io" {
					t.Errorf("%s: the server has no such request as %s", rule.Origin, request)
				}
				if allowed := c.allowsIdentity(t, component.Identity, request); allowed == (rule.Expect == config.ExpectDenied) {
					t.Errorf("%s: %s: allowed is %t", rule.Origin, request, allowed)
				}
			}
		}
	}
}

// servedVerbs maps "group/resource" to its verbs.
func (c cluster) servedVerbs(t *testing.T) map[string][]string {
	admin := newDirectClient(t, c.Config())
	// Authorizers are asked about these, and discovery does not list them.
	verbs := map[string][]string{
		"/users":                                 {"impersonate"},
		"/groups":                                {"impersonate"},
		"rbac.authorization.k8s.io/clusterroles": {"bind", "escalate"},
		"certificates.k8s.io/signers":            {"approve", "sign"},
		"certificates.k8s.io/certificatesigningrequests/selfnodeclient": {"create"},
	}
	add := func(group, path string) {
		var list metav1.APIResourceList
		must(t, admin.call(t.Context(), http.MethodGet, path, nil, &list))
		for _, resource := range list.APIResources {
			verbs[group+"/"+resource.Name] = append(verbs[group+"/"+resource.Name], resource.Verbs...)
		}
	}
	add("", "/api/v1")
	var groups metav1.APIGroupList
	must(t, admin.call(t.Context(), http.MethodGet, "/apis", nil, &groups))
	for _, group := range groups.Groups {
		for _, version := range group.Versions {
			add(group.Name, "/apis/"+version.GroupVersion)
		}
	}
	return verbs
}

func (c cluster) allowsIdentity(t *testing.T, identity *config.Identity, request report.Request) bool {
	user, groups := strings.ReplaceAll(identity.User, report.NodeName, lab.NodeName), []string{"system:authenticated"}
	if namespace, name, ok := strings.Cut(identity.ServiceAccount, "/"); ok {
		user = "system:serviceaccount:" + namespace + ":" + name
	} else if user == "system:anonymous" {
		groups = []string{"system:unauthenticated"}
	}
	request = request.ForNode(lab.NodeName)
	resource, subresource, _ := strings.Cut(request.Resource, "/")
	attributes := &authorizationv1.ResourceAttributes{
		Verb: request.Verb, Group: request.APIGroup, Resource: resource, Subresource: subresource,
		Namespace: request.Namespace, Name: request.Name,
	}
	if request.FieldSelector != "" {
		attributes.FieldSelector = &authorizationv1.FieldSelectorAttributes{RawSelector: request.FieldSelector}
	}
	review := authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user, Groups: append(groups, identity.Groups...), ResourceAttributes: attributes,
	}}
	const reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
	must(t, newDirectClient(t, c.Config()).call(t.Context(), http.MethodPost, reviews, &review, &review))
	return review.Status.Allowed
}
