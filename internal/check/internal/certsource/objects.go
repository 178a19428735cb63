package certsource

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// values is the answer to a request for a Secret or a ConfigMap.
type values struct {
	data map[string][]byte
	err  error
}

func refOf(kind kube.Kind, key config.ObjectKey) kube.Ref {
	return kube.Ref{Kind: kind, Namespace: key.Namespace, Name: key.Name}
}

// objectKey returns a function that reads key. An object's keys share one request.
func (r *Reader) objectKey(ctx context.Context, label string, kind kube.Kind, key config.ObjectKey) func() Content {
	ref := refOf(kind, key)
	get, known := r.objects[ref]
	if !known {
		get = sync.OnceValue(func() values {
			r.requests <- struct{}{}
			defer func() { <-r.requests }()
			data, err := r.client.Values(ctx, ref)
			return values{data: data, err: err}
		})
		r.objects[ref] = get
	}
	return func() Content {
		answer := get()
		data, hasKey := answer.data[key.Key]
		switch {
		case apierrors.IsNotFound(answer.err):
			return absent(label, ref.String()+" does not exist.", kube.RestoreFix).sharedBy(ref.Target())
		case answer.err != nil:
			return blind(label, answer.err)
		case !hasKey:
			keys := report.List(slices.Sorted(maps.Keys(answer.data)), strconv.Quote)
			return absent(label, fmt.Sprintf("%s has no key %q. Its keys: [%s].", ref, key.Key, keys), kube.RestoreFix)
		default:
			return parse(label, data)
		}
	}
}

func blind(label string, err error) Content {
	return Content{Label: label, Failure: &Failure{Result: kube.Blind(report.Key{}, err)}}
}
