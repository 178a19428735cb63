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
	// Template changes whenever its pods must be replaced.
	Template uint64
	// Idle is set when it is meant to run no pod, or is being deleted.
	Idle bool
	// Settled is set when all its pods are ready and of Template, and Unready
	// when it is known to lack more than a roll-out explains.
	Settled, Unready bool
	// Short is set when it lacks ready pods, even for a roll-out, and Down when it has none.
	Short, Down bool
	// Conclusive is set when its status says that a roll-out is under way or past its
	// deadline, as only a Deployment's does.
	Conclusive bool
	// Wanted is how many pods it should have, and Updated how many are of Template.
	Wanted, Updated int32
	// Kubeconfig is the file that it logs in with instead of its account, as the
	// host names it if it comes from there. It is empty for most.
	Kubeconfig string
	// NoToken is set if its pods decline a token of their account, and AsksForToken if they overrule the account.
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

// String is such as "Deployment kube-system/coredns".
func (w *Workload) String() string { return w.Kind + " " + w.Path() }

// Path is namespace/name.
func (w *Workload) Path() string { return w.Namespace + "/" + w.Name }

// User is the name of its account.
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

// RollsOut reports whether RestartCommand replaces w's pods. An operator would undo it.
func (w *Workload) RollsOut() bool { return w.Kind != "CronJob" && !w.OnDelete && w.OwnerGroup == "" }

// RestartCommand takes what Workload.String returns.
func RestartCommand(workload string) report.Command {
	kind, path, _ := strings.Cut(workload, " ")
	namespace, name, _ := strings.Cut(path, "/")
	return report.NewCommand("kubectl", "--namespace="+namespace, "rollout", "restart", strings.ToLower(kind)+"/"+name)
}

// SplitImage leaves out a digest.
func SplitImage(image string) (repository, tag string) {
	image, _, _ = strings.Cut(image, "@")
	// A colon before the last slash is a registry's port.
	if colon := strings.LastIndex(image, ":"); colon > strings.LastIndex(image, "/") {
		return image[:colon], image[colon+1:]
	}
	return image, ""
}

// AnyImage has WorkloadOf keep every Pod.
func AnyImage(string) bool { return true }

// WorkloadOf returns nil for an object of another kind. described reports
// whether any profile knows an image.
func WorkloadOf(object runtime.Object, described func(image string) bool) *Workload {
	var w *Workload
	switch o := object.(type) {
	case *appsv1.Deployment:
		w = newWorkload("Deployment", &o.ObjectMeta, o.Spec.Selector, &o.Spec.Template, described)
		w.judge(rollOut{o.Generation, o.Status.ObservedGeneration, ptr.Deref(o.Spec.Replicas, 1), o.Status.Replicas, o.Status.UpdatedReplicas, o.Status.ReadyReplicas})
		w.judgeProgress(o)
	case *appsv1.StatefulSet:
		w = newWorkload("StatefulSet", &o.ObjectMeta, o.Spec.Selector, &o.Spec.Template, described)
		w.OnDelete = o.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType
		w.judge(rollOut{o.Generation, o.Status.ObservedGeneration, ptr.Deref(o.Spec.Replicas, 1), o.Status.Replicas, o.Status.UpdatedReplicas, o.Status.ReadyReplicas})
	case *appsv1.DaemonSet:
		w = newWorkload("DaemonSet", &o.ObjectMeta, o.Spec.Selector, &o.Spec.Template, described)
		w.OnDelete = o.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType
		// Until its controller has seen it, a DaemonSet's zero means nothing.
		if s := o.Status; s.ObservedGeneration > 0 || s.DesiredNumberScheduled > 0 {
			w.judge(rollOut{o.Generation, s.ObservedGeneration, s.DesiredNumberScheduled, s.CurrentNumberScheduled, s.UpdatedNumberScheduled, s.NumberReady})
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

func newWorkload(kind string, meta *metav1.ObjectMeta, selector *metav1.LabelSelector, pod *corev1.PodTemplateSpec, described func(string) bool) *Workload {
	template, _ := pod.Marshal() // It has just been decoded.
	hash := fnv.New64a()
	hash.Write(template)
	w := &Workload{
		Kind: kind, Namespace: meta.Namespace, Name: meta.Name, Created: meta.CreationTimestamp.Unix(),
		Account: cmp.Or(pod.Spec.ServiceAccountName, pod.Spec.DeprecatedServiceAccount, rbac.DefaultAccount), Release: rbac.MetaOf(meta).Release(),
		Template: hash.Sum64(), Idle: meta.DeletionTimestamp != nil, Kubeconfig: kubeconfigOf(kind, &pod.Spec),
		AsksForToken: ptr.Deref(pod.Spec.AutomountServiceAccountToken, false) || mountsToken(&pod.Spec),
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
	// An init container that is restarted runs beside the others.
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return c.RestartPolicy == nil })
	containers := slices.Concat(pod.Spec.Containers, sidecars)
	if !slices.ContainsFunc(containers, func(c corev1.Container) bool { return described(c.Image) }) {
		return w
	}
	w.Pod = &Pod{Labels: pod.Labels}
	for _, c := range containers {
		w.Pod.Containers = append(w.Pod.Containers, corev1.Container{Name: c.Name, Image: c.Image, Args: slices.Concat(c.Command, c.Args), Env: c.Env})
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.ConfigMap != nil {
			w.Pod.ConfigMaps = append(w.Pod.ConfigMaps, volume.ConfigMap.Name)
		}
	}
	return w
}

// rollOut is what the three kinds that keep pods running say of them.
type rollOut struct {
	generation, observed          int64
	wanted, exist, updated, ready int32
}

func (w *Workload) judge(r rollOut) {
	rolling := r.observed < r.generation || r.updated < r.wanted || r.exist > r.wanted
	w.Idle = w.Idle || r.wanted == 0
	w.Settled = !rolling && r.ready >= r.wanted
	w.Short, w.Wanted, w.Updated = (r.observed > 0 || r.exist > 0) && r.ready < r.wanted, r.wanted, r.updated
	w.Unready, w.Down = w.Short && !rolling, w.Short && r.ready == 0
}

// judgeProgress goes by the reasons that the Deployment controller gives its condition Progressing.
func (w *Workload) judgeProgress(d *appsv1.Deployment) {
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

// Flags such as --authentication-kubeconfig are about callers, not about the program itself.
var kubeconfigFlag = regexp.MustCompile(`^--?(?:k8s-)?kube-?config(?:-file|-path)?(?:=|$)`)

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
			return "" // It must be able to do without, as istiod does.
		case pod.Volumes[i].ConfigMap != nil && kind == "DaemonSet":
			return "" // As with kube-proxy, it holds no secret, and points at the pod's token.
		}
	}
	return file
}
