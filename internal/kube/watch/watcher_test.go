package watch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func newWatcher(t *testing.T, handler http.HandlerFunc) *Watcher {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL}, 0)
	if err != nil {
		t.Fatal(err)
	}
	return New(client, nil, slog.New(slog.DiscardHandler))
}

// twoPages lists a ClusterRoleBinding on each of two pages, and forbids watching.
func twoPages(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	const page = `{"metadata":{"resourceVersion":"1","continue":%q},"items":[{"metadata":{"name":%q},"roleRef":{"kind":"ClusterRole","name":%[2]q}}]}`
	switch {
	case r.FormValue("watch") != "":
		w.WriteHeader(http.StatusForbidden)
	case path.Base(r.URL.Path) != "clusterrolebindings":
		fmt.Fprint(w, `{"metadata":{"resourceVersion":"1"}}`)
	case r.FormValue("continue") == "":
		fmt.Fprintf(w, page, "more", "first")
	default:
		fmt.Fprintf(w, page, "", "second")
	}
}

func TestLoadReadsEveryPage(t *testing.T) {
	w := newWatcher(t, twoPages)
	if err := w.Load(t.Context()); err != nil {
		t.Fatal(err)
	}
	if policy, err := w.Policy(t.Context()); err != nil || !policy.HasBindingTo("first") || !policy.HasBindingTo("second") {
		t.Errorf("got %+v, %v", policy, err)
	}
}

func TestOnlyTheAPIServerCanSayThatAKindIsNotServed(t *testing.T) {
	for body, isBelieved := range map[string]bool{
		`{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"NotFound","code":404}`: true,
		`<html>Not found</html>`: false,
	} {
		w := newWatcher(t, func(w http.ResponseWriter, r *http.Request) {
			if path.Base(r.URL.Path) != "cronjobs" {
				twoPages(w, r)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusNotFound)
			fmt.Fprint(w, body)
		})
		if err := w.Load(t.Context()); (err == nil) != isBelieved {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func TestNamespacesAndWorkloadsFailApart(t *testing.T) {
	for _, failing := range []string{"namespaces", "daemonsets"} {
		w := newWatcher(t, func(w http.ResponseWriter, r *http.Request) {
			if path.Base(r.URL.Path) == failing {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			twoPages(w, r)
		})
		_ = w.Load(t.Context())
		_, namespacesErr := w.Namespaces(t.Context())
		_, workloadsErr := w.Inventory(t.Context())
		if (namespacesErr != nil) != (failing == "namespaces") || (workloadsErr != nil) != (failing == "daemonsets") {
			t.Errorf("with %s failing, got %v and %v", failing, namespacesErr, workloadsErr)
		}
	}
}

func TestPolicyThatCannotBeWatchedIsNotOffered(t *testing.T) {
	var requests atomic.Int32
	w := newWatcher(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		twoPages(w, r)
	})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	w.Run(ctx, time.Minute)

	_, err := w.Policy(t.Context())
	if failed, ok := errors.AsType[*kube.RequestError](err); !ok || failed.Need.Verb != "watch" || kube.ReasonFor(err) != report.ReasonDenied {
		t.Errorf("want a refused watch, got %v", err)
	}
	// An attempt is eleven pages and ten watches.
	if got := requests.Load(); got > 3*21 {
		t.Errorf("want three attempts at most, got %d requests", got)
	}
}

func TestAListThatExpiresIsNotTakenInPart(t *testing.T) {
	var expired atomic.Bool
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	w := newWatcher(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.FormValue("watch") != "":
			if path.Base(r.URL.Path) == "clusterrolebindings" {
				cancel()
			}
			<-r.Context().Done()
		case r.FormValue("continue") != "" && !expired.Swap(true):
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusGone)
			fmt.Fprint(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}`)
		default:
			twoPages(w, r)
		}
	})
	w.Run(ctx, time.Minute)
	if got := len(w.rbac.stores[0].entries); got != 2 {
		t.Errorf("got %d of 2 bindings", got)
	}
}

func TestAThrottledWatchBacksOff(t *testing.T) {
	var attempts atomic.Int32
	w := newWatcher(t, func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("watch") == "" {
			twoPages(w, r)
			return
		}
		attempts.Add(1)
		w.Header().Set("Retry-After", "30")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	w.Run(ctx, time.Minute)
	if got := attempts.Load(); got > 10 {
		t.Errorf("want one attempt of each kind, got %d in all", got)
	}
}
