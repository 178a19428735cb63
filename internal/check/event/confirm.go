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
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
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

// networkComponent stands for whatever sets up a pod's sandbox.
const networkComponent = "pod-network"

// refusalKey leaves out the object, the namespace and the node, which differ
// from pod to pod.
func refusalKey(r refusal.Refusal) report.Key {
	request := report.Request{Verb: r.Request.Verb, APIGroup: r.Request.APIGroup, Resource: r.Request.Resource}
	return report.Key{Check: report.CheckEvent, Component: networkComponent, Target: request.String() + " as " + onAnyNode(r.Subject()).User}
}

func onAnyNode(who rbac.Subject) rbac.Subject {
	if who.NodeName() != "" {
		who.User = rbac.NodeUserPrefix + report.NodeName
	}
	return who
}

// confirmRefusal returns a result unless the API server now allows what each
// of the pods was refused.
func (c *Check) confirmRefusal(ctx context.Context, p *plan.Plan, stuck []lead) []report.Result {
	var questions []access.Question
	for _, l := range stuck {
		questions = append(questions, access.Question{Method: report.MethodSubject, As: l.refused.SubjectIn(p).LoggedIn(), Request: l.refused.Request})
	}
	var unknown []report.Result
	var denied []lead
	for i, answer := range access.NewPass(c.client).Ask(ctx, questions) {
		if answer.Err != nil {
			unknown = []report.Result{access.Unknown(stuck[i].key, answer.Err)}
		} else if !answer.Allowed {
			denied = append(denied, stuck[i])
		}
	}
	if len(denied) == 0 {
		return unknown
	}

	l := denied[0]
	who := l.refused.SubjectIn(p)
	result := report.Result{
		Key: l.key, Status: report.Failing, Reason: report.ReasonDenied,
		Message: fmt.Sprintf("%s may not %s. Pods that get no sandbox for it include %s.\n"+
			"An event gives no groups, so the review took those that follow from the name: %s.",
			who, l.refused.Request, podNames(denied), strings.Join(who.LoggedIn().Groups, ", ")),
		Impact: "Pod networking is down: new pods cannot start.",
	}
	if who.User == rbac.Anonymous {
		result.Reason = report.ReasonAnonymous
		result.Fix = report.Advise("The network plugin sent no credential. Restore its kubeconfig on the node, which restarting its pod usually does.")
	} else {
		result.Faults = report.Faults(report.Denied{Who: report.Subject(onAnyNode(who)), Request: l.forEveryPod(), Nodes: []string{who.NodeName()}, Hearsay: true})
	}
	return []report.Result{result}
}

// forEveryPod widens the refused request, so that a grant of it serves other pods too.
func (l lead) forEveryPod() report.Request {
	request := l.refused.Request
	if request.Resource == "nodes" || request.Name == l.pod.Name || request.Name == l.pod.Namespace {
		request.Name = ""
	}
	if request.Namespace == l.pod.Namespace && request.Name == "" {
		request.Namespace = ""
	}
	return request
}
