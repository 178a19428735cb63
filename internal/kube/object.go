package kube

import (
	"context"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Kind is a kind of object that a component may require.
type Kind string

// The kinds.
const (
	Secret         Kind = "Secret"
	ConfigMap      Kind = "ConfigMap"
	ServiceAccount Kind = "ServiceAccount"
)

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

// RefOf returns the Secret or ConfigMap whose Target is given.
func RefOf(target string) Ref {
	kind, path, _ := strings.Cut(target, "/")
	ref := Ref{Kind: ConfigMap}
	if kind == "secret" {
		ref.Kind = Secret
	}
	ref.Namespace, ref.Name, _ = strings.Cut(path, "/")
	return ref
}

// Request is the permission that reading r needs.
func (r Ref) Request() report.Request {
	resource := strings.ToLower(string(r.Kind)) + "s"
	return report.Request{Verb: "get", Resource: resource, Namespace: r.Namespace, Name: r.Name}
}

// Values returns the values of r by key. A service account has none.
func (c *Client) Values(ctx context.Context, r Ref) (map[string][]byte, error) {
	resource := corev1.SchemeGroupVersion.WithResource(r.Request().Resource)
	switch r.Kind {
	case Secret:
		var secret corev1.Secret
		err := c.Get(ctx, resource, r.Namespace, r.Name, &secret)
		return secret.Data, err
	case ConfigMap:
		var configMap corev1.ConfigMap
		err := c.Get(ctx, resource, r.Namespace, r.Name, &configMap)
		values := map[string][]byte{}
		maps.Copy(values, configMap.BinaryData)
		for key, text := range configMap.Data {
			values[key] = []byte(text)
		}
		return values, err
	default:
		return nil, c.Get(ctx, resource, r.Namespace, r.Name, &corev1.ServiceAccount{})
	}
}

// Judge is the result for key, given what Values returned for r. Each key in needed must have a value.
func (r Ref) Judge(key report.Key, needed []string, values map[string][]byte, err error) report.Result {
	if apierrors.IsNotFound(err) {
		return r.Missing(key)
	}
	if err != nil {
		return RequestFailed(key, err)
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
		return r.fault(key, report.ReasonMissing, "has no key "+strings.Join(missing, " or "))
	case len(empty) > 0:
		return r.fault(key, report.ReasonEmpty, "holds nothing under "+strings.Join(empty, " or "))
	default:
		return report.Result{Key: key, Status: report.OK, Message: r.String() + " exists."}
	}
}

// Missing is the result for key when r does not exist.
func (r Ref) Missing(key report.Key) report.Result {
	return r.fault(key, report.ReasonMissing, "does not exist")
}

func (r Ref) fault(key report.Key, reason report.Reason, problem string) report.Result {
	return report.Result{
		Key: key, Status: report.Failing, Reason: reason, Message: r.String() + " " + problem + ".",
		Fix: report.Advise(RestoreFix), Source: r.Target(), Faults: report.Faults(report.Unusable{Source: r.Target()}),
	}
}
