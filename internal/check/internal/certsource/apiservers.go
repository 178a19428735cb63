package certsource

import (
	"context"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// endpointSlice is what we need of an EndpointSlice. Its API group would make the binary larger.
type endpointSlice struct {
	Endpoints []struct {
		Addresses  []string
		Conditions struct{ Ready *bool }
	}
	Ports []struct{ Port int }
}

// APIServers returns the host:port of each ready endpoint of default/kubernetes.
// The API servers keep both objects themselves, under the Service's own name.
// Endpoints are deprecated, but 1.20 has no stable EndpointSlice.
func APIServers(ctx context.Context, client *kube.Client) ([]string, error) {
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
	slice, err := kube.GetObject[endpointSlice](ctx, client, report.Request{
		APIGroup: "discovery.k8s.io", Resource: "endpointslices", Namespace: "default", Name: "kubernetes",
	})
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
	var endpoints corev1.Endpoints //nolint:staticcheck // See APIServers.
	resource := corev1.SchemeGroupVersion.WithResource("endpoints")
	if err := client.Get(ctx, resource, "default", "kubernetes", &endpoints); err != nil {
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
