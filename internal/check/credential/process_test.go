package credential

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
)

func TestReadLease(t *testing.T) {
	const times = `"acquireTime": "2026-01-01T10:00:00.000000Z", "renewTime": "2026-01-01T11:00:00.000000Z"`
	acquired := time.Date(2026, 1, 1, 10, 0, 0, 0, time.UTC)
	renewed := acquired.Add(time.Hour)
	for spec, want := range map[string]leaseStatus{
		`"holderIdentity": "cp-1_id", "leaseDurationSeconds": 600, ` + times: {acquired: acquired, renewed: renewed, ours: true},
		`"holderIdentity": "cp-2_id", "leaseDurationSeconds": 15, ` + times:  {acquired: acquired, renewed: renewed, stale: true},
		`"holderIdentity": "cp-1_id"`:                                        {},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/lock" {
				fmt.Fprintf(w, `{"spec": {%s}}`, spec)
			}
		}))
		t.Cleanup(server.Close)
		client, err := kube.NewIsolatedClient(&rest.Config{Host: server.URL}, time.Now)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(client.Close)
		var o outcome
		o.connection, o.policy.Now = client, renewed.Add(5*time.Minute)
		o.plan, o.components = &plan.Plan{Nodes: []string{"cp-1"}}, []plan.Component{{Process: &plan.Process{Lease: "lock"}}}
		got := o.readLease(t.Context(), "kube-system", o.owner().Process.Lease)
		if got.acquired, got.renewed = got.acquired.UTC(), got.renewed.UTC(); got != want {
			t.Errorf("%s: got %+v, want %+v", spec, got, want)
		}
	}
}

func TestIssued(t *testing.T) {
	signed := time.Date(2026, 1, 1, 10, 0, 0, 0, time.UTC)
	var c credential.Credential
	c.Life.NotBefore, c.Life.NotAfter = signed.Add(-5*time.Minute), signed.Add(kubeadmLife)
	for name, tc := range map[string]struct {
		delay time.Duration
		want  time.Time
	}{
		"written at once":                      {time.Second, signed},
		"written after a wait for the cluster": {61 * time.Second, signed},
		"copied later":                         {time.Hour, c.Life.NotBefore},
		"given a longer life":                  {-2 * time.Minute, c.Life.NotBefore},
	} {
		if got := issued(c, signed.Add(tc.delay)); !got.Equal(tc.want) {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}
