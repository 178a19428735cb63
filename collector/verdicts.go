package collector

import (
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// verdicts returns the metrics that alerts are built on.
func verdicts() []Family {
	return []Family{
		{
			Name: "kubeauth_problem",
			Help: "1 for each warning, failing or unknown result that is not a consequence of another, " +
				"and for each further component that it affects.",
			Labels: []string{"check", "component", "target", "reason", "status"},
			samples: func(r *report.Report, emit emitter) {
				for _, p := range r.Problems {
					emit(1, p.Check, p.Component, p.Target, string(p.Reason), string(p.Status))
				}
			},
		},
		problemInfo(),
		problemStart(),
		{
			Name: "kubeauth_problem_unseen",
			Help: "1 for each warning or failure that has not been seen to end, and cannot be checked right now. " +
				"It keeps that problem's alert firing.",
			Labels: []string{"check", "component", "target"},
			samples: func(r *report.Report, emit emitter) {
				for _, key := range r.Unconfirmed {
					emit(1, key.Check, key.Component, key.Target)
				}
			},
		},
		{
			Name: "kubeauth_problem_last_seen_timestamp_seconds",
			Help: "When a result was last a warning or a failure. " +
				"Kept for 24 hours, so that a fault that began and ended between scrapes is visible.",
			Labels: []string{"check", "component", "target"},
			samples: func(r *report.Report, emit emitter) {
				for _, fault := range r.RecentFaults {
					emit.timestamp(fault.LastSeen, fault.Check, fault.Component, fault.Target)
				}
			},
		},
		{
			Name: "kubeauth_problem_episodes",
			Help: "How often a result has turned from healthy to a warning or a failure. " +
				"Kept as long as its last-seen time.",
			Labels: []string{"check", "component", "target"},
			samples: func(r *report.Report, emit emitter) {
				for _, fault := range r.RecentFaults {
					emit(float64(fault.Episodes), fault.Check, fault.Component, fault.Target)
				}
			},
		},
		{
			Name:   "kubeauth_component_info",
			Help:   "The owner that the configuration gives a component, which its alerts carry. Always 1.",
			Labels: []string{"component", "owner"},
			samples: func(r *report.Report, emit emitter) {
				for component, owner := range r.Owners {
					emit(1, component, owner)
				}
			},
		},
		{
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
		},
	}
}

// runs returns the metrics about the exporter's scope, and about when its checks ran.
func runs() []Family {
	return []Family{
		{
			Name: "kubeauth_cluster_scope",
			Help: "1 from a process in the cluster scope, whatever labels its target has. Agents leave it out.",
			samples: func(r *report.Report, emit emitter) {
				if strings.HasPrefix(r.Scope, "cluster") {
					emit(1)
				}
			},
		},
		{
			Name:   "kubeauth_check_last_run_timestamp_seconds",
			Help:   "When the check last finished a full run. Checks run on their own schedule, never for a scrape.",
			Labels: []string{"check"},
			samples: func(r *report.Report, emit emitter) {
				for _, run := range r.Runs {
					emit.timestamp(run.Finished, run.Check)
				}
			},
		},
		{
			Name:   "kubeauth_check_duration_seconds",
			Help:   "How long the check's last full run took.",
			Labels: []string{"check"},
			samples: func(r *report.Report, emit emitter) {
				for _, run := range r.Runs {
					emit(run.Duration.Seconds(), run.Check)
				}
			},
		},
	}
}
