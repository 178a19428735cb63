package extension

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestManyUnreachableWebhooksAreOneResult(t *testing.T) {
	hangsUp := httptest.NewServer(nil) // It does not serve TLS.
	defer hangsUp.Close()
	configuration := func(name string, bundle []byte) string {
		return fmt.Sprintf(`{"metadata": {"name": %q}, "webhooks": [{"name": "a", "rules": [{}], "clientConfig": {"url": "https://%s", "caBundle": %q}}]}`,
			name, hangsUp.Listener.Addr(), base64.StdEncoding.EncodeToString(bundle))
	}
	bundle := pkitest.NewCA(t, "ca").PEM()

	for unreachable, want := range map[int]int{maxUnreachable: maxUnreachable, maxUnreachable + 1: 1} {
		items := []string{configuration("damaged", []byte("not PEM"))}
		for i := range unreachable {
			items = append(items, configuration(fmt.Sprint("w", i), bundle))
		}
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			listed := ""
			if strings.Contains(r.URL.Path, "validating") {
				listed = strings.Join(items, ",")
			}
			fmt.Fprintf(w, `{"metadata": {"resourceVersion": "1"}, "items": [%s]}`, listed)
		}))
		t.Cleanup(api.Close)
		client, err := kube.New(&rest.Config{Host: api.URL}, 0)
		if err != nil {
			t.Fatal(err)
		}
		findings := NewWebhooks(client, false, time.Now).Run(t.Context(), &plan.Plan{Expiry: config.Default().Expiry})
		count := map[report.Status]int{}
		for _, result := range findings.Results {
			count[result.Status]++
		}
		if count[report.Skipped] != want || count[report.Failing] != 1 || len(findings.Certificates) != unreachable {
			t.Errorf("of %d: got %v and %d certificates, want %d skipped and 1 failing", unreachable, count, len(findings.Certificates), want)
		}
	}
}
