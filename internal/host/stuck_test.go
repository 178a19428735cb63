package host

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestACallThatHangsIsGivenUp(t *testing.T) {
	root := tree(t, map[string]string{"mount/file": "a", "other": "b"})
	synctest.Test(t, func(t *testing.T) {
		host, recovered, began := New(root), make(chan struct{}), time.Now()
		_, err := withTimeout(host, "read", "/mount", func() (int, error) { <-recovered; return 0, nil })
		if ReasonFor(err) != report.ReasonTimeout || IsUnusable(err) {
			t.Errorf("got %v", err)
		}
		_, readErr := host.ReadFile("/mount/file")
		_, statErr := host.Stat("/mount/file")
		_, globErr := host.WaitingForWrites().Glob("/mount/*")
		for _, err := range []error{readErr, statErr, globErr} {
			if !errors.Is(err, ErrStuck) {
				t.Errorf("below it, got %v", err)
			}
		}
		if _, err := host.ReadFile("/other"); err != nil || time.Since(began) != callTimeout {
			t.Errorf("beside it, got %v after %s", err, time.Since(began))
		}
		close(recovered)
		synctest.Wait()
		if _, err := host.ReadFile("/mount/file"); err != nil {
			t.Errorf("once the call has returned, got %v", err)
		}
	})
}
