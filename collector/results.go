package collector

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/report"

func results() Family {
	return Family{
		Name:   "kubeauth_results",
		Help:   "Number of results, consequences included. A check that has any result has a series for every status.",
		Labels: []string{"check", "status"},
		samples: func(r *report.Report, emit emitter) {
			counts := map[string]map[report.Status]int{}
			for _, result := range r.Results {
				if counts[result.Check] == nil {
					counts[result.Check] = map[report.Status]int{}
				}
				counts[result.Check][result.Status]++
			}
			for check, count := range counts {
				for _, status := range report.Statuses() {
					emit(float64(count[status]), check, string(status))
				}
			}
		},
	}
}
