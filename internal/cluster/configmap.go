package cluster

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	historyKey = "history.json.gz"
	// maxPacked leaves a little of a ConfigMap's 1 MiB.
	maxPacked = 1<<20 - 16<<10
)

// errForeign is content that is not a history at all.
var errForeign = errors.New("it holds other data than a history")

// configMap is a store in the cluster.
type configMap struct {
	kube.Ref
	client *kube.Client
	// last is the object as it was read, or nil if there is none.
	last *corev1.ConfigMap
}

func (*configMap) target() string { return "history" }

func (*configMap) pack(plain []byte) ([]byte, bool) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(plain) // Memory gives no error.
	_ = w.Close()
	return packed.Bytes(), packed.Len() <= maxPacked
}

func (*configMap) unpack(data []byte) (io.Reader, error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	return r, nil
}

func (c *configMap) remedy() report.Fix {
	return report.Advise(fmt.Sprintf("Make sure that %s exists, and that the exporter may get and update it. Applying the chart again does both.", c))
}

func (c *configMap) read(ctx context.Context) ([]byte, error) {
	object := &corev1.ConfigMap{}
	err := c.client.Get(ctx, corev1.SchemeGroupVersion.WithResource("configmaps"), c.Namespace, c.Name, object)
	if c.last = nil; apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	data, isOurs := object.BinaryData[historyKey]
	if c.last = object; !isOurs && len(object.Data)+len(object.BinaryData) > 0 {
		return nil, errForeign
	}
	return data, nil
}

// write carries the resource version that was read, so that the API server refuses it after another's.
func (c *configMap) write(ctx context.Context, data, _ []byte) error {
	resource, need := corev1.SchemeGroupVersion.WithResource("configmaps"), c.Request()
	object, request := c.last.DeepCopy(), c.client.Request(http.MethodPut, resource, c.Namespace).Name(c.Name)
	if need.Verb = "update"; object == nil {
		object = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name}}
		need.Verb, need.Name, request = "create", "", c.client.Request(http.MethodPost, resource, c.Namespace)
	}
	if object.BinaryData == nil {
		object.BinaryData = map[string][]byte{}
	}
	object.BinaryData[historyKey] = data
	err := kube.Send(ctx, request.Body(object), need, &corev1.ConfigMap{})
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return errConflict
	}
	return err
}

// setAside leaves it alone, since the exporter may write no other object.
func (c *configMap) setAside() (string, report.Fix) {
	return "", report.Advise(fmt.Sprintf("If a newer exporter wrote it, upgrade this one. If it serves another purpose, name another in --state.configmap. "+
		"Otherwise save a copy, and remove all data from %s: the history then starts anew.", c))
}
