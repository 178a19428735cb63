//go:build e2e && measure

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

func TestBenchReviewRate(t *testing.T) {
	const reviews, rounds = 8000, 5
	c := startCluster(t, lab.Options{})
	c.kubectl(t, "create", "clusterrole", "reader", "--verb=get", "--resource=pods")
	c.kubectl(t, "create", "clusterrolebinding", "reader", "--clusterrole=reader", "--user=jane")
	names := make([]string, reviews)
	for i := range names {
		names[i] = fmt.Sprint("pod-", i)
	}
	config := writeFile(t, "config.yaml", `components: [{name: app, identity: {user: jane}, rules: [{apiGroups: [""], resources: [pods], verbs: [get], namespace: default, resourceNames: [`+strings.Join(names, ", ")+`]}]}]`)

	var ours, ofBare, ofKubectl []float64
	for range rounds {
		before := c.reviews(t)
		e := c.serve(t, "--kube.qps=0", "--interval=1h", "--config.file", config)
		seconds := e.awaitSilence(t).series("kubeauth_check_duration_seconds", "check", "permission").sum()
		e.Kill()
		if sent := c.reviews(t) - before; sent < reviews {
			t.Fatalf("the API server counts only %v reviews", sent)
		}
		rate := reviews / seconds
		ours = append(ours, rate)
		ofBare = append(ofBare, rate/perSecond(reviews, func() { c.reviewBare(t, names) }))
		ofKubectl = append(ofKubectl, rate/perSecond(20, func() {
			for _, name := range names[:20] {
				c.kubectl(t, "auth", "can-i", "get", "pods/"+name, "--as=jane")
			}
		}))
	}
	figure(t, "%.0f reviews a second: %.0f%% of a bare client, and %.0f times a kubectl loop (medians of %d rounds)",
		percentile(ours, 50), 100*percentile(ofBare, 50), percentile(ofKubectl, 50), rounds)
}

func perSecond(count int, work func()) float64 {
	start := time.Now()
	work()
	return float64(count) / time.Since(start).Seconds()
}

// reviewBare sends the exporter's reviews with 16 workers, and decodes no answer.
func (c cluster) reviewBare(t *testing.T, pods []string) {
	t.Helper()
	config := c.Config()
	config.Impersonate.UserName = "jane"
	client, err := rest.HTTPClientFor(config)
	must(t, err)
	encoder := protobuf.NewSerializer(nil, nil)
	var workers errgroup.Group
	workers.SetLimit(16)
	for _, pod := range pods {
		workers.Go(func() error {
			review := &authorizationv1.SelfSubjectAccessReview{}
			review.SetGroupVersionKind(authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"))
			review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: "get", Resource: "pods", Namespace: "default", Name: pod}
			var body bytes.Buffer
			if err := encoder.Encode(review, &body); err != nil {
				return err
			}
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, config.Host+"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &body)
			if err != nil {
				return err
			}
			request.Header = http.Header{"Content-Type": {runtime.ContentTypeProtobuf}, "Accept": {runtime.ContentTypeProtobuf}}
			response, err := client.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if response.StatusCode != http.StatusCreated {
				return fmt.Errorf("a review got %s", response.Status)
			}
			_, err = io.Copy(io.Discard, response.Body)
			return err
		})
	}
	must(t, workers.Wait())
}

func TestBenchReaction(t *testing.T) {
	c := startCluster(t, lab.Options{})
	c.kubectl(t, "create", "clusterrole", "watched", "--verb=list", "--resource=pods")
	c.kubectl(t, "create", "clusterrolebinding", "watched", "--clusterrole=watched", "--user=jane")
	e := c.serve(t, "--interval=1h", "--config.file", writeFile(t, "config.yaml", watchedConfig))
	e.awaitSilence(t)

	var delays []time.Duration
	for trial := range 100 {
		time.Sleep(rand.N(1500 * time.Millisecond)) // So that some changes meet the last one's follow-up.
		start := time.Now()
		c.kubectl(t, "patch", "clusterrolebinding", "watched", "-p", fmt.Sprintf(`{"subjects":[{"kind":"User","name":%q}]}`, []string{"joe", "jane"}[trial%2]))
		e.await(t, float64(trial%2), "kubeauth_permission_allowed", "component", "watched")
		delays = append(delays, time.Since(start).Round(time.Millisecond))
	}
	figure(t, "RBAC change to gauge, from the start of kubectl: median %v, 99th percentile %v, longest %v", percentile(delays, 50), percentile(delays, 99), percentile(delays, 100))
}

// TestBenchRecovery takes an interval that outlasts a request's time-out, as the default does.
func TestBenchRecovery(t *testing.T) {
	const interval = 12 * time.Second
	t.Run("on the way", func(t *testing.T) { tryProxyFaults(t, interval) })
	t.Run("in the control plane", func(t *testing.T) { tryControlPlaneFaults(t, interval) })
}
