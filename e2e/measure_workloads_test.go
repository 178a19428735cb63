//go:build e2e && measure

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
)

func TestBenchWorkloads(t *testing.T) {
	c := startCluster(t, lab.Options{})
	client := c.client(t)
	c.measureRound(t, "no workloads")
	createEach(t, 1, 6000, func(ctx context.Context, i int) error { return createTenant(ctx, client, i) })
	createEach(t, 1, 10000, func(ctx context.Context, i int) error {
		if i <= 500 { // A ClusterRoleBinding names its account, so it is watched.
			return createWorkload(ctx, client, fmt.Sprint("tenant-", i))
		}
		return createWorkload(ctx, client, fmt.Sprint("app-", i))
	})
	c.measureRound(t, "10,000 workloads and 24,000 RBAC objects")

	e := c.serve(t, "--interval=10s", "--state.file="+filepath.Join(t.TempDir(), "state.json"))
	e.await(t, 500, "kubeauth_watched_workloads", "depth", "history")
	start, cpu := time.Now(), cpuOf(t, e.PID())
	e.awaitRuns(t, "permission", 2)
	figure(t, "at rest it takes %.2f s of CPU an interval", (cpuOf(t, e.PID())-cpu)/time.Since(start).Seconds()*10)

	healthy := len(e.scrape(t).own())
	var delays []time.Duration
	for i := 1; i <= 20; i++ {
		name, start := fmt.Sprint("tenant-", i), time.Now()
		c.kubectl(t, "patch", "clusterrole", name, "--type=json", "-p", `[{"op": "remove", "path": "/rules/0"}]`)
		e.await(t, 1, "kubeauth_problem", "component", "default/"+name)
		delays = append(delays, time.Since(start).Round(10*time.Millisecond))
	}
	figure(t, "from a loss to its problem: %v at the median and %v at worst, with %d series for each workload",
		percentile(delays, 50), percentile(delays, 100), (len(e.scrape(t).own())-healthy)/len(delays))

	must(t, c.API.Restart(t.Context()))
	e.awaitRuns(t, "permission", 2)
	e.await(t, 1, "kubeauth_problem", "component", "default/tenant-1")
	figure(t, "after those losses and a restart of the API server: %s", memoryOf(t, e.PID()))
}

// createWorkload makes a Deployment of a usual size, with an account of its own.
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
	return errors.Join(
		client.Request(http.MethodPost, corev1.SchemeGroupVersion.WithResource("serviceaccounts"), "default").Body(&corev1.ServiceAccount{ObjectMeta: meta}).Do(ctx).Error(),
		client.Request(http.MethodPost, appsv1.SchemeGroupVersion.WithResource("deployments"), "default").Body(workload).Do(ctx).Error())
}
