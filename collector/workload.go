package collector

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/report"

func watchedWorkloads() Family {
	return Family{
		Name:   "kubeauth_watched_workloads",
		Help:   "How many workloads are watched, by depth: profile, history, bindings or account. A depth that none has is left out.",
		Labels: []string{"depth"},
		samples: func(r *report.Report, emit emitter) {
			for _, depth := range report.Depths() {
				if r.Coverage != nil && r.Coverage.Count(depth) > 0 {
					emit(float64(r.Coverage.Count(depth)), string(depth))
				}
			}
		},
	}
}
