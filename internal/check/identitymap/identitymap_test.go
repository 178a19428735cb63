package identitymap

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const clusterSize = 600

// startCluster serves aws-auth, and Nodes of which the first few are silent. It counts the Nodes that it sends.
func startCluster(t *testing.T, mapRoles string, silent int) (*kube.Client, *atomic.Int64) {
	t.Helper()
	var sent atomic.Int64
	mux := http.NewServeMux()
	mux.HandleFunc("/api/v1/namespaces/kube-system/configmaps/aws-auth", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"metadata": {"name": "aws-auth"}, "data": {"mapRoles": %q}}`, mapRoles)
	})
	mux.HandleFunc("/api/v1/nodes", func(w http.ResponseWriter, r *http.Request) {
		start, _ := strconv.Atoi(r.FormValue("continue"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		page, end := corev1.NodeList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}, clusterSize
		if limit > 0 && start+limit < end {
			end = start + limit
			page.Continue = strconv.Itoa(end)
		}
		for i := start; i < end; i++ {
			ready := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}
			if i < silent {
				ready.Status = corev1.ConditionUnknown
			}
			page.Items = append(page.Items, corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{ready}}})
		}
		sent.Add(int64(len(page.Items)))
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(page)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL}, 0)
	if err != nil {
		t.Fatal(err)
	}
	return client, &sent
}

func TestAllNodesAreListedOnlyOnSuspicion(t *testing.T) {
	const (
		admins = "- {rolearn: admins, username: admin, groups: [admins]}"
		nodes  = "- {rolearn: workers, username: 'system:node:{{EC2PrivateDNSName}}', groups: ['system:nodes']}"
	)
	for name, test := range map[string]struct {
		mapRoles string
		silent   int
		status   report.Status
		listsAll bool
	}{
		"nodes are mapped":              {nodes, 0, report.OK, false},
		"nodes have access entries":     {admins, 0, report.OK, false},
		"mapRoles is empty":             {"", 0, report.OK, false},
		"a few nodes are down":          {admins, 3, report.OK, false},
		"only the last node reports":    {admins, clusterSize - 1, report.OK, true},
		"no node is mapped, or reports": {admins, clusterSize, report.Failing, true},
	} {
		t.Run(name, func(t *testing.T) {
			client, sent := startCluster(t, test.mapRoles, test.silent)
			got := New(client, false, time.Now).Run(t.Context(), &plan.Plan{Provider: "EKS"}).Results[0]
			if got.Status != test.status {
				t.Errorf("want %s, got %+v", test.status, got)
			}
			if listedAll := sent.Load() >= clusterSize; listedAll != test.listsAll {
				t.Errorf("%d Nodes were read, of %d", sent.Load(), clusterSize)
			}
		})
	}
}

func TestAGroupThatWasSilentFromTheStartIsNotHealthy(t *testing.T) {
	const other = "- {rolearn: others, username: 'system:node:{{EC2PrivateDNSName}}', groups: ['system:nodes']}"
	for silent, want := range map[int]report.Status{0: report.OK, clusterSize: report.Skipped} {
		client, _ := startCluster(t, other, silent)
		later := func() time.Time { return time.Now().Add(time.Minute) }
		if got := New(client, true, later).Run(t.Context(), &plan.Plan{Provider: "EKS"}).Results[0]; got.Status != want {
			t.Errorf("want %s, got %+v", want, got)
		}
	}
}
