package event

import (
	"context"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// podsComponent is the component of results about pods that cannot mount an object.
const podsComponent = "system-pods"

// As in `MountVolume.SetUp failed for volume "v" : secret "s" not found`.
var notFound = regexp.MustCompile(`\b(secret|configmap)s? "([^"]+)" not found`)

func missingIn(message, namespace string) []kube.Ref {
	var refs []kube.Ref
	for _, match := range notFound.FindAllStringSubmatch(message, maxQuotes) {
		ref := kube.Ref{Kind: kube.ConfigMap, Namespace: namespace, Name: match[2]}
		if match[1] == "secret" {
			ref.Kind = kube.Secret
		}
		if isName(ref.Name) {
			refs = append(refs, ref)
		}
	}
	return refs
}

// mounts reports whether pod has a volume that takes in ref.
func mounts(pod *corev1.Pod, ref kube.Ref) bool {
	is := func(kind kube.Kind, name string) bool { return ref.Kind == kind && ref.Name == name }
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		switch {
		case v.Secret != nil:
			return is(kube.Secret, v.Secret.SecretName)
		case v.ConfigMap != nil:
			return is(kube.ConfigMap, v.ConfigMap.Name)
		case v.Projected != nil:
			return slices.ContainsFunc(v.Projected.Sources, func(s corev1.VolumeProjection) bool {
				return (s.Secret != nil && is(kube.Secret, s.Secret.Name)) || (s.ConfigMap != nil && is(kube.ConfigMap, s.ConfigMap.Name))
			})
		default:
			return false
		}
	})
}

// confirmMount returns a result unless the object exists again.
func (c *Check) confirmMount(ctx context.Context, stuck []lead) []report.Result {
	key, ref := stuck[0].key, stuck[0].missing
	_, err := c.client.Values(ctx, ref)
	if err == nil {
		return nil
	}
	if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return []report.Result{kube.Blind(key, err)}
	}
	result := ref.Missing(key)
	if apierrors.IsForbidden(err) {
		result.Message = "The kubelet reports that " + ref.String() + " does not exist. The exporter may not read it."
	}
	result.Message += " Pods that wait to mount it include " + podNames(stuck) + "."
	result.Impact = "Pods that mount it cannot start."

	return []report.Result{result}
}
