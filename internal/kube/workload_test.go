package kube

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"
)

func deploymentOf(t *testing.T, fields string) *Workload {
	t.Helper()
	var d appsv1.Deployment
	if err := yaml.UnmarshalStrict([]byte("{metadata: {generation: 2}, "+fields+"}"), &d); err != nil {
		t.Fatal(err)
	}
	return WorkloadOf(&d, func(string) bool { return false })
}

func TestRollOutIsNotHarm(t *testing.T) {
	for status, want := range map[string]struct{ settled, unready bool }{
		"observedGeneration: 2, replicas: 3, updatedReplicas: 3, readyReplicas: 3":                                                  {settled: true},
		"observedGeneration: 2, replicas: 3, updatedReplicas: 3, readyReplicas: 2":                                                  {unready: true},
		"observedGeneration: 2, replicas: 4, updatedReplicas: 3, readyReplicas: 4":                                                  {},
		"observedGeneration: 2, replicas: 3, updatedReplicas: 1, readyReplicas: 2":                                                  {},
		"observedGeneration: 2, replicas: 3, updatedReplicas: 1":                                                                    {},
		"observedGeneration: 2, replicas: 3, updatedReplicas: 3, conditions: [{type: Progressing, reason: ReplicaSetUpdated}]":      {},
		"observedGeneration: 2, replicas: 4, readyReplicas: 3, conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]": {unready: true},
		"observedGeneration: 1, replicas: 3, updatedReplicas: 3, readyReplicas: 3":                                                  {},
		"": {},
	} {
		if w := deploymentOf(t, "spec: {replicas: 3}, status: {"+status+"}"); w.Settled != want.settled || w.Unready != want.unready {
			t.Errorf("with {%s}: settled is %v and unready %v, want %+v", status, w.Settled, w.Unready, want)
		}
	}
}

func TestKubeconfigOfAWorkload(t *testing.T) {
	for container, want := range map[string]string{
		"args: [--kubeconfig, /k]":                     "/k",
		"command: [run, -kube-config=/k]":              "/k",
		"args: ['--kubeconfig=']":                      "",
		"args: [--authentication-kubeconfig=/k]":       "",
		"env: [{name: KUBECONFIG, value: /k}]":         "/k",
		"args: [--kubeconfig-file=/host/kubelet.conf]": "/etc/kubernetes/kubelet.conf",
		"args: [--kubeconfig=/hosted/kubelet.conf]":    "/hosted/kubelet.conf",
	} {
		pod := "containers: [{" + container + ", volumeMounts: [{name: v, mountPath: /host}]}], volumes: [{name: v, hostPath: {path: /etc/kubernetes}}]"
		if got := deploymentOf(t, "spec: {template: {spec: {"+pod+"}}}").Kubeconfig; got != want {
			t.Errorf("with %s: got %q, want %q", container, got, want)
		}
	}
}
