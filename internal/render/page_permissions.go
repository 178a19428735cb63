package render

import (
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// review is a result of the permission check.
type review struct {
	report.Result
	// Forbidden is set when the healthy answer is a refusal.
	Forbidden bool
	// Answer is "allowed" or "refused", because the status "ok" could be misread as "allowed". If the API
	// server gave no answer, it is the status.
	Answer string
}

// reviews are the reviews of one component, the worst first.
type reviews []review

// AllRefused reports whether every request must be refused, and is.
func (all reviews) AllRefused() bool {
	return !slices.ContainsFunc(all, func(r review) bool { return !r.Forbidden || r.Status != report.OK })
}

// shownReviews keeps All for the heading, so that a filter cannot make a component look healthy.
type shownReviews struct {
	All, Shown reviews
}

func shownReviewsOf(r *report.Report, filter Filter) []shownReviews {
	answers := map[report.Key]report.Permission{}
	for _, p := range r.Permissions {
		answers[report.Key{Check: report.CheckPermission, Component: p.Component, Target: p.Request.String()}] = p
	}
	var components []shownReviews
	for _, group := range byComponent(matching(r.Results, isPermission)) {
		var all reviews
		for _, result := range group {
			answer, answered := answers[result.Key]
			row := review{Result: result, Forbidden: answer.Forbidden, Answer: "refused"}
			if !answered {
				row.Answer = string(result.Status)
			} else if answer.Allowed {
				row.Answer = "allowed"
			}
			all = append(all, row)
		}
		if shown := matching(all, filter.review); len(shown) > 0 {
			components = append(components, shownReviews{all, shown})
		}
	}
	return components
}

func isPermission(r report.Result) bool { return r.Check == report.CheckPermission }
