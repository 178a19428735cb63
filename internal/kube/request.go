package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// RequestTimeout bounds every request but a watch. It starts after any wait for the rate limit.
const RequestTimeout = 10 * time.Second

// errNotAPIServer is for a proxy's "{}" or 404, which would otherwise read as an
// object that is empty or missing.
var errNotAPIServer = errors.New("the answer is not the API server's")

// Object is an object that Client.Get can read.
type Object interface {
	runtime.Object
	GetName() string
}

// List is a list that Client.List can read.
type List interface {
	runtime.Object
	metav1.ListInterface
}

// Request starts a request for a resource. An empty namespace means all namespaces, or a cluster-scoped
// resource. The request is not retried, since the next interval repeats it.
func (c *Client) Request(method string, resource schema.GroupVersionResource, namespace string) *rest.Request {
	root := "/apis"
	if resource.Group == "" {
		root = "/api"
	}
	return c.current.Load().rest.Verb(method).
		AbsPath(path.Join(root, resource.Group, resource.Version)).
		NamespaceIfScoped(namespace, namespace != "").
		Resource(resource.Resource).
		MaxRetries(0)
}

// Send sends request under RequestTimeout, and decodes the answer into into.
// A failure is a *RequestError about need.
func Send(ctx context.Context, request *rest.Request, need report.Request, into runtime.Object) error {
	return requestError(need, request.Timeout(RequestTimeout).Do(ctx).Into(into))
}

// SendJSON is Send for an answer that is decoded as a T.
func SendJSON[T any](ctx context.Context, request *rest.Request, need report.Request) (T, error) {
	var value T
	body, err := sendRaw(ctx, request.SetHeader("Accept", runtime.ContentTypeJSON), need)
	if err != nil {
		return value, err
	}
	return value, requestError(need, json.Unmarshal(body, &value))
}

func sendRaw(ctx context.Context, request *rest.Request, need report.Request) ([]byte, error) {
	result := request.Timeout(RequestTimeout).Do(ctx)
	body, _ := result.Raw()
	// Unlike Raw's error, this one holds the server's own message.
	return body, requestError(need, result.Error())
}

// Get reads one object, of a resource that every API server has.
func (c *Client) Get(
	ctx context.Context, resource schema.GroupVersionResource, namespace, name string, into Object,
) error {
	need := report.Request{
		Verb: "get", APIGroup: resource.Group, Resource: resource.Resource, Namespace: namespace, Name: name,
	}
	err := Send(ctx, c.Request(http.MethodGet, resource, namespace).Name(name), need, into)
	if (err == nil && into.GetName() != name) || (apierrors.IsNotFound(err) && apierrors.IsUnexpectedServerError(err)) {
		return requestError(need, errNotAPIServer)
	}
	return err
}

// GetObject reads the object that need names, at version v1, and decodes it as a T.
func GetObject[T any](ctx context.Context, c *Client, need report.Request) (T, error) {
	need.Verb = "get"
	resource := schema.GroupVersionResource{Group: need.APIGroup, Version: "v1", Resource: need.Resource}
	return SendJSON[T](ctx, c.Request(http.MethodGet, resource, need.Namespace).Name(need.Name), need)
}

// List reads one page of objects. A *metav1.PartialObjectMetadataList gets
// their metadata alone.
func (c *Client) List(
	ctx context.Context, resource schema.GroupVersionResource, namespace string, options metav1.ListOptions, into List,
) error {
	request := c.Request(http.MethodGet, resource, namespace).VersionedParams(&options, metav1.ParameterCodec)
	if _, metadataOnly := into.(*metav1.PartialObjectMetadataList); metadataOnly {
		const as = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
		request.SetHeader("Accept", runtime.ContentTypeProtobuf+as+","+runtime.ContentTypeJSON+as)
	}
	need := Listing{Resource: resource, Namespace: namespace}.need()
	err := Send(ctx, request, need, into)
	if err == nil && into.GetResourceVersion() == "" {
		return requestError(need, errNotAPIServer)
	}
	return err
}

// GetPath reads a path such as /readyz.
func (c *Client) GetPath(ctx context.Context, urlPath string) ([]byte, error) {
	return sendRaw(ctx, c.pathRequest(urlPath).SetHeader("Accept", runtime.ContentTypeJSON+",*/*"), pathNeed(urlPath))
}

// GetJSON reads a path such as /version, and decodes it as a T.
func GetJSON[T any](ctx context.Context, c *Client, urlPath string) (T, error) {
	return SendJSON[T](ctx, c.pathRequest(urlPath), pathNeed(urlPath))
}

func (c *Client) pathRequest(urlPath string) *rest.Request {
	return c.current.Load().rest.Get().AbsPath(urlPath).MaxRetries(0)
}

// pathNeed is the permission that reading a non-resource path needs.
func pathNeed(urlPath string) report.Request { return report.Request{Verb: "get", Resource: urlPath} }

// SigningKeys reads the JSON Web Keys with which the API server verifies service
// account tokens, and decodes each as a Key. Without an error, there is at least one.
func SigningKeys[Key any](ctx context.Context, c *Client) ([]Key, error) {
	const urlPath = "/openid/v1/jwks"
	// The server answers 406 to a request for plain JSON.
	body, err := c.pathRequest(urlPath).SetHeader("Accept", "application/jwk-set+json").Timeout(RequestTimeout).DoRaw(ctx)
	if err != nil {
		return nil, requestError(pathNeed(urlPath), err)
	}
	var set struct{ Keys []Key }
	if json.Unmarshal(body, &set) != nil || len(set.Keys) == 0 {
		return nil, errors.New(urlPath + " holds no key")
	}
	return set.Keys, nil
}
