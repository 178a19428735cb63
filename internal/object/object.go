// Package object reads the Secrets, ConfigMaps and service accounts that
// components cannot do without, and says what is wrong with them.
package object

import (
	"context"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Kind is the kind of an object.
type Kind string

// The kinds.
const (
	Secret         Kind = "Secret"
	ConfigMap      Kind = "ConfigMap"
	ServiceAccount Kind = "ServiceAccount"
)

// PodsComponent is the component of results about pods that cannot mount an object.
const PodsComponent = "system-pods"

// RestoreFix is the fix for an object that is missing, or lacks a key.
const RestoreFix = "Restore it from a backup, or restart the operator that manages it so that it is made again."

// Ref names an object.
type Ref struct {
	Kind            Kind
	Namespace, Name string
}

// String names r in a message.
func (r Ref) String() string { return fmt.Sprintf("%s %s/%s", r.Kind, r.Namespace, r.Name) }

// Target names r in a key.
func (r Ref) Target() string {
	return strings.ToLower(string(r.Kind)) + "/" + r.Namespace + "/" + r.Name
}

// Request is what it takes to read r.
func (r Ref) Request() report.Request {
	return report.Request{Verb: "get", Resource: strings.ToLower(string(r.Kind)) + "s", Namespace: r.Namespace, Name: r.Name}
}

// MountKey is the key of the result about the pods that cannot mount r.
func (r Ref) MountKey() report.Key {
	return report.Key{Check: report.CheckEvent, Component: PodsComponent, Target: r.Target()}
}

// Read returns the values of r by key. A service account has none.
func Read(ctx context.Context, client *kube.Client, r Ref) (map[string][]byte, error) {
	resource := corev1.SchemeGroupVersion.WithResource(r.Request().Resource)
	switch r.Kind {
	case Secret:
		var secret corev1.Secret
		err := client.Get(ctx, resource, r.Namespace, r.Name, &secret)
		return secret.Data, err
	case ConfigMap:
		var configMap corev1.ConfigMap
		err := client.Get(ctx, resource, r.Namespace, r.Name, &configMap)
		values := map[string][]byte{}
		maps.Copy(values, configMap.BinaryData)
		for key, text := range configMap.Data {
			values[key] = []byte(text)
		}
		return values, err
	default:
		return nil, client.Get(ctx, resource, r.Namespace, r.Name, &corev1.ServiceAccount{})
	}
}

// Judge is the result for key, given what Read returned for r. Each of needed
// must be a key that holds something.
func Judge(key report.Key, r Ref, needed []string, values map[string][]byte, err error) report.Result {
	if apierrors.IsNotFound(err) {
		return Missing(key, r)
	}
	if err != nil {
		return kube.Blind(key, err)
	}
	var missing, empty []string
	for _, name := range needed {
		if value, present := values[name]; !present {
			missing = append(missing, name)
		} else if len(value) == 0 {
			empty = append(empty, name)
		}
	}
	switch {
	case len(missing) > 0:
		return fault(key, r, report.ReasonMissing, "has no key "+strings.Join(missing, " or "))
	case len(empty) > 0:
		return fault(key, r, report.ReasonEmpty, "holds nothing under "+strings.Join(empty, " or "))
	default:
		return report.Result{Key: key, Status: report.OK, Message: r.String() + " exists."}
	}
}

// Missing is the result for key when r does not exist.
func Missing(key report.Key, r Ref) report.Result {
	result := fault(key, r, report.ReasonMissing, "does not exist")
	result.Explains = []report.Key{r.MountKey()}
	return result
}

func fault(key report.Key, r Ref, reason report.Reason, problem string) report.Result {
	return report.Result{
		Key: key, Status: report.Failing, Reason: reason, Message: r.String() + " " + problem + ".",
		Fix: RestoreFix,
	}
}
