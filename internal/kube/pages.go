package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// pageSize bounds memory: one page is held at a time.
const pageSize = 250

// EachPage lists a resource to its end. An empty namespace means all.
func EachPage[T any, List interface {
	*T
	runtime.Object
	GetContinue() string
}](ctx context.Context, client *Client, resource schema.GroupVersionResource, namespace string, visit func(List)) error {
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page := List(new(T))
		if err := client.List(ctx, resource, namespace, options, page); err != nil {
			return err
		}
		visit(page)
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return nil
		}
	}
}
