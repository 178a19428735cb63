package certsource

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

type kind string

const (
	secrets    kind = "Secret"
	configMaps kind = "ConfigMap"
)

func objectLabel(k kind, name config.Object) string {
	return strings.ToLower(string(k)) + "/" + name.Namespace + "/" + name.Name
}

// object is the answer to a request for a Secret or a ConfigMap.
type object struct {
	data map[string][]byte
	err  error
}

// objectKey returns a function that reads ref. An object's keys share one request.
func (r *Reader) objectKey(ctx context.Context, label string, k kind, ref config.ObjectKey) func() Content {
	origin := objectLabel(k, ref.Object)
	get, known := r.objects[origin]
	if !known {
		get = sync.OnceValue(func() object { return r.get(ctx, k, ref.Object) })
		r.objects[origin] = get
	}
	return func() Content {
		const fix = "Restore it from a backup, or restart the operator that manages it so that it is made again."
		name := fmt.Sprintf("%s %s/%s", k, ref.Namespace, ref.Name)
		answer := get()
		data, hasKey := answer.data[ref.Key]
		switch {
		case apierrors.IsNotFound(answer.err):
			content := absent(label, name+" does not exist.", fix)
			content.Failure.Origin = origin
			return content
		case answer.err != nil:
			return blind(label, answer.err)
		case !hasKey:
			keys := pki.List(slices.Sorted(maps.Keys(answer.data)), strconv.Quote)
			return absent(label, fmt.Sprintf("%s has no key %q. Its keys: [%s].", name, ref.Key, keys), fix)
		default:
			return parse(label, data)
		}
	}
}

func (r *Reader) get(ctx context.Context, k kind, name config.Object) object {
	r.requests <- struct{}{}
	defer func() { <-r.requests }()

	if k == secrets {
		var secret corev1.Secret
		err := r.client.Get(ctx, corev1.SchemeGroupVersion.WithResource("secrets"), name.Namespace, name.Name, &secret)
		return object{data: secret.Data, err: err}
	}
	var configMap corev1.ConfigMap
	err := r.client.Get(ctx, corev1.SchemeGroupVersion.WithResource("configmaps"), name.Namespace, name.Name, &configMap)
	data := map[string][]byte{}
	maps.Copy(data, configMap.BinaryData)
	for key, text := range configMap.Data {
		data[key] = []byte(text)
	}
	return object{data: data, err: err}
}

func blind(label string, err error) Content {
	return Content{Label: label, Failure: &Failure{Result: kube.Blind(report.Key{}, err)}}
}
