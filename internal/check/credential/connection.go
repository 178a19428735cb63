package credential

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/wire"
)

// connection presents one credential to its kubeconfig's server.
type connection struct {
	*wire.Transport
	client *kube.Client
	// certificateRequest is nil until the server asks for a client certificate.
	certificateRequest atomic.Pointer[tls.CertificateRequestInfo]
}

// connect sends nothing yet.
func connect(s *setup, c credential, now func() time.Time) (*connection, error) {
	tlsConfig, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{
		CAData:     s.ca.Data,
		ServerName: s.ServerName,
		NextProtos: []string{"h2", "http/1.1"},
	}})
	if err != nil {
		return nil, fmt.Errorf("clients find no PEM certificate in %s", s.ca.Source)
	}
	conn := &connection{}
	// As client-go does, send the certificate even if the server does not list its issuer.
	tlsConfig.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		conn.certificateRequest.Store(request)
		return &c.certificate, nil
	}
	conn.Transport = wire.New(tlsConfig, now)

	config := &rest.Config{Host: s.Server, Transport: conn, BearerToken: c.token}
	if c.source != "" {
		config.Impersonate = rest.ImpersonationConfig{UserName: s.ActAs, Groups: s.ActAsGroups}
	}
	conn.client, err = kube.New(config, 0)
	return conn, err
}

// probe sends one self review, and does not confirm a refusal.
func (c *connection) probe(ctx context.Context, request report.Request) review.Answer {
	return review.NewPass(c.client).AskOnce(ctx, []review.Question{{Method: report.MethodCredential, Request: request}})[0]
}

// lacksNode reports whether the server says that there is no such Node.
func (c *connection) lacksNode(ctx context.Context, name string) bool {
	return apierrors.IsNotFound(c.client.Get(ctx, corev1.SchemeGroupVersion.WithResource("nodes"), "", name, &corev1.Node{}))
}

// whoAmI returns the zero subject if the server does not say, as none does
// before Kubernetes 1.28.
func (c *connection) whoAmI(ctx context.Context) rbac.Subject {
	resource := authenticationv1.SchemeGroupVersion.WithResource("selfsubjectreviews")
	// JSON, since the client has no protobuf codec for this group.
	request := c.client.Request(http.MethodPost, resource, "").
		SetHeader("Content-Type", runtime.ContentTypeJSON).
		SetHeader("Accept", runtime.ContentTypeJSON).
		Body([]byte("{}"))
	var answer authenticationv1.SelfSubjectReview
	if kube.Send(ctx, request, report.Request{Verb: "create", APIGroup: resource.Group, Resource: resource.Resource}, &answer) != nil {
		return rbac.Subject{}
	}
	return rbac.Subject{User: answer.Status.UserInfo.Username, Groups: answer.Status.UserInfo.Groups}
}

// isUnready reports whether the server says, to anyone, that it is not ready.
func isUnready(ctx context.Context, s *setup, now func() time.Time) bool {
	anonymous, err := connect(s, credential{}, now)
	if err != nil {
		return false
	}
	defer anonymous.Close()
	_, err = anonymous.client.GetPath(ctx, "/readyz")
	return apierrors.IsInternalError(err)
}
