//go:build e2e && measure

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
)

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

// createWorkload makes a Deployment of a usual size that has rolled out, with an account of its own.
func createWorkload(ctx context.Context, client *kube.Client, name string) error {
	meta := managedMeta("default", name)
	container := corev1.Container{Name: "main", Image: "registry.example/" + name + ":1.0.0", Args: []string{"--listen=:8080", "--name=" + name}}
	for i := range 10 {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: name})
	}
	workload := &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: meta.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels}, Spec: corev1.PodSpec{ServiceAccountName: name, Containers: []corev1.Container{container}}},
	}}
	deployments := appsv1.SchemeGroupVersion.WithResource("deployments")
	workload.Status = appsv1.DeploymentStatus{ObservedGeneration: 1, Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: 1}
	return errors.Join(
		client.Request(http.MethodPost, corev1.SchemeGroupVersion.WithResource("serviceaccounts"), "default").Body(&corev1.ServiceAccount{ObjectMeta: meta}).Do(ctx).Error(),
		client.Request(http.MethodPost, deployments, "default").Body(workload).Do(ctx).Error(),
		client.Request(http.MethodPut, deployments, "default").Name(name).SubResource("status").Body(workload).Do(ctx).Error())
}
