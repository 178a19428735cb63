//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

// image is laid out as the Dockerfile says. With $LAB_IMAGE_ROOT, its files are those of a real build.
func image(t *testing.T) lab.Image {
	t.Helper()
	_, last, _ := strings.Cut(readFile(t, "../Dockerfile"), "FROM scratch")
	setting := func(name string) string {
		return regexp.MustCompile(`(?m)^` + name + ` (.*)`).FindStringSubmatch(last)[1]
	}
	var entrypoint []string
	must(t, json.Unmarshal([]byte(setting("ENTRYPOINT")), &entrypoint))
	user, err := strconv.ParseInt(strings.Split(setting("USER"), ":")[0], 10, 32)
	must(t, err)
	i := lab.Image{Root: os.Getenv("LAB_IMAGE_ROOT"), Entrypoint: entrypoint[0], Env: []string{setting("ENV")}, User: user}
	if i.Root == "" {
		i.Root = t.TempDir()
		must(t, os.MkdirAll(filepath.Dir(i.Root+i.Entrypoint), 0o755))
		must(t, os.Link(binary, i.Root+i.Entrypoint))
	}
	return i
}

// specs returns the rendered pods by component, those of helm test included.
func (r rendered) specs() map[string]corev1.PodSpec {
	specs := map[string]corev1.PodSpec{}
	for document := range strings.SplitSeq(string(r), "\n---\n") {
		var workload appsv1.DaemonSet
		var pod corev1.PodTemplateSpec
		if yaml.Unmarshal([]byte(document), &pod) != nil || pod.Spec.Containers == nil {
			_ = yaml.Unmarshal([]byte(document), &workload) // Any other kind leaves it empty.
			pod = workload.Spec.Template
		}
		if pod.Spec.Containers != nil {
			specs[pod.Labels["app.kubernetes.io/component"]] = pod.Spec
		}
	}
	return specs
}

// pod is one of the chart's, on a node.
type pod struct {
	lab.Pod
	c cluster
}

func (c cluster) schedule(t *testing.T, chart rendered, component, hostRoot string) pod {
	t.Helper()
	p := lab.Pod{Spec: chart.specs()[component], Image: image(t), HostRoot: hostRoot, Namespace: release, ConfigMaps: map[string]map[string]string{}}
	if p.Spec.Containers == nil {
		t.Fatalf("the chart has no pod of the component %s", component)
	}
	for document := range strings.SplitSeq(string(chart), "\n---\n") {
		if object := (corev1.ConfigMap{}); yaml.Unmarshal([]byte(document), &object) == nil && object.Kind == "ConfigMap" {
			p.ConfigMaps[object.Name] = object.Data
		}
	}
	var err error
	if p.Spec.AutomountServiceAccountToken == nil {
		p.Token, err = c.Token(t.Context(), release, p.Spec.ServiceAccountName)
		must(t, err)
	}
	p.Port, err = lab.FreePort()
	must(t, err)
	return pod{p, c}
}

func (p pod) launch(t *testing.T, args ...string) *lab.Process {
	t.Helper()
	command, err := p.c.Container(p.Pod, args...)
	must(t, err)
	process, err := lab.StartProcess(command)
	must(t, err)
	t.Cleanup(func() {
		process.Kill()
		requireNoPanic(t, process.Log())
	})
	return process
}

// start runs the container, and returns once its probes pass.
func (p pod) start(t *testing.T) exporter {
	t.Helper()
	e, container := exporter{p.launch(t), fmt.Sprintf("%s:%d", lab.PodAddress, p.Port)}, p.Spec.Containers[0]
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		if probe.HTTPGet.Port.StrVal != container.Ports[0].Name {
			t.Fatalf("a probe names the port %v", probe.HTTPGet.Port)
		}
		must(t, e.WaitUntil(t.Context(), func(ctx context.Context) error {
			_, err := e.request(ctx, http.MethodGet, probe.HTTPGet.Path)
			return err
		}))
	}
	return e
}

// run runs the container to its end or, as kubectl exec does, another command in it.
func (p pod) run(t *testing.T, args ...string) invocation {
	t.Helper()
	process := p.launch(t, args...)
	<-process.Done()
	return invocation{exitCode: process.ExitCode(), stdout: process.Log()}
}

// check runs the command check with the arguments of the container.
func (p pod) check(t *testing.T) outcome {
	t.Helper()
	args := append([]string{"check", "--output=json", "--log.level=error"}, p.Spec.Containers[0].Args[1:]...)
	done := p.run(t, args...)
	pinRun(t, []string{"check", "in a pod"}, done)
	return outcomeOf(t, done)
}

// canRead has the exporter open a file, since the image holds no other program.
func (p pod) canRead(t *testing.T, hostPath string) bool {
	t.Helper()
	said := p.run(t, "--config.check", "--config.file=/host"+hostPath).stdout
	return !strings.Contains(said, "permission denied") && !strings.Contains(said, "no such file")
}

// terminate ends a container as a kubelet does. bubblewrap passes no signal on, so it goes to the innermost process.
func (e exporter) terminate(t *testing.T) {
	t.Helper()
	pid := e.PID()
	for {
		children := strings.Fields(readFile(t, fmt.Sprintf("/proc/%d/task/%[1]d/children", pid)))
		if len(children) == 0 {
			break
		}
		var err error
		pid, err = strconv.Atoi(children[0])
		must(t, err)
	}
	must(t, syscall.Kill(pid, syscall.SIGTERM))
	<-e.Done()
}

// replace starts a container that has ended again, at the same address.
func (e exporter) replace(t *testing.T) {
	t.Helper()
	eventually(t, "the old container has let go of its port", func() error {
		if _, err := e.request(t.Context(), http.MethodGet, "/-/healthy"); err == nil {
			return errors.New("it still answers")
		}
		return nil
	})
	must(t, e.Restart())
}
