// Package kube talks to the Kubernetes API and to TLS servers, and reduces API objects to the fields that
// the exporter needs. Its client knows only the API groups in use, since the generated clientset would add
// 14 MB to the binary.
// It is in the client layer, and may import only that and the model and base layers.
package kube

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/prometheus/common/version"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

// Client sends requests with one credential. It is safe for concurrent use.
type Client struct {
	// limiter is nil without a limit.
	limiter flowcontrol.RateLimiter
	// load is nil for a client whose settings never change.
	load func() (*rest.Config, error)

	current atomic.Pointer[connection]
}

// connection is the client for one version of the settings. Reopen replaces it.
type connection struct {
	config    *rest.Config
	rest      *rest.RESTClient
	transport *credentialTransport
	// generation counts the connections that came before this one.
	generation int
}

// New returns a client for config. It sends at most qps requests a second; 0 is unlimited.
func New(config *rest.Config, qps float32) (*Client, error) {
	c := &Client{}
	if qps > 0 {
		// The burst lets a change that touches every identity be reviewed at once.
		c.limiter = limiter{flowcontrol.NewTokenBucketRateLimiter(qps, max(1, int(2*qps)))}
	}
	return c, c.connect(config, 0)
}

func (c *Client) connect(given *rest.Config, generation int) error {
	config := rest.CopyConfig(given)
	config.UserAgent = "kube-auth-exporter/" + version.Version
	config.GroupVersion = &corev1.SchemeGroupVersion
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(newScheme()).WithoutConversion()
	config.WarningHandler = rest.NoWarnings{}
	config.QPS, config.RateLimiter = -1, c.limiter

	transport, err := newCredentialTransport(config)
	if err != nil {
		return fmt.Errorf("set up the connection to %s: %w", config.Host, err)
	}
	restClient, err := rest.RESTClientForConfigAndClient(config, &http.Client{
		Transport: transport,
		// A redirect would carry the credential to another server.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	if err != nil {
		return fmt.Errorf("set up the client for %s: %w", config.Host, err)
	}
	c.current.Store(&connection{config: config, rest: restClient, transport: transport, generation: generation})
	return nil
}

// newScheme has only the kinds that are sent or watched. The others are decoded
// straight into the type that their reader passes.
func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(authorizationv1.SchemeGroupVersion,
		&authorizationv1.SubjectAccessReview{}, &authorizationv1.SelfSubjectAccessReview{})
	scheme.AddKnownTypes(rbacv1.SchemeGroupVersion,
		&rbacv1.Role{}, &rbacv1.RoleBinding{}, &rbacv1.ClusterRole{}, &rbacv1.ClusterRoleBinding{})
	scheme.AddKnownTypes(appsv1.SchemeGroupVersion, &appsv1.Deployment{}, &appsv1.DaemonSet{}, &appsv1.StatefulSet{})
	scheme.AddKnownTypes(batchv1.SchemeGroupVersion, &batchv1.CronJob{})
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.ServiceAccount{}, &corev1.Namespace{}, &corev1.ConfigMap{})
	for _, version := range []schema.GroupVersion{
		corev1.SchemeGroupVersion, appsv1.SchemeGroupVersion, batchv1.SchemeGroupVersion, rbacv1.SchemeGroupVersion,
	} {
		metav1.AddToGroupVersion(scheme, version) // Watch events and errors.
	}
	return scheme
}

// Config returns a copy of the client's configuration.
func (c *Client) Config() *rest.Config {
	return rest.CopyConfig(c.current.Load().config)
}

// QPS is how many requests may be sent in a second, or 0 for any number.
func (c *Client) QPS() int {
	if c.limiter == nil {
		return 0
	}
	return max(1, int(c.limiter.QPS()))
}

// limiter returns ErrBackingOff, so that the exporter's own rate limit is not mistaken for a slow server.
type limiter struct{ flowcontrol.RateLimiter }

func (l limiter) Wait(ctx context.Context) error {
	err := l.RateLimiter.Wait(ctx)
	if err != nil && ctx.Err() == nil {
		return ErrBackingOff // The wait would outlast the deadline.
	}
	return err
}

// Name is the API server's address, without any user name or password.
func (c *Client) Name() string {
	server := c.current.Load().rest.Get().URL()
	return server.Scheme + "://" + server.Host
}
