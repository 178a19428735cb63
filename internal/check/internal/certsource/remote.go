package certsource

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// values gets the content of a Secret or a ConfigMap.
type values func() (map[string][]byte, error)

func refOf(kind kube.Kind, key config.ObjectKey) kube.Ref {
	return kube.Ref{Kind: kind, Namespace: key.Namespace, Name: key.Name}
}

// SystemConfigMap is the source for a key of a ConfigMap in kube-system.
func SystemConfigMap(name, key string) config.Source {
	object := config.Object{Namespace: "kube-system", Name: name}
	return config.Source{ConfigMap: &config.ObjectKey{Object: object, Key: key}}
}

// objectKey returns a function that reads key. An object's keys share one request.
func (r *Reader) objectKey(ctx context.Context, label string, kind kube.Kind, key config.ObjectKey) func() Content {
	ref := refOf(kind, key)
	get, known := r.objects[ref]
	if !known {
		get = sync.OnceValues(func() (map[string][]byte, error) {
			r.requests <- struct{}{}
			defer func() { <-r.requests }()
			return r.client.Values(ctx, ref)
		})
		r.objects[ref] = get
	}
	return func() Content {
		object, err := get()
		data, hasKey := object[key.Key]
		switch {
		case apierrors.IsNotFound(err):
			return absent(label, ref.String()+" does not exist.", kube.RestoreFix).causedBy(ref.Target())
		case err != nil:
			return requestFailed(label, err)
		case !hasKey:
			keys := report.List(slices.Sorted(maps.Keys(object)), strconv.Quote)
			return absent(label, fmt.Sprintf("%s has no key %q. Its keys: [%s].", ref, key.Key, keys), kube.RestoreFix)
		default:
			return parse(label, data)
		}
	}
}

func requestFailed(label string, err error) Content {
	return Content{Label: label, Failure: &Failure{Result: kube.RequestFailed(report.Key{}, err)}}
}

// ServiceName is the API server's name for pods.
const ServiceName = "kubernetes.default.svc"

func (r *Reader) endpoint(ctx context.Context, label, address, serverName string) Content {
	r.handshakes <- struct{}{}
	defer func() { <-r.handshakes }()

	served, err := kube.Handshake(ctx, kube.Target{Address: address, ServerName: serverName})
	if err != nil {
		const fix = "Check that the server is up, serves TLS on this port, and can be reached from the exporter."
		return failed(label, report.Unknown, kube.ReasonFor(err), err.Error(), fix).causedBy(address)
	}
	return Content{Label: label, Bundle: pki.Bundle{Certificates: served.Chain}, ServedBy: address}
}

// connectionServer makes a TLS handshake as a client with config would, but asks for
// serverName if that is set.
func connectionServer(ctx context.Context, label string, config *rest.Config, serverName string) Content {
	if !rest.IsConfigTransportTLS(*config) {
		return skipped(label, "The exporter reaches the API server without TLS.")
	}
	target, err := kube.TargetOf(config)
	if err != nil {
		return requestFailed(label, err)
	}
	target.ServerName = cmp.Or(serverName, target.ServerName)
	served, err := kube.Handshake(ctx, target)
	if err != nil {
		return requestFailed(label, err)
	}
	content := Content{Label: label, Bundle: pki.Bundle{Certificates: served.Chain}, ServedBy: target.Address}
	content.ClientCAs = served.ClientCAs
	if !config.Insecure {
		content.Name = target.ServerName
	}
	return content
}

// connectionService returns the certificate that pods get. server waits for the handshake under the usual name.
func connectionService(ctx context.Context, label string, config *rest.Config, server func() Content) Content {
	content := connectionServer(ctx, label, config, ServiceName)
	switch {
	case content.Failure != nil && server().Failure != nil:
		return content
	case content.Failure != nil || content.Certificates[0].VerifyHostname(ServiceName) != nil:
		return skipped(label, "This address serves no certificate for "+ServiceName+
			", so a proxy or load balancer hides the one that pods see.")
	default:
		return content
	}
}

func connectionCA(label string, config *rest.Config) Content {
	switch {
	case config.Insecure || !rest.IsConfigTransportTLS(*config):
		return skipped(label, "The exporter does not verify the API server.")
	case len(config.CAData) > 0:
		return parse(label, config.CAData)
	default:
		content := skipped(label, "The exporter was given no CA, and trusts the system's roots.")
		content.SystemRoots = true
		return content
	}
}
