package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestPagesAreFollowedUpToTheLimit(t *testing.T) {
	client := clientOf(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if query.Get("limit") != strconv.Itoa(pageSize) || query.Get("fieldSelector") != "a=b" {
			t.Errorf("got the query %v", query)
		}
		page := query.Get("continue")
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"metadata":{"resourceVersion":"1","continue":%q},"items":[{"metadata":{"name":"%[2]s1"}},{"metadata":{"name":"%[2]s2"}}]}`,
			map[string]string{"": "b", "b": "c"}[page], page)
	})))
	for limit, want := range map[int]string{0: "12b1b2c1c2", 6: "12b1b2c1c2", 3: "12b1"} {
		listing := Listing{Resource: corev1.SchemeGroupVersion.WithResource("pods"), FieldSelector: "a=b", Limit: limit}
		var typed, decoded string
		for _, err := range []error{
			Each(t.Context(), client, listing, &corev1.PodList{}, func(pod *corev1.Pod) { typed += pod.Name }),
			EachJSON(t.Context(), client, listing, func(pod corev1.Pod) { decoded += pod.Name }),
		} {
			if isCut := limit == 3; (err != nil) != isCut || (isCut && ReasonFor(err) != report.ReasonTooLarge) {
				t.Errorf("limit %d: got %v", limit, err)
			}
		}
		if typed != want || decoded != want {
			t.Errorf("limit %d: got %q and %q, want %q", limit, typed, decoded, want)
		}
	}
}
