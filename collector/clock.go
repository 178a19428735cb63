package collector

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/report"

func clockSkew() Family {
	return Family{
		Name: "kubeauth_clock_skew_seconds",
		Help: "How far this host's clock is ahead of the API server's, to the nearest second; negative when behind. Absent when no component's credential got an answer.",
		samples: func(r *report.Report, emit emitter) {
			for _, clock := range r.Clocks {
				emit(clock.Skew.Seconds())
			}
		},
	}
}
