package server

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Reloader runs config reloads one at a time, and exports their outcome as metrics.
type Reloader struct {
	load   func() error
	now    func() time.Time
	logger *slog.Logger

	// reloading is never taken by a scrape, so a slow reload cannot block one.
	reloading   sync.Mutex
	failure     atomic.Pointer[error]
	successful  prometheus.Gauge
	lastSuccess prometheus.Gauge
}

// NewReloader returns a Reloader that counts the load at start-up as a success.
// When load fails, it must leave the old config in use.
func NewReloader(load func() error, now func() time.Time, logger *slog.Logger) *Reloader {
	r := &Reloader{
		load:   load,
		now:    now,
		logger: logger,
		successful: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "kubeauth_config_last_reload_successful",
			Help: "Whether the last attempt to load the config worked. At 0, the config before it is still in use.",
		}),
		lastSuccess: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "kubeauth_config_last_reload_success_timestamp_seconds",
			Help: "When the config in use was loaded.",
		}),
	}
	r.recordSuccess()
	return r
}

// Reload loads the config again, and logs and records the outcome.
func (r *Reloader) Reload() error {
	r.reloading.Lock()
	defer r.reloading.Unlock()
	if err := r.load(); err != nil {
		r.failure.Store(&err)
		r.successful.Set(0)
		r.logger.Error("Reload failed, so the old config stays in use", "err", err)
		return err
	}
	r.recordSuccess()
	r.logger.Info("Reloaded the config")
	return nil
}

// Err returns why the last reload failed, or nil if it worked.
func (r *Reloader) Err() error {
	if err := r.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (r *Reloader) recordSuccess() {
	r.failure.Store(nil)
	r.lastSuccess.Set(float64(r.now().UnixMilli()) / 1e3)
	r.successful.Set(1)
}

// Describe implements prometheus.Collector.
func (r *Reloader) Describe(descs chan<- *prometheus.Desc) {
	r.successful.Describe(descs)
	r.lastSuccess.Describe(descs)
}

// Collect implements prometheus.Collector.
func (r *Reloader) Collect(metrics chan<- prometheus.Metric) {
	r.successful.Collect(metrics)
	r.lastSuccess.Collect(metrics)
}
