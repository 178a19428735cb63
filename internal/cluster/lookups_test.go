package cluster

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
)

func TestOnlyAListOfPodsEndsACrash(t *testing.T) {
	const (
		crashing = `{"metadata": {"resourceVersion": "1"}, "items": [{"status": {"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}}]}`
		running  = `{"metadata": {"resourceVersion": "1"}, "items": [{"status": {"containerStatuses": [{"state": {"running": {}}}]}}]}`
		failure  = ""
	)
	workload := &kube.Workload{Kind: "Deployment", Namespace: "kube-system", Name: "operator", Selector: "app=operator"}
	var l *lookups
	for i, interval := range []struct {
		pods string
		want bool
	}{{failure, false}, {crashing, true}, {failure, true}, {failure, true}, {running, false}, {failure, false}} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			if interval.pods == failure {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			fmt.Fprint(w, interval.pods)
		}))
		t.Cleanup(server.Close)
		client, err := kube.New(&rest.Config{Host: server.URL}, 0)
		if err != nil {
			t.Fatal(err)
		}
		l = newLookups(client, l)
		l.podStates[workload.String()] = l.checkPods(t.Context(), workload, time.Now())
		if got := l.podStates[workload.String()].restarts; got != interval.want {
			t.Errorf("interval %d: crashing is %t, want %t", i, got, interval.want)
		}
	}
}
