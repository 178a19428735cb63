package join

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// serveClusterInfo returns a check whose API server holds no object but
// cluster-info, with this data. If data is empty, it lacks that too.
func serveClusterInfo(t *testing.T, ca *pkitest.Cert, data string) *Check {
	t.Helper()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if path.Base(r.URL.Path) == "cluster-info" && data != "" {
			fmt.Fprintf(w, `{"metadata": {"name": "cluster-info"}, "data": %s}`, data)
			return
		}
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}`)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Issue(t, "kube-apiserver", pkitest.Names("127.0.0.1", certsource.ServiceName)).TLS()}}
	server.StartTLS()
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: ca.PEM()}}, 0)
	if err != nil {
		t.Fatal(err)
	}
	return &Check{client: client, now: time.Now}
}

func TestDamagedClusterInfo(t *testing.T) {
	ca := pkitest.NewCA(t, "kubernetes")
	withCA := func(pem []byte) string {
		return fmt.Sprintf(`{"kubeconfig": "clusters:\n- cluster: {certificate-authority-data: %s}"}`, base64.StdEncoding.EncodeToString(pem))
	}
	malformed := []string{"cluster CA: warning malformed"}
	for name, test := range map[string]struct {
		data string
		want []string
	}{
		"intact":               {withCA(ca.PEM()), nil},
		"deleted":              {"", []string{"discovery: warning missing"}},
		"no kubeconfig":        {`{}`, malformed},
		"not YAML":             {`{"kubeconfig": "clusters: ["}`, malformed},
		"no cluster":           {`{"kubeconfig": "clusters: []"}`, malformed},
		"no CA":                {`{"kubeconfig": "clusters:\n- cluster: {server: 'https://127.0.0.1'}"}`, malformed},
		"a CA that is cut off": {withCA(ca.PEM()[:200]), malformed},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, result := range serveClusterInfo(t, ca, test.data).discovery(t.Context(), &plan.Plan{}, &rbac.Policy{}) {
				if !result.Status.IsProblem() {
					continue
				}
				got = append(got, fmt.Sprintf("%s: %s %s", result.Target, result.Status, result.Reason))
				if !strings.Contains(fmt.Sprint(result.Fix.Advice), "kubeadm init phase bootstrap-token") {
					t.Errorf("the fix does not publish it again: %+v", result.Fix)
				}
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Errorf("problems (-want +got):\n%s", diff)
			}
		})
	}
}
