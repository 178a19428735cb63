// Package kube is a small client for the Kubernetes API. It knows only the API
// groups in use, since the generated clientset would add 14 MB to the binary.
package kube

import (
	"fmt"
	"net/http"

	"github.com/prometheus/common/version"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

// Client sends requests with one credential. It is safe for concurrent use.
type Client struct {
	config *rest.Config
	rest   *rest.RESTClient
}

// New returns a client for config. Its requests share a budget of qps a
// second; 0 is unlimited.
func New(config *rest.Config, qps float32) (*Client, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = "kube-auth-exporter/" + version.Version
	config.GroupVersion = &corev1.SchemeGroupVersion
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(newScheme()).WithoutConversion()
	config.WarningHandler = rest.NoWarnings{}
	config.QPS = -1
	if qps > 0 {
		// The burst lets a change that touches every identity be reviewed at once.
		config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(qps, max(1, int(2*qps)))
	}

	roundTripper, err := newTransport(config)
	if err != nil {
		return nil, fmt.Errorf("set up the connection to %s: %w", config.Host, err)
	}
	restClient, err := rest.RESTClientForConfigAndClient(config, &http.Client{
		Transport: roundTripper,
		// A redirect would carry the credential to another server.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	if err != nil {
		return nil, fmt.Errorf("set up the client for %s: %w", config.Host, err)
	}
	return &Client{config: config, rest: restClient}, nil
}

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(
		appsv1.AddToScheme,
		authorizationv1.AddToScheme,
		certificatesv1.AddToScheme,
		corev1.AddToScheme,
		rbacv1.AddToScheme,
		metav1.AddMetaToScheme,
	)
	utilruntime.Must(groups.AddToScheme(scheme))
	metav1.AddToGroupVersion(scheme, metav1.SchemeGroupVersion)
	return scheme
}

// Config returns a copy of the client's configuration.
func (c *Client) Config() *rest.Config {
	return rest.CopyConfig(c.config)
}
