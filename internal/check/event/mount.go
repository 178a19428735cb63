package event

import (
	"context"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/certverdict"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/object"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// As in `MountVolume.SetUp failed for volume "v" : secret "s" not found`.
var notFound = regexp.MustCompile(`\b(secret|configmap)s? "([^"]+)" not found`)

func missingIn(message, namespace string) []object.Ref {
	var refs []object.Ref
	for _, match := range notFound.FindAllStringSubmatch(message, maxQuotes) {
		ref := object.Ref{Kind: object.ConfigMap, Namespace: namespace, Name: match[2]}
		if match[1] == "secret" {
			ref.Kind = object.Secret
		}
		if isName(ref.Name) {
			refs = append(refs, ref)
		}
	}
	return refs
}

// mounts reports whether pod has a volume that takes in ref.
func mounts(pod *corev1.Pod, ref object.Ref) bool {
	is := func(kind object.Kind, name string) bool { return ref.Kind == kind && ref.Name == name }
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		switch {
		case v.Secret != nil:
			return is(object.Secret, v.Secret.SecretName)
		case v.ConfigMap != nil:
			return is(object.ConfigMap, v.ConfigMap.Name)
		case v.Projected != nil:
			return slices.ContainsFunc(v.Projected.Sources, func(s corev1.VolumeProjection) bool {
				return (s.Secret != nil && is(object.Secret, s.Secret.Name)) || (s.ConfigMap != nil && is(object.ConfigMap, s.ConfigMap.Name))
			})
		default:
			return false
		}
	})
}

// confirmMount returns a result unless the object exists again.
func (c *Check) confirmMount(ctx context.Context, p *plan.Plan, stuck []lead) []report.Result {
	key, ref := stuck[0].key, stuck[0].missing
	_, err := object.Read(ctx, c.client, ref)
	if err == nil {
		return nil
	}
	if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return []report.Result{kube.Blind(key, err)}
	}
	result := object.Missing(key, ref)
	if apierrors.IsForbidden(err) {
		result.Message = "The kubelet reports that " + ref.String() + " does not exist. The exporter may not read it."
	}
	result.Message += " Pods that wait to mount it include " + podNames(stuck) + "."
	result.Impact = "Pods that mount it cannot start."
	// Checks that find an object missing explain this result by themselves,
	// except for one that reads a certificate from it.
	result.Explains, result.Suspects = nil, certificatesIn(p, ref)
	return []report.Result{result}
}

func certificatesIn(p *plan.Plan, ref object.Ref) []report.Key {
	var keys []report.Key
	for _, component := range p.Components {
		for _, certificate := range component.Certificates {
			if label := certsource.Label(certificate.Source); strings.HasPrefix(label, ref.Target()+"#") {
				keys = append(keys, certverdict.CertificateKey(component.Name, label))
			}
		}
	}
	return keys
}
