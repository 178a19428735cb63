// Package secret checks the credentials that are stored in Secrets. Its results
// quote neither a credential nor a parser's error, which might contain one.
// It may import the layers from facts down, and no other check.
package secret

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	component = "secrets"
	// maxSecrets is the limit for one namespace. Pages are short, since a Secret may hold a megabyte.
	maxSecrets, pageSize = 5000, 50
	maxLogins            = 32
)

// Check is an engine.Check.
type Check struct {
	client *kube.Client
	views  cluster.Source
	now    func() time.Time
}

// New returns the check.
func New(client *kube.Client, views cluster.Source, now func() time.Time) *Check {
	return &Check{client: client, views: views, now: now}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckSecret }

func keyOf(target string) report.Key {
	return report.Key{Check: report.CheckSecret, Component: component, Target: target}
}

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	if slices.Contains(p.Disabled, component) {
		return report.Findings{NotCounted: []string{"credentials in Secrets, since their check is disabled"}}
	}
	r := &run{client: c.client, plan: p, now: c.now}
	r.keys = sync.OnceValues(func() ([]credential.SigningKey, error) {
		return kube.SigningKeys[credential.SigningKey](ctx, c.client)
	})
	r.own = sync.OnceValue(func() *ownCluster { return r.readOwnCluster(ctx) })
	v := c.views.View(ctx)
	if v.NamespacesErr != nil {
		r.add(kube.SkipIfForbidden(keyOf("namespaces"), v.NamespacesErr))
		r.notCounted("credentials in the Secrets of namespaces that the exporter cannot list")
	}
	pass := access.NewPass(c.client)
	for _, namespace := range r.namespaces(slices.Collect(maps.Keys(v.Namespaces))) {
		// Asking first avoids a refused request in the audit log at each interval.
		key := keyOf("namespace/" + namespace)
		need := report.Request{Verb: "list", Resource: "secrets", Namespace: namespace}
		if answer := pass.May(ctx, need); answer.Err != nil {
			r.add(kube.SkipIfForbidden(key, answer.Err))
		} else if !answer.Allowed {
			r.add(kube.NotPermitted(key, need))
		} else if err := r.read(ctx, namespace); err != nil {
			r.add(kube.SkipIfForbidden(key, err))
		} else {
			continue
		}
		r.unread = append(r.unread, namespace)
	}
	results := make([][]report.Result, len(r.logins))
	parallel.For(maxLogins, len(results), func(i int) { results[i] = r.logins[i]() })
	r.add(slices.Concat(results...)...)
	r.findings.Dependents = r.overlap.Authorities()
	if unread := slices.Compact(r.unread); len(unread) > 0 {
		r.notCounted("credentials in the Secrets of " + report.Join(unread) +
			", where the exporter cannot list Secrets or pods")
	}
	if len(r.uncounted) > 0 {
		r.notCounted(report.Join(r.uncounted) + ", which may or may not be for this cluster")
	}
	return r.findings
}

// run is one pass over the Secrets.
type run struct {
	client *kube.Client
	plan   *plan.Plan
	now    func() time.Time
	// keys returns the keys that verify service account tokens.
	keys func() ([]credential.SigningKey, error)
	// own reads this cluster's CAs and addresses on the first call, and adds the CAs to overlap.
	own     func() *ownCluster
	overlap pki.Overlap
	// unread lists the namespaces, and uncounted the credentials, that may hold further dependents of a CA.
	unread, uncounted []string

	findings report.Findings
	// logins are run together at the end, so that an unreachable server delays no other.
	logins []func() []report.Result
}

func (r *run) notCounted(what string) { r.findings.NotCounted = append(r.findings.NotCounted, what) }

func (r *run) add(results ...report.Result) {
	r.findings.Results = append(r.findings.Results, results...)
}

func covers(selector config.SecretSelector, namespace string) bool {
	matched, _ := path.Match(selector.Namespace, namespace) // The configuration was validated.
	return matched
}

// namespaces returns those of names that are watched or that a selector covers. Without
// names, it considers only kube-system and those that selectors name in full.
func (r *run) namespaces(names []string) []string {
	if names == nil {
		names = []string{metav1.NamespaceSystem}
		for _, selector := range r.plan.Secrets {
			if !strings.Contains(selector.Namespace, "*") {
				names = append(names, selector.Namespace)
			}
		}
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool {
		// Kubernetes keeps no Secret in these two, so asking would only cost requests.
		isUsual := r.plan.Watch.Trusts(name) && name != metav1.NamespacePublic && name != corev1.NamespaceNodeLease
		isSelected := slices.ContainsFunc(r.plan.Secrets, func(s config.SecretSelector) bool { return covers(s, name) })
		return !isUsual && !isSelected
	})
}

// stored is a Secret that is to be judged.
type stored struct {
	*corev1.Secret
	// selected is set when a selector matches it, and login when that selector lets it be sent.
	selected, login bool
	// mounts lists its namespace's pods when it is first called.
	mounts func() (map[string][]string, error)
}

func (s stored) ref() kube.Ref {
	return kube.Ref{Kind: kube.Secret, Namespace: s.Namespace, Name: s.Name}
}

func (s stored) source(part string) string { return s.ref().Target() + "#" + part }

// pods returns the names of the pods that are known to use s.
func (s stored) pods() []string {
	mounts, _ := s.mounts()
	return mounts[s.Name]
}

func (s stored) impact() string {
	if _, err := s.mounts(); err != nil {
		return "Whatever uses it is refused. The pods that mount it cannot be listed."
	}
	if pods := s.pods(); len(pods) > 0 {
		return fmt.Sprintf("These pods mount it, and are refused when they use it: %s.", report.Join(pods))
	}
	return "No pod mounts it. Whatever reads it through the API, or holds a copy, is refused."
}

func (r *run) read(ctx context.Context, namespace string) error {
	mounts := sync.OnceValues(func() (map[string][]string, error) { return readMounts(ctx, r.client, namespace) })
	listing := kube.Listing{
		Resource: corev1.SchemeGroupVersion.WithResource("secrets"), Namespace: namespace,
		// Helm's release records are large and many, and hold no credential in use.
		FieldSelector: "type!=helm.sh/release.v1", Limit: maxSecrets, PageSize: pageSize,
	}
	return kube.Each(ctx, r.client, listing, &corev1.SecretList{}, func(secret *corev1.Secret) {
		s := stored{Secret: secret, mounts: mounts}
		for _, selector := range r.plan.Secrets {
			wanted, _ := labels.Parse(selector.Labels) // The configuration was validated.
			hasType := selector.Type == "" || corev1.SecretType(selector.Type) == s.Type
			if covers(selector, namespace) && wanted.Matches(labels.Set(s.Labels)) && hasType {
				s.selected, s.login = true, s.login || selector.Login
			}
		}
		if s.DeletionTimestamp == nil && (s.selected || r.plan.Watch.Trusts(namespace)) {
			r.judge(ctx, s)
		}
	})
}

func (r *run) judge(ctx context.Context, s stored) {
	if s.Type == corev1.SecretTypeServiceAccountToken {
		r.add(r.judgeToken(s))
		return
	}
	credentials := credentialsIn(s)
	if len(credentials) == 0 {
		return
	}
	// A leftover that nothing uses is no fault.
	if !s.selected && !isArgoCluster(s) && !isClusterAPIKubeconfig(s) && len(s.pods()) == 0 {
		if _, err := s.mounts(); err != nil {
			r.unread = append(r.unread, s.Namespace)
		}
		return
	}
	for _, c := range credentials {
		r.judgeCredential(ctx, s, c)
	}
}

// readMounts returns the names of a namespace's pending and running pods, by the Secrets that they use.
func readMounts(ctx context.Context, client *kube.Client, namespace string) (map[string][]string, error) {
	mounts := map[string][]string{}
	listing := kube.Listing{
		Resource: corev1.SchemeGroupVersion.WithResource("pods"), Namespace: namespace,
		FieldSelector: "status.phase!=Succeeded,status.phase!=Failed",
	}
	return mounts, kube.Each(ctx, client, listing, &corev1.PodList{}, func(pod *corev1.Pod) {
		for _, name := range secretsOf(&pod.Spec) {
			mounts[name] = append(mounts[name], pod.Name)
		}
	})
}

func secretsOf(pod *corev1.PodSpec) []string {
	var names []string
	for _, volume := range pod.Volumes {
		if volume.Secret != nil {
			names = append(names, volume.Secret.SecretName)
		}
		for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
			if source.Secret != nil {
				names = append(names, source.Secret.Name)
			}
		}
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, source := range container.EnvFrom {
			if source.SecretRef != nil {
				names = append(names, source.SecretRef.Name)
			}
		}
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
				names = append(names, from.SecretKeyRef.Name)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
