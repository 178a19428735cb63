package kube

import (
	"cmp"
	"hash/fnv"
	"path"
	"regexp"
	"slices"
	"strings"
	"unique"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Workload is what is kept of a Deployment, DaemonSet, StatefulSet or CronJob.
type Workload struct {
	Kind, Namespace, Name string
	Created               int64
	Account               string
	Release               rbac.Release
	Images                []string
	// Selector picks its pods, and is empty for a CronJob.
	Selector string
	// Template is a hash of its pod template, and so changes whenever its pods must be replaced.
	Template uint64
	// Idle is set when it is meant to run no pod, or is being deleted.
	Idle bool
	// Settled is set when all its pods are ready and up to date. Unready is set when it lacks ready pods, and
	// no roll-out explains that.
	Settled, Unready bool
	// Short is set when it lacks ready pods, whether or not it is rolling out. Down is set when it has none.
	Short, Down bool
	// Conclusive is set when its status says that a roll-out is under way or past its
	// deadline, as only a Deployment's does.
	Conclusive bool
	// Wanted is how many pods it should have, and Updated how many are up to date.
	Wanted, Updated int32
	// Kubeconfig is the file that it logs in with instead of its account, and is empty for most workloads. For
	// a file on a hostPath volume, it is the path on the host.
	Kubeconfig string
	// NoToken is set if its pods turn off the account's token. AsksForToken is set if they get a token even
	// when the account turns it off.
	NoToken, AsksForToken bool
	// UsesAzure is set if its pods have AzureLabel.
	UsesAzure bool
	// OnDelete is set if only a deletion replaces its pods.
	OnDelete bool
	// OwnerGroup is the API group of the object that owns it, if any.
	OwnerGroup string
	// Pod is nil unless a profile may describe the workload.
	Pod *Pod
}

// Pod is what profiles read of a pod template. A container has its command among its Args.
type Pod struct {
	Labels     map[string]string
	Containers []corev1.Container
	ConfigMaps []string
}

// String returns, for example, "Deployment kube-system/coredns".
func (w *Workload) String() string { return w.Kind + " " + w.Path() }

// Path is namespace/name.
func (w *Workload) Path() string { return w.Namespace + "/" + w.Name }

// User is the user name of its service account.
func (w *Workload) User() string { return rbac.AccountUser(w.Namespace, w.Account) }

// UsesAccount reports whether w runs, and logs in as its service account.
func (w *Workload) UsesAccount() bool { return !w.Idle && w.Kubeconfig == "" }

// HasToken reports whether w's pods get a token of their account, which may be nil.
func (w *Workload) HasToken(account *Account) bool {
	return w.AsksForToken || (!w.NoToken && (account == nil || !account.NoToken))
}

// Selects reports whether pod is one of w's.
func (w *Workload) Selects(pod *corev1.Pod) bool {
	if w.Selector == "" || w.Namespace != pod.Namespace || w.Account != pod.Spec.ServiceAccountName {
		return false
	}
	selector, err := labels.Parse(w.Selector)
	return err == nil && selector.Matches(labels.Set(pod.Labels))
}

// RollsOut reports whether RestartCommand replaces w's pods. It is false for a workload with an owner,
// whose operator would undo the restart.
func (w *Workload) RollsOut() bool { return w.Kind != "CronJob" && !w.OnDelete && w.OwnerGroup == "" }

// RestartCommand returns the command that restarts a workload, named as by Workload.String.
func RestartCommand(workload string) report.Command {
	kind, path, _ := strings.Cut(workload, " ")
	namespace, name, _ := strings.Cut(path, "/")
	return report.NewCommand("kubectl", "--namespace="+namespace, "rollout", "restart", strings.ToLower(kind)+"/"+name)
}

// SplitImage returns an image's repository and tag, and drops its digest.
func SplitImage(image string) (repository, tag string) {
	image, _, _ = strings.Cut(image, "@")
	// A colon before the last slash is a registry's port.
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		return image[:colon], image[colon+1:]
	}
	return image, ""
}

// AnyImage makes WorkloadOf fill in Pod for every workload.
func AnyImage(string) bool { return true }

// WorkloadOf returns the fields of a workload that are kept, or nil for an object of another kind.
// described reports whether any profile knows an image.
func WorkloadOf(object runtime.Object, described func(image string) bool) *Workload {
	var w *Workload
	switch o := object.(type) {
	case *appsv1.Deployment:
		w = newWorkload("Deployment", &o.ObjectMeta, o.Spec.Selector, &o.Spec.Template, described)
		s, wanted := o.Status, ptr.Deref(o.Spec.Replicas, 1)
		w.applyRollOut(rollOut{o.Generation, s.ObservedGeneration, wanted, s.Replicas, s.UpdatedReplicas, s.ReadyReplicas})
		w.applyProgress(o)
	case *appsv1.StatefulSet:
		w = newWorkload("StatefulSet", &o.ObjectMeta, o.Spec.Selector, &o.Spec.Template, described)
		w.OnDelete = o.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType
		s, wanted := o.Status, ptr.Deref(o.Spec.Replicas, 1)
		w.applyRollOut(rollOut{o.Generation, s.ObservedGeneration, wanted, s.Replicas, s.UpdatedReplicas, s.ReadyReplicas})
	case *appsv1.DaemonSet:
		w = newWorkload("DaemonSet", &o.ObjectMeta, o.Spec.Selector, &o.Spec.Template, described)
		w.OnDelete = o.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType
		// Until its controller has seen a DaemonSet, the zeros in its status mean nothing.
		if s := o.Status; s.ObservedGeneration > 0 || s.DesiredNumberScheduled > 0 {
			w.applyRollOut(rollOut{
				o.Generation, s.ObservedGeneration,
				s.DesiredNumberScheduled, s.CurrentNumberScheduled, s.UpdatedNumberScheduled, s.NumberReady,
			})
		}
	case *batchv1.CronJob:
		w = newWorkload("CronJob", &o.ObjectMeta, nil, &o.Spec.JobTemplate.Spec.Template, described)
		w.Idle = w.Idle || ptr.Deref(o.Spec.Suspend, false)
		if s := o.Status; len(s.Active) == 0 {
			w.Unready = s.LastSuccessfulTime.Before(s.LastScheduleTime)
			w.Settled = !w.Unready
		}
	}
	return w
}

func newWorkload(
	kind string, meta *metav1.ObjectMeta, selector *metav1.LabelSelector, pod *corev1.PodTemplateSpec,
	described func(string) bool,
) *Workload {
	template, _ := pod.Marshal() // This cannot fail, since pod has just been decoded.
	hash := fnv.New64a()
	hash.Write(template)
	_, mountsToken := tokenLife(&pod.Spec)
	w := &Workload{
		Kind: kind, Namespace: meta.Namespace, Name: meta.Name, Created: meta.CreationTimestamp.Unix(),
		Account:  cmp.Or(pod.Spec.ServiceAccountName, pod.Spec.DeprecatedServiceAccount, rbac.DefaultAccount),
		Release:  rbac.MetaOf(meta).Release(),
		Template: hash.Sum64(), Idle: meta.DeletionTimestamp != nil, Kubeconfig: kubeconfigOf(kind, &pod.Spec),
		AsksForToken: ptr.Deref(pod.Spec.AutomountServiceAccountToken, false) || mountsToken,
		UsesAzure:    pod.Labels[AzureLabel] == "true",
	}
	w.NoToken = !ptr.Deref(pod.Spec.AutomountServiceAccountToken, true) && !w.AsksForToken
	for _, owner := range meta.OwnerReferences {
		w.OwnerGroup = unique.Make(schema.FromAPIVersionAndKind(owner.APIVersion, "").Group).Value()
	}
	for _, c := range pod.Spec.Containers {
		w.Images = append(w.Images, unique.Make(c.Image).Value())
	}
	if selector != nil {
		w.Selector = metav1.FormatLabelSelector(selector)
	}
	// An init container with a restart policy is a sidecar, and runs beside the other containers.
	isOneShot := func(c corev1.Container) bool { return c.RestartPolicy == nil }
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), isOneShot)
	containers := slices.Concat(pod.Spec.Containers, sidecars)
	if !slices.ContainsFunc(containers, func(c corev1.Container) bool { return described(c.Image) }) {
		return w
	}
	w.Pod = &Pod{Labels: pod.Labels}
	for _, c := range containers {
		kept := corev1.Container{Name: c.Name, Image: c.Image, Args: slices.Concat(c.Command, c.Args), Env: c.Env}
		w.Pod.Containers = append(w.Pod.Containers, kept)
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.ConfigMap != nil {
			w.Pod.ConfigMaps = append(w.Pod.ConfigMaps, volume.ConfigMap.Name)
		}
	}
	return w
}

// rollOut is the part of the status that Deployments, StatefulSets and DaemonSets have in common.
type rollOut struct {
	generation, observed          int64
	wanted, exist, updated, ready int32
}

func (w *Workload) applyRollOut(r rollOut) {
	rolling := r.observed < r.generation || r.updated < r.wanted || r.exist > r.wanted
	w.Idle = w.Idle || r.wanted == 0
	w.Settled = !rolling && r.ready >= r.wanted
	w.Wanted, w.Updated = r.wanted, r.updated
	w.Short = (r.observed > 0 || r.exist > 0) && r.ready < r.wanted
	w.Unready, w.Down = w.Short && !rolling, w.Short && r.ready == 0
}

// applyProgress corrects Unready by the reason of the Deployment's Progressing condition.
func (w *Workload) applyProgress(d *appsv1.Deployment) {
	for _, c := range d.Status.Conditions {
		if c.Type != appsv1.DeploymentProgressing || d.Status.ObservedGeneration < d.Generation || w.Settled {
			continue
		}
		switch c.Reason {
		case "ProgressDeadlineExceeded":
			w.Unready, w.Conclusive = true, true
		case "NewReplicaSetCreated", "FoundNewReplicaSet", "ReplicaSetUpdated":
			w.Unready, w.Conclusive = false, true
		}
	}
}

// kubeconfigFlag leaves out flags such as --authentication-kubeconfig, which are for checking the program's callers.
var kubeconfigFlag = regexp.MustCompile(`^--?(?:k8s-)?kube-?config(?:-file|-path)?(?:=|$)`)

// kubeconfigOf returns the value of Workload.Kubeconfig.
func kubeconfigOf(kind string, pod *corev1.PodSpec) string {
	if len(pod.Containers) == 0 {
		return ""
	}
	// Sidecars with a kubeconfig of their own say nothing of the main program.
	main := &pod.Containers[0]
	var file string
	for _, variable := range main.Env {
		if variable.Name == "KUBECONFIG" {
			file = variable.Value
		}
	}
	args := append(slices.Concat(main.Command, main.Args), "")
	for i, arg := range args {
		if flag := kubeconfigFlag.FindString(arg); strings.HasSuffix(flag, "=") {
			file = arg[len(flag):]
		} else if flag != "" {
			file = args[i+1]
		}
	}
	for _, mount := range main.VolumeMounts {
		rest, under := strings.CutPrefix(file+"/", strings.TrimSuffix(mount.MountPath, "/")+"/")
		i := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		switch {
		case !under || i < 0 || file == "":
		case pod.Volumes[i].HostPath != nil:
			return path.Join(pod.Volumes[i].HostPath.Path, mount.SubPath, rest)
		case pod.Volumes[i].Secret != nil && ptr.Deref(pod.Volumes[i].Secret.Optional, false):
			return "" // The Secret is optional, so the program can use the pod's token, as istiod does.
		case pod.Volumes[i].ConfigMap != nil && kind == "DaemonSet":
			return "" // A kubeconfig in a ConfigMap points at the pod's token, as kube-proxy's does.
		}
	}
	return file
}
