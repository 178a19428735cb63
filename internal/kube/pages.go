package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/pager"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// pageSize bounds memory: two pages are held at most.
const pageSize = 250

// ErrTooMany ends a list that has more objects than its Listing allows.
var ErrTooMany = errors.New("there are more than the limit")

// Listing says which objects to read.
type Listing struct {
	Resource schema.GroupVersionResource
	// Namespace is empty for all.
	Namespace                    string
	FieldSelector, LabelSelector string
	// Limit is the most objects that are read, or 0 for any number.
	Limit int
	// PageSize replaces the default page size, for large objects.
	PageSize int64
}

func (l Listing) need() report.Request {
	return report.Request{Verb: "list", APIGroup: l.Resource.Group, Resource: l.Resource.Resource, Namespace: l.Namespace}
}

// Each calls fn for each object of a listing. empty is a list of their type.
func Each[T runtime.Object](ctx context.Context, c *Client, l Listing, empty List, fn func(T)) error {
	return l.each(ctx, func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page := empty.DeepCopyObject().(List)
		return page, c.List(ctx, l.Resource, l.Namespace, options, page)
	}, func(object runtime.Object) error {
		fn(object.(T))
		return nil
	})
}

// EachJSON is Each for objects that are decoded as a T. Small structs and JSON
// keep API groups out of the binary.
func EachJSON[T any](ctx context.Context, c *Client, l Listing, fn func(T)) error {
	return l.each(ctx, func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		request := c.Request(http.MethodGet, l.Resource, l.Namespace).VersionedParams(&options, metav1.ParameterCodec)
		page, err := SendJSON[rawList](ctx, request, l.need())
		if err == nil && page.ResourceVersion == "" {
			err = requestError(l.need(), errNotAPIServer)
		}
		return &page, err
	}, func(object runtime.Object) error {
		var item T
		err := json.Unmarshal(object.(*runtime.Unknown).Raw, &item)
		if err == nil {
			fn(item)
		}
		return err
	})
}

func (l Listing) each(ctx context.Context, page pager.ListPageFunc, fn func(runtime.Object) error) error {
	seen := 0
	pages := pager.ListPager{PageSize: cmp.Or(l.PageSize, pageSize), PageFn: page}
	options := metav1.ListOptions{FieldSelector: l.FieldSelector, LabelSelector: l.LabelSelector}
	err := pages.EachListItem(ctx, options, func(object runtime.Object) error {
		if seen++; l.Limit > 0 && seen > l.Limit {
			return fmt.Errorf("%w of %d", ErrTooMany, l.Limit)
		}
		return fn(object)
	})
	if _, named := errors.AsType[*RequestError](err); named {
		return err
	}
	return requestError(l.need(), err)
}

// rawList is a page of any kind of object.
type rawList struct {
	metav1.TypeMeta
	metav1.ListMeta `json:"metadata"`
	Items           []runtime.Unknown
}

func (l *rawList) DeepCopyObject() runtime.Object { return new(*l) }
