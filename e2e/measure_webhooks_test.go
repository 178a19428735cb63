//go:build e2e && measure

package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

// TestBenchSilentWebhooks hides one webhook with the wrong CA behind the others.
func TestBenchSilentWebhooks(t *testing.T) {
	const count = 2000
	unpinned(t)
	c := startCluster(t, lab.Options{})
	client, bundle := c.client(t), base64.StdEncoding.EncodeToString(pkitest.NewCA(t, "ca").PEM())
	register := func(ctx context.Context, name, url string) error {
		resource := schema.GroupVersionResource{Group: "admissionregistration.k8s.io", Version: "v1", Resource: "validatingwebhookconfigurations"}
		return client.Request(http.MethodPost, resource, "").SetHeader("Content-Type", "application/json").Body(fmt.Appendf(nil, `{"metadata": {"name": %q}, "webhooks": [{
			"name": "a.b.example", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"url": %q, "caBundle": %q},
			"rules": [{"apiGroups": ["example"], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["CREATE"]}]}]}`, name, url, bundle)).Do(ctx).Error()
	}
	createEach(t, 2, count, func(ctx context.Context, i int) error {
		// The kernel accepts each connection, and nothing ever reads it.
		silent, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		t.Cleanup(func() { _ = silent.Close() })
		return register(ctx, fmt.Sprint("silent-", i), "https://"+silent.Addr().String())
	})
	must(t, register(t.Context(), "wrong", startCalledServer(t, http.HandlerFunc(admitEverything)).URL))

	start := time.Now()
	e := c.serve(t)
	ready := time.Since(start)
	e.await(t, 1, "kubeauth_problem", "component", "wrong")
	figure(t, "serve is ready in %v, and names the wrong one after %v; %s", ready.Round(100*time.Millisecond), time.Since(start).Round(100*time.Millisecond), memoryOf(t, e.PID()))
	e.Kill()

	start = time.Now()
	text := run(t, "check", "--verbose", "--kubeconfig", c.Kubeconfig).stdout
	took := time.Since(start).Round(100 * time.Millisecond)
	figure(t, "check takes %v, and its lines about the silent ones number %d", took, len(regexp.MustCompile(`(?m)^.*silent-\d.*$`).FindAllString(text, -1)))
}
