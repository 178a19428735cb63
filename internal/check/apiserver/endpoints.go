package apiserver

import (
	"context"
	"net"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// endpointSlice is what we need of one. Its API group would cost binary size.
type endpointSlice struct {
	Endpoints []struct {
		Addresses  []string
		Conditions struct{ Ready *bool }
	}
	Ports []struct{ Port int }
}

// discover returns the host:port of each ready endpoint of default/kubernetes.
// The API servers keep both objects themselves, under the Service's own name.
// Endpoints are deprecated, but 1.20 has no stable EndpointSlice.
func discover(ctx context.Context, client *kube.Client) ([]string, error) {
	addresses, sliceErr := fromSlice(ctx, client)
	if !apierrors.IsNotFound(sliceErr) && !apierrors.IsForbidden(sliceErr) {
		return addresses, sliceErr
	}
	addresses, err := fromEndpoints(ctx, client)
	switch {
	case apierrors.IsForbidden(sliceErr) && apierrors.IsForbidden(err):
		return nil, sliceErr
	case apierrors.IsNotFound(err):
		return nil, nil
	}
	return addresses, err
}

func fromSlice(ctx context.Context, client *kube.Client) ([]string, error) {
	need := report.Request{Verb: "get", APIGroup: "discovery.k8s.io", Resource: "endpointslices", Namespace: "default", Name: "kubernetes"}
	resource := schema.GroupVersionResource{Group: need.APIGroup, Version: "v1", Resource: need.Resource}
	slice, err := kube.SendJSON[endpointSlice](ctx, client.Request(http.MethodGet, resource, need.Namespace).Name(need.Name), need)
	if err != nil || len(slice.Ports) == 0 {
		return nil, err
	}
	var addresses []string
	for _, endpoint := range slice.Endpoints {
		if ready := endpoint.Conditions.Ready; len(endpoint.Addresses) > 0 && (ready == nil || *ready) {
			addresses = append(addresses, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(slice.Ports[0].Port)))
		}
	}
	return addresses, nil
}

func fromEndpoints(ctx context.Context, client *kube.Client) ([]string, error) {
	var endpoints corev1.Endpoints //nolint:staticcheck // See discover.
	if err := client.Get(ctx, corev1.SchemeGroupVersion.WithResource("endpoints"), "default", "kubernetes", &endpoints); err != nil {
		return nil, err
	}
	var addresses []string
	for _, subset := range endpoints.Subsets {
		if len(subset.Ports) == 0 {
			continue
		}
		for _, address := range subset.Addresses {
			addresses = append(addresses, net.JoinHostPort(address.IP, strconv.Itoa(int(subset.Ports[0].Port))))
		}
	}
	return addresses, nil
}
