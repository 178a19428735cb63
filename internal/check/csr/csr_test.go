package csr

import (
	"crypto/x509/pkix"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// A real API server sets creation times itself, so ages are tested here.
func aged(t *testing.T, signer, node string, age time.Duration, condition certificatesv1.RequestConditionType, ca *pkitest.Cert) certificatesv1.CertificateSigningRequest {
	t.Helper()
	var csr certificatesv1.CertificateSigningRequest
	var err error
	csr.Name, csr.CreationTimestamp, csr.Spec.SignerName = "csr-"+node, metav1.NewTime(time.Now().Add(-age)), signer
	if csr.Spec.Request, err = certutil.MakeCSR(pkitest.NewCA(t, "key").Key, &pkix.Name{CommonName: "system:node:" + node}, nil, nil); err != nil {
		t.Fatal(err)
	}
	if condition != "" {
		csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: condition, Status: "True"}}
	}
	if ca != nil {
		csr.Status.Certificate = ca.Issue(t, "system:node:"+node).PEM()
	}
	return csr
}

func TestVerdicts(t *testing.T) {
	const m = time.Minute
	type requests = []certificatesv1.CertificateSigningRequest
	ca, foreign := pkitest.NewCA(t, "ca"), pkitest.NewCA(t, "ca")
	waits := func(node string, age time.Duration) certificatesv1.CertificateSigningRequest {
		return aged(t, kubeletClient, node, age, "", nil)
	}
	got := func(node string, age time.Duration, from *pkitest.Cert) certificatesv1.CertificateSigningRequest {
		return aged(t, kubeletClient, node, age, "Approved", from)
	}
	approvedLate := func(ago time.Duration) requests {
		csr := got("a", 300*m, nil)
		csr.Status.Conditions[0].LastUpdateTime = metav1.NewTime(time.Now().Add(-ago))
		return requests{csr}
	}
	for name, test := range map[string]struct {
		requests requests
		want     string
	}{
		"within the grace period":       {requests{waits("a", 14*m)}, ""},
		"past it":                       {requests{waits("a", 16*m)}, "failing pending"},
		"still asking after hours":      {requests{waits("a", 300*m), waits("a", m)}, "failing pending"},
		"stopped asking":                {requests{waits("a", 61*m)}, "skipped not_visible"},
		"superseded":                    {requests{waits("a", 30*m), got("a", 20*m, ca)}, ""},
		"another node was served":       {requests{waits("a", 30*m), got("b", 20*m, ca)}, "failing pending"},
		"served only earlier":           {requests{waits("a", 30*m), got("a", 40*m, ca)}, "failing pending"},
		"serving":                       {requests{aged(t, kubeletServing, "a", 30*m, "", nil), got("a", 20*m, ca)}, "warning pending"},
		"another signer":                {requests{aged(t, "example.com/x", "a", 30*m, "", nil)}, ""},
		"the signer refused":            {requests{aged(t, kubeletClient, "a", 30*m, "Failed", nil)}, "failing not_issued"},
		"approved a moment ago":         {approvedLate(m), ""},
		"approved late, and not issued": {approvedLate(20 * m), "failing not_issued"},
		"a CA of the same name":         {requests{got("a", m, foreign), got("b", 0, ca)}, "failing unknown_authority"},
		"issued again":                  {requests{got("a", 2*m, foreign), got("a", m, ca)}, ""},
	} {
		for range 2 {
			slices.Reverse(test.requests)
			seen := newTally(time.Now(), func() clientCAs {
				bundle, _ := pki.Parse(ca.PEM())
				return clientCAs{pool: pki.NewPool(bundle.Certificates)}
			})
			for i := range test.requests {
				seen.add(&test.requests[i])
			}
			var verdicts []string
			for _, result := range seen.findings(&plan.Plan{CSRGracePeriod: 15 * m}).Results {
				if result.Status != report.OK {
					verdicts = append(verdicts, fmt.Sprint(result.Status, " ", result.Reason))
				}
			}
			if got := strings.Join(verdicts, ", "); got != test.want {
				t.Errorf("%s: got %q, want %q", name, got, test.want)
			}
		}
	}
}

func TestAPileOfRequestsIsReadInPages(t *testing.T) {
	const total = 20_000
	csr := aged(t, kubeletClient, "a", 30*time.Minute, "", nil)
	var peak uint64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		peak = max(peak, memory.HeapAlloc)

		sent, _ := strconv.Atoi(r.FormValue("continue"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		page := certificatesv1.CertificateSigningRequestList{Items: slices.Repeat([]certificatesv1.CertificateSigningRequest{csr}, limit)}
		page.ResourceVersion = "1"
		if sent+limit < total {
			page.Continue = strconv.Itoa(sent + limit)
		}
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(page); err != nil {
			t.Error(err)
		}
	}))
	client, err := kube.New(&rest.Config{Host: server.URL}, 0)
	if err != nil {
		t.Fatal(err)
	}
	findings := New(client, time.Now).Run(t.Context(), &plan.Plan{})
	server.Close()

	if len(findings.Results) != 4 || findings.RequestCounts[0].Count != total {
		t.Errorf("got %d results, and counts %v", len(findings.Results), findings.RequestCounts)
	}
	t.Logf("live heap between pages: %d KiB", peak>>10)
	if peak > 14<<20 {
		t.Errorf("the live heap reached %d MiB", peak>>20)
	}
}
