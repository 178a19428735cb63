package kube

import (
	"context"
	"fmt"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// pageSize bounds memory: one page is held at a time.
	pageSize = 250
	// maxListed is the most objects that ListJSON returns.
	maxListed = 2000
)

var errTooMany = fmt.Errorf("there are more than the limit of %d", maxListed)

// EachPage lists a resource to its end. An empty namespace means all.
func EachPage[T any, Page interface {
	*T
	List
}](ctx context.Context, client *Client, resource schema.GroupVersionResource, namespace string, visit func(Page)) error {
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page := Page(new(T))
		if err := client.List(ctx, resource, namespace, options, page); err != nil {
			return err
		}
		visit(page)
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return nil
		}
	}
}

// ListJSON reads all objects of a resource that has few, each as a T.
func ListJSON[T any](ctx context.Context, client *Client, resource schema.GroupVersionResource) ([]T, error) {
	need := report.Request{Verb: "list", APIGroup: resource.Group, Resource: resource.Resource}
	var items []T
	next := ""
	for range maxListed / pageSize {
		page, err := SendJSON[struct {
			Metadata metav1.ListMeta
			Items    []T
		}](ctx, client.Request(http.MethodGet, resource, "").Param("limit", strconv.Itoa(pageSize)).Param("continue", next), need)
		if err != nil {
			return nil, err
		}
		if page.Metadata.ResourceVersion == "" {
			return nil, requestError(need, errForeign)
		}
		items = append(items, page.Items...)
		if next = page.Metadata.Continue; next == "" {
			return items, nil
		}
	}
	return nil, requestError(need, errTooMany)
}
