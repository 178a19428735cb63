package collector

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	sentenceLength = 400
	// causeHead is how much of its start a long cause keeps. The rest goes to its end.
	causeHead = 80
)

// problemInfo is the text of alerts. A result's message is left out, since it
// may quote an error, or change with each run.
func problemInfo() Family {
	return Family{
		Name:   "kubeauth_problem_info",
		Help:   "The cause and impact of the 50 worst of kubeauth_problem, and the id of each on the status page. Always 1.",
		Labels: []string{"check", "component", "target", "reason", "status", "id", "cause", "impact"},
		samples: func(r *report.Report, emit emitter) {
			for _, p := range described(r) {
				emit(1, p.Check, p.Component, p.Target, string(p.Reason), string(p.Status),
					p.Root.ID(), shortenedCause(causeOf(p.Result)), shortened(p.Impact))
			}
		},
	}
}

// problemStart is a metric of its own, since a new label on problemInfo would break the joins in released rules.
func problemStart() Family {
	return Family{
		Name:   "kubeauth_problem_start_timestamp_seconds",
		Help:   "When each problem of kubeauth_problem_info was first seen.",
		Labels: []string{"check", "component", "target"},
		samples: func(r *report.Report, emit emitter) {
			for _, p := range described(r) {
				emit.timestamp(startOf(p, r.Episodes), p.Check, p.Component, p.Target)
			}
		},
	}
}

func described(r *report.Report) []report.Problem {
	return r.Problems[:min(len(r.Problems), report.DescribedProblems)]
}

// startOf is zero if no episode tells. A share of a wider cause has no episode, and takes
// that of the cause, which may go on under the key that it began with.
func startOf(p report.Problem, episodes []report.Episode) time.Time {
	var ofRoot, underRoot time.Time
	for _, e := range episodes {
		switch {
		case !e.End.IsZero():
		case e.Key == p.Key:
			return e.Start
		case e.Key == p.Root:
			ofRoot = e.Start
		case e.CausedBy == p.Root && (underRoot.IsZero() || e.Start.Before(underRoot)):
			underRoot = e.Start
		}
	}
	return cmp.Or(ofRoot, underRoot)
}

// shortenedCause cuts the middle, since a cause ends with its time and its tool.
func shortenedCause(text string) string {
	const gap = "..."
	all := []rune(strings.Join(strings.Fields(text), " "))
	if len(all) <= sentenceLength {
		return string(all)
	}
	return string(all[:causeHead]) + gap + string(all[len(all)-(sentenceLength-causeHead-len(gap)):])
}

func shortened(text string) string {
	return fmt.Sprintf("%.*s", sentenceLength, strings.Join(strings.Fields(text), " "))
}

// causeOf names the role, binding, file or CA at fault. It is empty where target and reason say all.
func causeOf(r report.Result) string {
	if r.FaultyObject != "" {
		return r.FaultyObject
	}
	for _, fault := range r.Faults {
		switch f := fault.(type) {
		case report.OutOfDate:
			return validityOf(cmp.Or(r.Source, r.Target), r.Reason, f.Validity)
		case report.Untrusted:
			return fmt.Sprintf("The CA %s is not in %s.", f.Issuer, f.Trust)
		case report.Rejected:
			source := cmp.Or(r.Source, r.Target)
			if r.Reason == report.ReasonExpired {
				return validityOf(source, r.Reason, f.Validity)
			} else if f.Issuer != "" {
				return fmt.Sprintf("The API server does not trust %s, which signed %s.", f.Issuer, source)
			}
			return fmt.Sprintf("The API server does not accept the credential in %s.", source)
		case report.Unusable:
			return fmt.Sprintf("%s cannot be used.", f.Source)
		case report.Uncallable:
			return fmt.Sprintf("The API server cannot verify %s.", f.Server)
		case report.Denied:
			if f.Holder != nil {
				return fmt.Sprintf("The API server refuses the identity in %s. The cluster scope says why.", f.Holder.Source)
			}
		}
	}
	return ""
}

func validityOf(source string, reason report.Reason, v report.Validity) string {
	switch reason {
	case report.ReasonNotYetValid:
		return fmt.Sprintf("%s is not valid before %s.", source, report.Minute(v.NotBefore))
	case report.ReasonExpired:
		return fmt.Sprintf("%s expired at %s.", source, report.Minute(v.NotAfter))
	default:
		return fmt.Sprintf("%s expires at %s.", source, report.Minute(v.NotAfter))
	}
}
