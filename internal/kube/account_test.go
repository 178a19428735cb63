package kube

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func TestHoldsFormerToken(t *testing.T) {
	created := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	const (
		token   = "volumes: [{name: t, projected: {sources: [{serviceAccountToken: {expirationSeconds: 3607}}]}}]"
		running = "phase: Running, containerStatuses: [{state: {running: {startedAt: '2026-01-01T11:00:00Z'}}}]"
		unready = running + ", conditions: [{type: Ready, status: 'False', lastTransitionTime: "
	)
	for name, c := range map[string]struct {
		spec, status string
		after        time.Duration
		want         bool
	}{
		"running since before":    {token, running, 50 * time.Minute, true},
		"renewed by now":          {token, running, 52 * time.Minute, false},
		"unready ever since":      {token, unready + "'2026-01-01T12:01:00Z'}]", 5 * time.Hour, true},
		"unready much later":      {token, unready + "'2026-01-01T15:00:00Z'}]", 5 * time.Hour, false},
		"waited for its account":  {token, "phase: Running, containerStatuses: [{state: {running: {startedAt: '2026-01-01T12:00:09Z'}}}]", time.Minute, false},
		"crashing":                {token, "phase: Running, containerStatuses: [{restartCount: 2}]", time.Minute, true},
		"finished":                {token, "phase: Succeeded", time.Minute, false},
		"no token":                {"", running, time.Minute, false},
		"a token for another":     {"volumes: [{name: t, projected: {sources: [{serviceAccountToken: {audience: sts}}]}}]", running, time.Minute, false},
		"a Secret's is never new": {"volumes: [{name: t, secret: {}}], containers: [{volumeMounts: [{name: t, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]}]", running, 5 * time.Hour, true},
	} {
		var pod corev1.Pod
		text := "{metadata: {creationTimestamp: '2026-01-01T11:00:00Z'}, spec: {" + c.spec + "}, status: {" + c.status + "}}"
		if err := yaml.Unmarshal([]byte("---\n"+text), &pod); err != nil {
			t.Fatal(err)
		}
		if _, got := HoldsFormerToken(&pod, created, created.Add(c.after)); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
