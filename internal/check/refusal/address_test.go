package refusal

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
)

func TestAnAddressIsLookedUpUntilThatSucceeds(t *testing.T) {
	var lists atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if lists.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, `{"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"namespace": "kube-system", "name": "operator"}}]}`)
	}))
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL}, 0)
	if err != nil {
		t.Fatal(err)
	}

	now := time.Now()
	w := &podScanner{client: client, continuous: true, now: func() time.Time { return now }}
	for run, want := range []int{0, 1, 1} {
		w.scanAll(t.Context(), &needs.Platform{}, nil)
		if pods := w.at(t.Context(), netip.MustParseAddr("192.0.2.1")); len(pods) != want {
			t.Errorf("run %d: got %d pods, want %d", run, len(pods), want)
		}
	}
	if got := lists.Load(); got != 2 {
		t.Errorf("got %d lists, want the one that failed and one more", got)
	}

	// Another pod may have the address by now.
	now = now.Add(lookupTTL)
	w.scanAll(t.Context(), &needs.Platform{}, nil)
	if pods := w.at(t.Context(), netip.MustParseAddr("192.0.2.1")); len(pods) != 1 || lists.Load() != 3 {
		t.Errorf("got %d pods from %d lists, want 1 from a third", len(pods), lists.Load())
	}
}
