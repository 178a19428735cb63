// Package kube is a small client for the Kubernetes API. It knows only the API
// groups in use, since the generated clientset would add 14 MB to the binary.
package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"time"

	"github.com/prometheus/common/version"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// RequestTimeout bounds every request but a watch.
const RequestTimeout = 10 * time.Second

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

	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the connection to %s: %w", config.Host, err)
	}
	restClient, err := rest.RESTClientForConfigAndClient(config, &http.Client{
		Transport: transport,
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

// Request starts a request for a resource; an empty namespace means all, or
// none. It is not retried: the next interval is the retry.
func (c *Client) Request(method string, resource schema.GroupVersionResource, namespace string) *rest.Request {
	root := "/apis"
	if resource.Group == "" {
		root = "/api"
	}
	return c.rest.Verb(method).
		AbsPath(path.Join(root, resource.Group, resource.Version)).
		NamespaceIfScoped(namespace, namespace != "").
		Resource(resource.Resource).
		MaxRetries(0)
}

// Send sends request under RequestTimeout, and decodes the answer into into.
// A failure is a *RequestError about need.
func Send(ctx context.Context, request *rest.Request, need report.Request, into runtime.Object) error {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	return requestError(need, request.Do(ctx).Into(into))
}

// Get reads one object.
func (c *Client) Get(ctx context.Context, resource schema.GroupVersionResource, namespace, name string, into runtime.Object) error {
	need := report.Request{Verb: "get", APIGroup: resource.Group, Resource: resource.Resource, Namespace: namespace, Name: name}
	return Send(ctx, c.Request(http.MethodGet, resource, namespace).Name(name), need, into)
}

// List reads one page of objects. A *metav1.PartialObjectMetadataList gets
// their metadata alone.
func (c *Client) List(ctx context.Context, resource schema.GroupVersionResource, namespace string, options metav1.ListOptions, into runtime.Object) error {
	request := c.Request(http.MethodGet, resource, namespace).VersionedParams(&options, metav1.ParameterCodec)
	if _, metadataOnly := into.(*metav1.PartialObjectMetadataList); metadataOnly {
		const as = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
		request.SetHeader("Accept", runtime.ContentTypeProtobuf+as, runtime.ContentTypeJSON+as)
	}
	need := report.Request{Verb: "list", APIGroup: resource.Group, Resource: resource.Resource, Namespace: namespace}
	return Send(ctx, request, need, into)
}

// GetPath reads a path such as /readyz.
func (c *Client) GetPath(ctx context.Context, urlPath string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	result := c.rest.Get().AbsPath(urlPath).SetHeader("Accept", runtime.ContentTypeJSON, "*/*").MaxRetries(0).Do(ctx)
	body, _ := result.Raw()
	// Unlike Raw's error, this one holds the server's own words.
	return body, requestError(report.Request{Verb: "get", Resource: urlPath}, result.Error())
}

// GetJSON reads a path such as /version, and decodes it as a T.
func GetJSON[T any](ctx context.Context, c *Client, urlPath string) (T, error) {
	var value T
	body, err := c.GetPath(ctx, urlPath)
	if err != nil {
		return value, err
	}
	return value, requestError(report.Request{Verb: "get", Resource: urlPath}, json.Unmarshal(body, &value))
}
