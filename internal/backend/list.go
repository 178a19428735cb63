package backend

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	pageSize = 100
	maxPages = 20
)

// List reads the objects that register backends, each as a T. Small structs
// and JSON keep their API groups out of the binary.
func List[T any](ctx context.Context, client *kube.Client, resource schema.GroupVersionResource) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	failed := func(err error) error {
		return &kube.RequestError{Need: report.Request{Verb: "list", APIGroup: resource.Group, Resource: resource.Resource}, Err: err}
	}
	var items []T
	next := ""
	for range maxPages {
		answer := client.Request(http.MethodGet, resource, "").SetHeader("Accept", runtime.ContentTypeJSON).
			Param("limit", strconv.Itoa(pageSize)).Param("continue", next).Do(ctx)
		if err := answer.Error(); err != nil {
			return nil, failed(err)
		}
		var page struct {
			Metadata metav1.ListMeta
			Items    []T
		}
		body, _ := answer.Raw()
		if err := json.Unmarshal(body, &page); err != nil {
			return nil, failed(err)
		}
		items = append(items, page.Items...)
		if next = page.Metadata.Continue; next == "" {
			return items, nil
		}
	}
	return nil, failed(fmt.Errorf("there are more than the limit of %d", pageSize*maxPages))
}
