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
	// maxPacked stays a little under a ConfigMap's limit of 1 MiB.
	maxPacked = 1<<20 - 16<<10
)

// errForeign means that a store holds something other than a history.
var errForeign = errors.New("it holds other data than a history")

// configMap stores the gzipped history in a ConfigMap.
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
	_, _ = w.Write(plain) // Writing to a buffer cannot fail.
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

func (c *configMap) accessFix() report.Fix {
	return report.Advise("Make sure that " + c.String() + " exists, and that the exporter may get and update it. " +
		"Applying the chart again does both.")
}

func (c *configMap) read(ctx context.Context) ([]byte, error) {
	c.last = nil
	object := &corev1.ConfigMap{}
	err := c.client.Get(ctx, coreResource("configmaps"), c.Namespace, c.Name, object)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	c.last = object
	data, isOurs := object.BinaryData[historyKey]
	if !isOurs && len(object.Data)+len(object.BinaryData) > 0 {
		return nil, errForeign
	}
	return data, nil
}

// write sends the resource version that was read, so the API server refuses it if another replica wrote first.
func (c *configMap) write(ctx context.Context, data, _ []byte) error {
	resource, need := coreResource("configmaps"), c.Request()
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

// setAside leaves the ConfigMap alone, since the exporter may write no other object.
func (c *configMap) setAside() (string, report.Fix) {
	return "", report.Advise("If a newer exporter wrote it, upgrade this exporter. " +
		"If it serves another purpose, name another ConfigMap in --state.configmap. " +
		"Otherwise save a copy, and remove all data from " + c.String() + ": the history then starts anew.")
}
