//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
)

// Here the API server is asked who may do what, with none of the product's code.

// directClient calls a server over one connection, for work that is too much for kubectl.
type directClient struct {
	host   string
	client *http.Client
}

func newDirectClient(t *testing.T, config *rest.Config) directClient {
	t.Helper()
	client, err := rest.HTTPClientFor(config)
	must(t, err)
	client.Timeout = patience
	return directClient{config.Host, client}
}

// send encodes in and decodes the answer into out. Either may be nil.
func (d directClient) send(ctx context.Context, header http.Header, method, path string, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return err
		}
	}
	if header == nil {
		header = http.Header{}
	}
	header.Set("Content-Type", "application/json")
	answer, err := d.exchange(ctx, header, method, path, body.Bytes())
	if err != nil || out == nil {
		return err
	}
	return json.Unmarshal(answer, out)
}

// exchange returns the body of the answer, and an error unless it is a success.
func (d directClient) exchange(
	ctx context.Context, header http.Header, method, path string, body []byte,
) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, d.host+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := d.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, bytes.TrimSpace(answer))
	}
	return answer, err
}

func (d directClient) call(ctx context.Context, method, path string, in, out any) error {
	return d.send(ctx, nil, method, path, in, out)
}

// principal is a user with all the groups that it has once logged in.
type principal struct {
	user   string
	groups []string
}

func principalOf(user string, groups ...string) principal {
	if account, ok := strings.CutPrefix(user, "system:serviceaccount:"); ok {
		namespace, _, _ := strings.Cut(account, ":")
		groups = append(groups, "system:serviceaccounts", "system:serviceaccounts:"+namespace)
	}
	return principal{user, append(groups, "system:authenticated")}
}

func systemAccount(name string) string { return "system:serviceaccount:kube-system:" + name }

// isAmong reports whether one of a binding's subjects stands for p.
func (p principal) isAmong(subjects []rbacv1.Subject) bool {
	return slices.ContainsFunc(subjects, func(s rbacv1.Subject) bool {
		switch s.Kind {
		case rbacv1.GroupKind:
			return slices.Contains(p.groups, s.Name)
		case rbacv1.ServiceAccountKind:
			return p.user == "system:serviceaccount:"+s.Namespace+":"+s.Name
		default:
			return p.user == s.Name
		}
	})
}

// power is one verb on one resource or path.
type power struct{ namespace, verb, group, resource, name, path string }

func (p power) String() string {
	return strings.Join(strings.Fields(fmt.Sprintln(p.verb, p.path, p.group, p.resource, p.name, p.namespace)), " ")
}

func powersIn(rules []rbacv1.PolicyRule, namespace string) []power {
	var powers []power
	for _, rule := range rules {
		names := rule.ResourceNames
		if len(names) == 0 {
			names = []string{""}
		}
		for _, verb := range rule.Verbs {
			for _, path := range rule.NonResourceURLs {
				powers = append(powers, power{verb: verb, path: path})
			}
			for _, group := range rule.APIGroups {
				for _, resource := range rule.Resources {
					for _, name := range names {
						powers = append(powers, power{namespace: namespace, verb: verb, group: group, resource: resource, name: name})
					}
				}
			}
		}
	}
	return powers
}

// authority asks as the admin.
type authority struct{ directClient }

// rulesReaders may list their own rules, even while system:basic-user is broken.
const rulesReaders = "lab:rules-readers"

func (c cluster) authority(t *testing.T) authority {
	t.Helper()
	c.kubectl(t, "create", "clusterrole", rulesReaders, "--verb=create", "--resource=selfsubjectrulesreviews.authorization.k8s.io")
	c.kubectl(t, "create", "clusterrolebinding", rulesReaders, "--clusterrole="+rulesReaders, "--group="+rulesReaders)
	return authority{newDirectClient(t, c.Config())}
}

// powersOf lists a power once for each rule that gives it. The namespace
// default has no bindings, so it stands for all the others.
func (a authority) powersOf(t *testing.T, who principal) []power {
	t.Helper()
	var powers []power
	for _, namespace := range []string{"default", "kube-system", "kube-public"} {
		var review struct {
			Status struct{ ResourceRules, NonResourceRules []rbacv1.PolicyRule }
		}
		as := http.Header{"Impersonate-User": {who.user}, "Impersonate-Group": append([]string{rulesReaders}, who.groups...)}
		must(t, a.send(t.Context(), as, http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
			authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: namespace}}, &review))
		powers = append(powers, powersIn(slices.Concat(review.Status.ResourceRules, review.Status.NonResourceRules), namespace)...)
	}
	return powers
}

func (a authority) allows(ctx context.Context, who principal, p power) (bool, error) {
	review := authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: who.user, Groups: who.groups}}
	if resource, subresource, _ := strings.Cut(p.resource, "/"); p.path == "" {
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Namespace: p.namespace, Verb: p.verb, Group: p.group, Resource: resource, Subresource: subresource, Name: p.name,
		}
	} else {
		review.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: p.verb, Path: p.path}
	}
	err := a.call(ctx, http.MethodPost, "/apis/authorization.k8s.io/v1/subjectaccessreviews", review, &review)
	return review.Status.Allowed, err
}

// awaitFewer waits until the authorizer has seen a binding or a rule go.
func (a authority) awaitFewer(t *testing.T, who principal, before []power) {
	t.Helper()
	eventually(t, "the API server sees the loss", func() error {
		if now := a.powersOf(t, who); len(now) >= len(before) {
			return fmt.Errorf("%s had %d powers, and has %d", who.user, len(before), len(now))
		}
		return nil
	})
}

// requireSamePowers waits for the authorizer to see a repair.
func (a authority) requireSamePowers(t *testing.T, who principal, before []power) {
	t.Helper()
	distinct := func(powers []power) []string {
		var lines []string
		for _, p := range powers {
			lines = append(lines, p.String())
		}
		return sortedSet(lines)
	}
	eventually(t, who.user+" has exactly its earlier grants", func() error {
		if had, has := distinct(before), distinct(a.powersOf(t, who)); !slices.Equal(had, has) {
			return fmt.Errorf("(-before +after):\n%s", cmp.Diff(had, has))
		}
		return nil
	})
}
