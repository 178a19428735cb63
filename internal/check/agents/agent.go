package agents

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// These metrics are read from each agent.
const (
	certificateMetric = "kubeauth_certificate_not_after_timestamp_seconds"
	tokenMetric       = "kubeauth_token_expiration_timestamp_seconds"
	lifetimeMetric    = "kubeauth_lifetime_info"
	problemMetric     = "kubeauth_problem_info"
	runMetric         = "kubeauth_check_last_run_timestamp_seconds"
)

// agent is an agent's pod, with what its metrics report.
type agent struct {
	node, namespace string
	// target is "scheme:pod:port", and path is the path of the metrics.
	target, path string

	expiries []report.Expiry
	problems []problem
	// hasMore is set if the agent may have more problems than it describes.
	hasMore bool
	err     error
}

// problem is a problem that an agent reports.
type problem struct {
	report.Result
	// id identifies the problem on the agent's status page.
	id string
}

// agentIn returns nil for a pod that is not an agent.
func agentIn(pod *corev1.Pod) *agent {
	container, owner := pod.Spec.Containers[0], metav1.GetControllerOf(pod)
	isScheduled := pod.DeletionTimestamp == nil && pod.Spec.NodeName != ""
	if owner == nil || owner.Kind != "DaemonSet" || !isScheduled || len(container.Ports) == 0 {
		return nil
	}
	a, scheme := &agent{node: pod.Spec.NodeName, namespace: pod.Namespace, path: "/metrics"}, "http"
	for _, arg := range container.Args {
		switch flag, value, _ := strings.Cut(arg, "="); flag {
		case "--web.config.file":
			scheme = "https"
		case "--web.telemetry-path":
			a.path = value
		}
	}
	a.target = fmt.Sprintf("%s:%s:%d", scheme, pod.Name, container.Ports[0].ContainerPort)
	return a
}

func (a *agent) read(ctx context.Context, client *kube.Client) {
	var samples model.Vector
	samples, a.err = client.PodMetrics(ctx, a.namespace, a.target, a.path,
		certificateMetric, tokenMetric, lifetimeMetric, problemMetric, runMetric)
	byName := map[model.LabelValue]model.Vector{}
	for _, sample := range samples {
		name := sample.Metric[model.MetricNameLabel]
		byName[name] = append(byName[name], sample)
	}
	switch {
	case a.err != nil:
	case len(byName[runMetric]) == 0:
		a.err = errors.New("its agent has checked nothing yet")
	case len(byName[certificateMetric]) > 0 && len(byName[lifetimeMetric]) == 0:
		a.err = errors.New("its agent does not say what renews a certificate, so the chart needs an upgrade")
	default:
		a.expiries, a.problems = a.expiriesIn(byName), problemsIn(byName[problemMetric])
		a.hasMore = len(byName[problemMetric]) >= report.DescribedProblems
	}
}

func (a *agent) expiriesIn(byName map[model.LabelValue]model.Vector) (all []report.Expiry) {
	type id [3]model.LabelValue
	idOf := func(m model.Metric) id { return id{m["component"], m["source"], m["index"]} }
	lifetimes, tokenExpiries := map[id]model.Metric{}, map[id]time.Time{}
	expiryOf := func(m model.Metric, kind string, end time.Time) report.Expiry {
		e := report.Expiry{
			Node: a.node, Component: string(m["component"]), Kind: kind, Source: string(m["source"]),
			Subject: string(m["subject_cn"]), Issuer: string(m["issuer_cn"] + m["issuer"]), NotAfter: end, Status: report.OK,
		}
		if lifetime := lifetimes[idOf(m)]; lifetime != nil {
			e.Status = statusIn(lifetime)
			e.Renewer = report.Renewer{Name: string(lifetime["renewed_by"]), Automatic: lifetime["automatic"] == "true"}
		}
		return e
	}
	for _, s := range byName[tokenMetric] {
		tokenExpiries[idOf(s.Metric)] = time.Unix(int64(s.Value), 0)
	}
	for _, s := range byName[lifetimeMetric] {
		lifetimes[idOf(s.Metric)] = s.Metric
		if s.Metric["index"] == "" {
			all = append(all, expiryOf(s.Metric, report.KindToken, tokenExpiries[idOf(s.Metric)]))
		}
	}
	for _, s := range byName[certificateMetric] {
		all = append(all, expiryOf(s.Metric, report.KindCertificate, time.Unix(int64(s.Value), 0)))
	}
	return all
}

func problemsIn(samples model.Vector) (all []problem) {
	for _, s := range samples {
		m := s.Metric
		result := report.Result{
			Key:    report.Key{Check: string(m["check"]), Component: string(m["component"]), Target: string(m["target"])},
			Status: statusIn(m), Reason: report.Reason(m["reason"]), Message: string(m["cause"]), Impact: string(m["impact"]),
		}
		isUndiscovered := result.Check == report.CheckDiscovery && result.Status == report.Unknown
		if report.ReadsCertificates(result.Check) || isUndiscovered {
			all = append(all, problem{result, string(m["id"])})
		}
	}
	return all
}

func statusIn(m model.Metric) report.Status {
	if status := report.Status(m["status"]); slices.Contains(report.Statuses(), status) {
		return status
	}
	return report.Unknown
}
