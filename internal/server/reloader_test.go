package server_test

import (
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/server"
)

func TestReloaderRecordsOutcomes(t *testing.T) {
	var (
		log     strings.Builder
		loadErr error
		now     = time.Unix(100, 0)
	)
	reloader := server.NewReloader(func() error { return loadErr }, func() time.Time { return now }, slog.New(slog.NewTextHandler(&log, nil)))
	o := options()
	o.Gatherer = server.NewRegistry(reloader)
	expectGauges := func(successful, timestamp string) {
		t.Helper()
		expect(t, o, "GET /metrics", 200, "\nkubeauth_config_last_reload_successful "+successful+"\n")
		expect(t, o, "GET /metrics", 200, "\nkubeauth_config_last_reload_success_timestamp_seconds "+timestamp+"\n")
	}
	expectGauges("1", "100")

	now, loadErr = time.Unix(200, 0), errors.New("bad line")
	if err := reloader.Reload(); !errors.Is(err, loadErr) || !strings.Contains(log.String(), "bad line") {
		t.Errorf("got %v and the log %q, want the load's error in both", err, log.String())
	}
	expectGauges("0", "100")

	now, loadErr = time.Unix(300, 0), nil
	if err := reloader.Reload(); err != nil {
		t.Fatal(err)
	}
	expectGauges("1", "300")
}

func TestReloadsTakeTurnsAndBlockNoScrape(t *testing.T) {
	var (
		reloader *server.Reloader
		running  atomic.Int32
	)
	reloader = server.NewReloader(func() error {
		defer running.Add(-1)
		if running.Add(1) > 1 {
			t.Error("two reloads ran at once")
		}
		if n := testutil.CollectAndCount(reloader); n != 2 {
			t.Errorf("got %d series during a reload, want 2", n)
		}
		time.Sleep(time.Millisecond)
		return nil
	}, time.Now, slog.New(slog.DiscardHandler))
	var reloads sync.WaitGroup
	for range 8 {
		reloads.Go(func() {
			if err := reloader.Reload(); err != nil {
				t.Error(err)
			}
		})
	}
	reloads.Wait()
}
