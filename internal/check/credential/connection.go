package credential

import (
	"context"
	"fmt"
	"net/http"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// connect returns a visit that presents c alone to the kubeconfig's server. It sends nothing yet.
func connect(s *setup, c credential, now func() time.Time) (*kube.Visit, error) {
	config := &rest.Config{
		Host: s.Server, BearerToken: c.token,
		Impersonate:     rest.ImpersonationConfig{UserName: s.ActAs, Groups: s.ActAsGroups},
		TLSClientConfig: rest.TLSClientConfig{CAData: s.ca.Data, ServerName: s.ServerName},
	}
	visit, err := kube.NewVisit(config, now)
	if err != nil {
		return nil, fmt.Errorf("clients find no PEM certificate in %s", s.ca.Source)
	}
	visit.Present(&c.certificate)
	return visit, nil
}

// lacksNode reports whether the server says that there is no such Node.
func lacksNode(ctx context.Context, c *kube.Visit, name string) bool {
	return apierrors.IsNotFound(c.Get(ctx, corev1.SchemeGroupVersion.WithResource("nodes"), "", name, &corev1.Node{}))
}

// whoAmI returns the zero subject if the server does not say, as none does
// before Kubernetes 1.28.
func whoAmI(ctx context.Context, c *kube.Visit) rbac.Subject {
	resource := authenticationv1.SchemeGroupVersion.WithResource("selfsubjectreviews")
	// JSON, since the client has no protobuf codec for this group.
	request := c.Request(http.MethodPost, resource, "").
		SetHeader("Content-Type", runtime.ContentTypeJSON).
		SetHeader("Accept", runtime.ContentTypeJSON).
		Body([]byte("{}"))
	var answer authenticationv1.SelfSubjectReview
	if kube.Send(ctx, request, report.Request{Verb: "create", APIGroup: resource.Group, Resource: resource.Resource}, &answer) != nil {
		return rbac.Subject{}
	}
	return rbac.Subject{User: answer.Status.UserInfo.Username, Groups: answer.Status.UserInfo.Groups}
}
