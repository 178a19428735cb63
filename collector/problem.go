package collector

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/report"

func problem() Family {
	return Family{
		Name:   "kubeauth_problem",
		Help:   "1 for each warning, failing or unknown result that is not the consequence of another.",
		Labels: []string{"check", "component", "target", "reason", "status"},
		samples: func(r *report.Report, emit emitter) {
			for _, result := range r.Results {
				if result.IsRootProblem() {
					emit(1, result.Check, result.Component, result.Target, string(result.Reason), string(result.Status))
				}
			}
		},
	}
}

func problemLastSeen() Family {
	return Family{
		Name:   "kubeauth_problem_last_seen_timestamp_seconds",
		Help:   "When a result was last a warning or a failure. Kept for 24 hours, so a fault that healed between scrapes shows.",
		Labels: []string{"check", "component", "target"},
		samples: func(r *report.Report, emit emitter) {
			for _, trace := range r.Traces {
				emit.timestamp(trace.LastSeen, trace.Check, trace.Component, trace.Target)
			}
		},
	}
}

func problemEpisodes() Family {
	return Family{
		Name:   "kubeauth_problem_episodes",
		Help:   "How often a result has turned from healthy to a warning or a failure. Kept as long as its last-seen time.",
		Labels: []string{"check", "component", "target"},
		samples: func(r *report.Report, emit emitter) {
			for _, trace := range r.Traces {
				emit(float64(trace.Episodes), trace.Check, trace.Component, trace.Target)
			}
		},
	}
}
