package binding

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
)

func TestFurtherBindingsAreCounted(t *testing.T) {
	for broken, last := range map[int]string{maxWarnings: "ClusterRoleBinding b49 names", maxWarnings + 7: "7 more bindings"} {
		// A tenant's broken binding is counted in the gauge alone.
		items := `{"metadata":{"name":"tenant"},"roleRef":{"name":"gone"},"subjects":[{"kind":"User","name":"jane"}]}`
		for i := range broken {
			items += fmt.Sprintf(`,{"metadata":{"name":"b%02d"},"roleRef":{"name":"gone"},"subjects":[{"kind":"Group","name":"system:nodes"}]}`, i)
		}
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"metadata":{"resourceVersion":"1"},"items":[%s]}`, map[string]string{"clusterrolebindings": items}[path.Base(r.URL.Path)])
		}))
		t.Cleanup(server.Close)
		client, err := kube.New(&rest.Config{Host: server.URL}, 0)
		if err != nil {
			t.Fatal(err)
		}
		watcher := watch.New(client, nil, slog.New(slog.DiscardHandler))
		if err := watcher.Load(t.Context()); err != nil {
			t.Fatal(err)
		}
		found := New(host.New(t.TempDir()), watcher, &discover.Roster{}).Run(t.Context(), &plan.Plan{})
		results := found.Results
		if got := results[len(results)-1].Message; len(results) != min(broken, maxWarnings+1) || !strings.HasPrefix(got, last) || found.Bindings[0].Broken != broken+1 {
			t.Errorf("of %d: %d results, ending in %q, and the count %v", broken, len(results), got, found.Bindings)
		}
	}
}
