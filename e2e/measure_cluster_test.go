//go:build e2e && measure

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
)

func TestBenchLargeCluster(t *testing.T) {
	c := startCluster(t, lab.Options{ControllerManager: true})
	c.StopControllerManager() // Its accounts stay, and it sends no reviews of its own.
	client := c.client(t)
	createEach(t, 2, 5, func(ctx context.Context, i int) error { return createNode(ctx, client, i) })
	c.measureRound(t, "5 nodes")

	createEach(t, 6, 5000, func(ctx context.Context, i int) error { return createNode(ctx, client, i) })
	createEach(t, 1, 6000, func(ctx context.Context, i int) error { return createTenant(ctx, client, i) })
	c.measureRound(t, "5,000 nodes and 24,000 RBAC objects")

	// The peak comes when everything is listed again beside the old copy.
	e := c.serve(t, "--interval=10s")
	start, cpu := time.Now(), cpuOf(t, e.PID())
	e.awaitRuns(t, "permission", 3)
	figure(t, "at rest it takes %.2f s of CPU an interval", (cpuOf(t, e.PID())-cpu)/time.Since(start).Seconds()*10)
	for i := range 100 {
		must(t, createTenant(t.Context(), client, 10000+i))
		e.get(t, "/metrics")
		time.Sleep(300 * time.Millisecond)
	}
	for range 2 {
		must(t, c.API.Restart(t.Context()))
		e.awaitRuns(t, "permission", 2)
		e.awaitSilence(t)
	}
	figure(t, "after RBAC churn and two restarts of the API server: %s", memoryOf(t, e.PID()))
}

// measureRound reports what one round of checks takes.
func (c cluster) measureRound(t *testing.T, size string) {
	t.Helper()
	before := c.settledReviews(t)
	e := c.serve(t, "--interval=1h")
	reviews := c.settledReviews(t) - before
	figure(t, "cluster scope with %s: %s; %v reviews, %d series", size, memoryOf(t, e.PID()), reviews, len(e.awaitSilence(t).own()))
	e.Kill()
}

func createEach(t *testing.T, first, last int, create func(context.Context, int) error) {
	t.Helper()
	workers, ctx := errgroup.WithContext(t.Context())
	workers.SetLimit(16)
	for i := first; i <= last; i++ {
		workers.Go(func() error { return create(ctx, i) })
	}
	must(t, workers.Wait())
}

func createNode(ctx context.Context, client *kube.Client, i int) error {
	node := &corev1.Node{ObjectMeta: managedMeta("", fmt.Sprint("node-", i))}
	for image := range 30 {
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("registry.example/app-%d@sha256:%064x", image, i)}})
	}
	return client.Request(http.MethodPost, corev1.SchemeGroupVersion.WithResource("nodes"), "").Body(node).Do(ctx).Error()
}

// createTenant makes one RBAC object of each kind, with four rules to a role.
func createTenant(ctx context.Context, client *kube.Client, i int) error {
	name := fmt.Sprint("tenant-", i)
	rules := []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"pods", "services", "configmaps"}, Verbs: []string{"get", "list", "watch"}},
		{APIGroups: []string{"apps"}, Resources: []string{"deployments", "statefulsets"}, Verbs: []string{"get", "list", "watch", "create", "update", "patch", "delete"}},
		{APIGroups: []string{name + ".example"}, Resources: []string{"widgets", "widgets/status"}, Verbs: []string{"get", "update"}},
		{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{name}, Verbs: []string{"get"}},
	}
	subjects := []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "default", Name: name}, {Kind: "Group", Name: name + "-admins"}}
	global, local := managedMeta("", name), managedMeta("default", name)
	for resource, object := range map[string]metav1.Object{
		"clusterroles":        &rbacv1.ClusterRole{ObjectMeta: global, Rules: rules},
		"roles":               &rbacv1.Role{ObjectMeta: local, Rules: rules},
		"clusterrolebindings": &rbacv1.ClusterRoleBinding{ObjectMeta: global, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name}},
		"rolebindings":        &rbacv1.RoleBinding{ObjectMeta: local, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name}},
	} {
		if err := client.Request(http.MethodPost, rbacv1.SchemeGroupVersion.WithResource(resource), object.GetNamespace()).Body(object).Do(ctx).Error(); err != nil {
			return err
		}
	}
	return nil
}

// managedMeta is as bulky as kubectl apply leaves it.
func managedMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: namespace, Name: name,
		Labels:      map[string]string{"app.kubernetes.io/name": name, "app.kubernetes.io/managed-by": "bench"},
		Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: strings.Repeat("x", 800)},
	}
}
