package credential

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

// maxAnswerSize bounds what a server that a host file names can make us hold.
const maxAnswerSize = 1 << 20

// connection presents one credential to its kubeconfig's server. It owns its
// transport, which client-go would otherwise cache for the life of the process.
type connection struct {
	client    *kube.Client
	transport *http.Transport
	dialer    *connrotation.Dialer
	// certificateRequest is nil until the server asks for a client certificate.
	certificateRequest atomic.Pointer[tls.CertificateRequestInfo]
}

// connect sends nothing yet. The server's certificate is judged as of now.
func connect(s *setup, c credential, now time.Time) (*connection, error) {
	tlsConfig, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{
		CAData:     s.ca.Data,
		ServerName: s.ServerName,
		NextProtos: []string{"h2", "http/1.1"},
	}})
	if err != nil {
		return nil, fmt.Errorf("clients find no PEM certificate in %s", s.ca.Source)
	}
	conn := &connection{dialer: connrotation.NewDialer((&net.Dialer{}).DialContext)}
	began := time.Now()
	tlsConfig.Time = func() time.Time { return now.Add(time.Since(began)) }
	// As client-go does, send the certificate even if the server does not list its issuer.
	tlsConfig.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		conn.certificateRequest.Store(request)
		return &c.certificate, nil
	}
	conn.transport = &http.Transport{DialContext: conn.dialer.DialContext, TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true}

	config := &rest.Config{Host: s.Server, Transport: conn, BearerToken: c.token}
	if c.source != "" {
		config.Impersonate = rest.ImpersonationConfig{UserName: s.ActAs, Groups: s.ActAsGroups}
	}
	conn.client, err = kube.New(config, 0)
	return conn, err
}

// RoundTrip implements http.RoundTripper.
func (c *connection) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.transport.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswerSize)
	}
	return response, err
}

// close also ends the connections that a hanging server keeps from going idle.
func (c *connection) close() {
	c.transport.CloseIdleConnections()
	c.dialer.CloseAll()
}

// probe sends one self review. It asks for the right to send it, so that a
// server that answers has no refusal to confirm.
func (c *connection) probe(ctx context.Context) error {
	own := report.Request{Verb: "create", APIGroup: "authorization.k8s.io", Resource: "selfsubjectaccessreviews"}
	return review.Self(ctx, c.client, []report.Request{own})[0].Err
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
func isUnready(ctx context.Context, s *setup, now time.Time) bool {
	anonymous, err := connect(s, credential{}, now)
	if err != nil {
		return false
	}
	defer anonymous.close()
	_, err = anonymous.client.GetPath(ctx, "/readyz")
	return apierrors.IsInternalError(err)
}
