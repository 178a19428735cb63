package event

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// podsComponent is the component of results about pods that cannot mount an object.
const podsComponent = "system-pods"

// As in `MountVolume.SetUp failed for volume "v" : secret "s" not found`.
var notFound = regexp.MustCompile(`\b(secret|configmap)s? "([^"]+)" not found`)

func missingIn(message, namespace string) []kube.Ref {
	var refs []kube.Ref
	for _, match := range notFound.FindAllStringSubmatch(message, maxPerEvent) {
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

// mounts reports whether pod has a volume that uses ref.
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
				return (s.Secret != nil && is(kube.Secret, s.Secret.Name)) ||
					(s.ConfigMap != nil && is(kube.ConfigMap, s.ConfigMap.Name))
			})
		default:
			return false
		}
	})
}

// confirmMount returns a result unless the object exists again.
func (c *Check) confirmMount(ctx context.Context, stuck []warning) []report.Result {
	key, ref := stuck[0].key, stuck[0].missing
	_, err := c.client.Values(ctx, ref)
	if err == nil {
		return nil
	}
	if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return []report.Result{kube.RequestFailed(key, err)}
	}
	result := ref.Missing(key)
	if apierrors.IsForbidden(err) {
		result.Message = "The kubelet reports that " + ref.String() + " does not exist. The exporter may not read it."
	}
	result.Message += " Pods that wait to mount it include " + podNames(stuck) + "."
	result.Impact = "Pods that mount it cannot start."
	return []report.Result{result}
}

// networkComponent is the component of results about the plugin that sets up a pod's sandbox.
const networkComponent = "pod-network"

// refusalKey leaves out the object, the namespace and the node, which differ
// from pod to pod.
func refusalKey(r refusal.Refusal) report.Key {
	request := report.Request{Verb: r.Request.Verb, APIGroup: r.Request.APIGroup, Resource: r.Request.Resource}
	return keyOf(networkComponent, request.String()+" as "+refusal.OnAnyNode(r.Subject()).User)
}

// confirmRefusal returns a result unless the API server now allows what each
// of the pods was refused.
func confirmRefusal(platform *needs.Platform, ask access.Asker, stuck []warning) []report.Result {
	var result report.Result
	var denied []warning
	for _, w := range stuck {
		who := w.refused.SubjectIn(platform.Plan)
		reported := refusal.Reported{
			Who: refusal.OnAnyNode(who), Nodes: []string{who.NodeName()}, Request: w.refused.Request, Harm: true,
		}
		found := reported.Confirm(platform, report.CheckEvent, ask)
		if len(found) > 0 && len(denied) == 0 {
			result = found[0]
		}
		if len(found) > 0 && found[0].Status.IsFault() {
			denied = append(denied, w)
		}
	}
	if result.Status == "" {
		return nil
	}
	result.Key = stuck[0].key
	if len(denied) == 0 {
		return []report.Result{result}
	}
	w := denied[0]
	who := w.refused.SubjectIn(platform.Plan)
	result.Impact = "Pod networking is down: new pods cannot start."
	result.Message = fmt.Sprintf("%s may not %s. Pods that get no sandbox for it include %s.\n"+
		"An event gives no groups, so the review took those that follow from the name: %s.",
		who, w.refused.Request, podNames(denied), strings.Join(who.LoggedIn().Groups, ", "))
	fault, _ := report.FaultOf[report.Denied](result)
	fault.Request = w.forEveryPod()
	result.Faults = report.Faults(fault)
	if who.User == rbac.Anonymous {
		result.Status, result.Reason, result.Faults = report.Failing, report.ReasonAnonymous, nil
		result.Fix = report.Advise("The network plugin sent no credential. " +
			"Restore its kubeconfig on the node, which restarting its pod usually does.")
	}
	return []report.Result{result}
}

// failedLogin is only a warning, since only a node agent can test the plugin's credential.
func failedLogin(stuck []warning) report.Result {
	w := stuck[0]
	return report.Result{
		Key: w.key, Status: report.Warning, Reason: w.loggedError.Reason, Impact: "New pods cannot start on that node.",
		Message: fmt.Sprintf("The network plugin on node %s says %s. Pods that get no sandbox include %s.",
			w.node, w.loggedError, podNames(stuck)),
		Fix: report.Advise("Restart the network plugin's pod on that node, which usually rewrites its kubeconfig. " +
			"On the node, check --scope=node tests that credential."),
	}
}

// forEveryPod widens the refused request, so that a grant of it serves other pods too.
func (w warning) forEveryPod() report.Request {
	request := w.refused.Request
	if request.Resource == "nodes" || request.Name == w.pod.Name || request.Name == w.pod.Namespace {
		request.Name = ""
	}
	if request.Namespace == w.pod.Namespace && request.Name == "" {
		request.Namespace = ""
	}
	return request
}
