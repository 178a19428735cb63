//go:build e2e

// Package rules holds the built-in rules against real API servers.
package rules

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestEveryRuleIsSpeltRightAndHoldsOnAStockCluster(t *testing.T) {
	components, err := profile.Components()
	if err != nil {
		t.Fatal(err)
	}
	versions := []string{"1.20.3", lab.DefaultVersion}
	if version := os.Getenv("LAB_KUBERNETES_VERSION"); version != "" {
		versions = []string{version}
	}
	for _, version := range versions {
		t.Run(version, func(t *testing.T) {
			api := startAPI(t, version)
			served, minor := api.servedVerbs(), config.Minor(api.Minor())
			for _, component := range components {
				if component.Workload != nil {
					continue // Add-ons are held against their makers' roles, in package e2e.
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
						if rule.IfLost && !isServed && version != lab.DefaultVersion {
							continue // It only ranks a stock grant, which an older version may not have.
						}
						// A wildcard in a role, or an expected refusal, would hide a typo.
						// The autoscaler's role names wildcards, and an add-on's group.
						if !isServed && request.APIGroup != "*" && request.APIGroup != "metrics.k8s.io" {
							t.Errorf("%s: the server has no such request as %s", rule.Origin, request)
						}
						if allowed := api.allows(component.Identity, request); allowed == (rule.Expect == config.ExpectDenied) {
							t.Errorf("%s: %s: allowed is %t", rule.Origin, request, allowed)
						}
					}
				}
			}
		})
	}
}

type api struct {
	*lab.Cluster
	t      *testing.T
	client *http.Client
}

func startAPI(t *testing.T, version string) api {
	cluster, err := lab.Start(t.Context(), lab.Options{Version: version})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cluster.Close() })
	client, err := rest.HTTPClientFor(cluster.Config())
	if err != nil {
		t.Fatal(err)
	}
	return api{cluster, t, client}
}

// call sends object, unless it only gets, and decodes the answer into it.
func (a api) call(method, path string, object any) {
	var body bytes.Buffer
	if method != http.MethodGet {
		if err := json.NewEncoder(&body).Encode(object); err != nil {
			a.t.Fatal(err)
		}
	}
	request, err := http.NewRequestWithContext(a.t.Context(), method, a.Config().Host+path, &body)
	if err != nil {
		a.t.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := a.client.Do(request)
	if err != nil {
		a.t.Fatal(err)
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(object); err != nil || response.StatusCode > http.StatusCreated {
		a.t.Fatalf("%s %s: %s: %v", method, path, response.Status, err)
	}
}

// servedVerbs maps "group/resource" to its verbs.
func (a api) servedVerbs() map[string][]string {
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
		a.call(http.MethodGet, path, &list)
		for _, resource := range list.APIResources {
			verbs[group+"/"+resource.Name] = append(verbs[group+"/"+resource.Name], resource.Verbs...)
		}
	}
	add("", "/api/v1")
	var groups metav1.APIGroupList
	a.call(http.MethodGet, "/apis", &groups)
	for _, group := range groups.Groups {
		for _, version := range group.Versions {
			add(group.Name, "/apis/"+version.GroupVersion)
		}
	}
	return verbs
}

func (a api) allows(identity *config.Identity, request report.Request) bool {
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
	a.call(http.MethodPost, "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)
	return review.Status.Allowed
}
