package collector

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/report"

func checkLastRun() Family {
	return Family{
		Name:   "kubeauth_check_last_run_timestamp_seconds",
		Help:   "When the check last finished a full run. Checks run on their own schedule, never for a scrape.",
		Labels: []string{"check"},
		samples: func(r *report.Report, emit emitter) {
			for _, run := range r.Runs {
				emit.timestamp(run.Finished, run.Check)
			}
		},
	}
}

func checkDuration() Family {
	return Family{
		Name:   "kubeauth_check_duration_seconds",
		Help:   "How long the check's last full run took.",
		Labels: []string{"check"},
		samples: func(r *report.Report, emit emitter) {
			for _, run := range r.Runs {
				emit(run.Duration.Seconds(), run.Check)
			}
		},
	}
}
