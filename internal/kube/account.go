package kube

import (
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

const (
	// AzureLabel is the pod label without which Azure's annotation has no effect.
	AzureLabel = "azure.workload.identity/use"
	// MaxTokenAge is when the kubelet renews a token, however long it lasts.
	MaxTokenAge = 24 * time.Hour
	// tokenDelay allows for the kubelet's next sync of a pod, and for the client to read the token file again.
	tokenDelay = 3 * time.Minute
	tokenDir   = "/run/secrets/kubernetes.io/serviceaccount"
)

// Account is what is kept of a ServiceAccount.
type Account struct {
	// Created is in Unix seconds.
	Created int64
	// CloudKey is the annotation that gives it an identity at a cloud provider, and CloudIdentity its value.
	CloudKey, CloudIdentity string
	// NoToken is set if its pods get no token unless they ask for one.
	NoToken bool
	// IsHook is set if Helm or Argo CD makes it for one job, and IsOwned if it belongs to another object.
	IsHook, IsOwned bool
}

// AccountOf returns the fields of a ServiceAccount that are kept.
func AccountOf(o *corev1.ServiceAccount) *Account {
	a := &Account{
		Created: o.CreationTimestamp.Unix(),
		NoToken: !ptr.Deref(o.AutomountServiceAccountToken, true),
		IsHook: metav1.HasAnnotation(o.ObjectMeta, "helm.sh/hook") ||
			metav1.HasAnnotation(o.ObjectMeta, "argocd.argoproj.io/hook"),
		IsOwned: len(o.OwnerReferences) > 0,
	}
	for _, key := range []string{
		"eks.amazonaws.com/role-arn", "iam.gke.io/gcp-service-account", "azure.workload.identity/client-id",
	} {
		if o.Annotations[key] != "" {
			a.CloudKey, a.CloudIdentity = key, o.Annotations[key]
		}
	}
	return a
}

// tokenLife returns the lifetime of the API token among a pod's volumes. It is zero for a token in a Secret.
func tokenLife(pod *corev1.PodSpec) (life time.Duration, hasToken bool) {
	for _, volume := range pod.Volumes {
		isAtUsualPlace := slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool {
			return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool {
				return m.Name == volume.Name && strings.TrimPrefix(path.Clean(m.MountPath), "/var") == tokenDir
			})
		})
		for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
			if token := source.ServiceAccountToken; token != nil && (token.Audience == "" || isAtUsualPlace) {
				return time.Duration(ptr.Deref(token.ExpirationSeconds, 3600)) * time.Second, true
			}
		}
		hasToken = hasToken || (isAtUsualPlace && volume.EmptyDir == nil)
	}
	return 0, hasToken
}

// HoldsFormerToken reports whether pod may still send a token from before its account was created.
// renewal is when that ends, and is zero if the pod must be replaced.
func HoldsFormerToken(pod *corev1.Pod, created, now time.Time) (renewal time.Time, holds bool) {
	life, hasToken := tokenLife(&pod.Spec)
	phase := pod.Status.Phase
	isRunning := phase == corev1.PodRunning || (phase == corev1.PodPending && pod.Spec.NodeName != "")
	if !hasToken || !isRunning || pod.DeletionTimestamp != nil || !startedBefore(pod, created) {
		return time.Time{}, false
	}
	// The kubelet renews a token after four fifths of its life.
	if renewal = created.Add(min(life*4/5, MaxTokenAge) + tokenDelay); life > 0 && now.Before(renewal) {
		return renewal, true
	}
	// A program that reads its token only once has been unready ever since.
	return time.Time{}, life == 0 || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		since := c.LastTransitionTime.Time
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionFalse && !IsCrashing(pod, now) &&
			!since.Before(created) && since.Before(renewal)
	})
}

// startedBefore reports whether pod had mounted its volumes before moment. It goes by the containers' start
// times, since a pod that is created while its account is missing waits for its token.
func startedBefore(pod *corev1.Pod, moment time.Time) bool {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	if !pod.CreationTimestamp.Time.Before(moment) || len(statuses) == 0 {
		return pod.CreationTimestamp.Time.Before(moment) && pod.Status.Phase == corev1.PodRunning
	}
	return slices.ContainsFunc(statuses, func(c corev1.ContainerStatus) bool {
		running, ended := c.State.Running, c.State.Terminated
		return (running != nil && running.StartedAt.Time.Before(moment)) ||
			(ended != nil && ended.StartedAt.Time.Before(moment)) ||
			(c.RestartCount > 0 && (pod.Status.StartTime == nil || pod.Status.StartTime.Time.Before(moment)))
	})
}
