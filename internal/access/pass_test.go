package access

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// reply answers the nth review, counted from 1.
type reply func(w http.ResponseWriter, r *http.Request, n int32)

func body(text string) reply {
	return func(w http.ResponseWriter, _ *http.Request, _ int32) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, text)
	}
}

func verdict(allowed bool) reply {
	return body(fmt.Sprintf(`{"spec":{"resourceAttributes":{}},"status":{"allowed":%t}}`, allowed))
}

func code(status int) reply {
	return func(w http.ResponseWriter, _ *http.Request, _ int32) {
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(status)
	}
}

func firstThen(first, then reply) reply {
	return func(w http.ResponseWriter, r *http.Request, n int32) {
		if n == 1 {
			first(w, r, n)
		} else {
			then(w, r, n)
		}
	}
}

// ask puts count questions to a faulty server, and counts the reviews that reach it.
func ask(ctx context.Context, t *testing.T, count, readyz int, answer reply) ([]Answer, int) {
	t.Helper()
	var reviews atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			http.Error(w, "[+]ping ok\n[-]informer-sync failed: reason withheld", readyz)
			return
		}
		answer(w, r, reviews.Add(1))
	}))
	defer server.Close()
	client, err := kube.New(&rest.Config{Host: server.URL}, 0)
	if err != nil {
		t.Fatal(err)
	}
	answers := NewPass(client).Ask(ctx, make([]Question, count))
	return answers, int(reviews.Load())
}

func TestRefusalNeedsConfirming(t *testing.T) {
	for name, tc := range map[string]struct {
		readyz  int
		reply   reply
		reviews int
		want    Answer
	}{
		"allowed":                   {500, verdict(true), 1, Answer{Allowed: true}},
		"refused twice":             {200, verdict(false), 2, Answer{}},
		"refused once":              {200, firstThen(verdict(false), verdict(true)), 2, Answer{Allowed: true}},
		"review refused once":       {200, firstThen(code(403), verdict(true)), 2, Answer{Allowed: true}},
		"not ready":                 {500, verdict(false), 1, Answer{Err: ErrNotReady}},
		"review refused, not ready": {500, code(403), 1, Answer{Err: ErrNotReady}},
		"readiness is hidden":       {403, verdict(false), 2, Answer{}},
	} {
		t.Run(name, func(t *testing.T) {
			answers, reviews := ask(t.Context(), t, 1, tc.readyz, tc.reply)
			got := answers[0]
			if got.Allowed != tc.want.Allowed || !errors.Is(got.Err, tc.want.Err) || reviews != tc.reviews {
				t.Errorf("got %+v after %d reviews, want %+v after %d", got, reviews, tc.want, tc.reviews)
			}
			if got.Err != nil && !strings.HasSuffix(got.Err.Error(), "(failing: informer-sync)") {
				t.Errorf("%q does not name the failing check", got.Err)
			}
		})
	}
}

func TestAFailingServerGetsFewReviews(t *testing.T) {
	hang := func(_ http.ResponseWriter, r *http.Request, _ int32) {
		_, _ = io.Copy(io.Discard, r.Body) // Until then the server does not notice a hang-up.
		<-r.Context().Done()
	}
	reset := func(http.ResponseWriter, *http.Request, int32) { panic(http.ErrAbortHandler) }
	for name, tc := range map[string]struct {
		reply reply
		most  int
		want  report.Reason
	}{
		"throttles":       {code(429), 1, report.ReasonThrottled},
		"throttles later": {firstThen(verdict(true), code(429)), workers + maxFailures, report.ReasonThrottled},
		"fails":           {code(503), 1, report.ReasonServerError},
		"hangs":           {hang, 1, report.ReasonTimeout},
		"resets":          {reset, 1, report.ReasonUnreachable},
		"garbage":         {body("<html>"), 1, report.ReasonServerError},
		"not a review":    {body("{}"), 1, report.ReasonServerError},
		"rejects us":      {code(401), 1, report.ReasonUnauthenticated},
		"refuses reviews": {code(403), 2, report.ReasonDenied},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			answers, reviews := ask(ctx, t, 300, http.StatusOK, tc.reply)
			if reviews > tc.most {
				t.Errorf("sent %d reviews, want %d at most", reviews, tc.most)
			}
			for _, answer := range answers[1:] {
				if answer.Err == nil || kube.ReasonFor(answer.Err) != tc.want {
					t.Fatalf("got %+v, want %s", answer, tc.want)
				}
			}
		})
	}
}

func TestOneFailureCostsOneAnswer(t *testing.T) {
	answers, _ := ask(t.Context(), t, 50, http.StatusOK, func(w http.ResponseWriter, r *http.Request, n int32) {
		if n == 2 {
			code(500)(w, r, n)
		} else {
			verdict(true)(w, r, n)
		}
	})
	allowed := 0
	for _, answer := range answers {
		if answer.Allowed {
			allowed++
		}
	}
	if allowed != 49 {
		t.Errorf("got %d answers of 50, want 49", allowed)
	}
}
