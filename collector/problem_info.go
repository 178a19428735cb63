package collector

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	maxTextLength = 400
	// causeHead is how many characters a long cause keeps of its start. The rest are taken from its end.
	causeHead = 80
)

// problemInfo carries the text of alerts. A result's message is left out, because it may quote an error or
// change with each run.
func problemInfo() Family {
	return Family{
		Name: "kubeauth_problem_info",
		Help: "The cause and impact of the 50 worst problems in kubeauth_problem, " +
			"and the id of each on the status page. Always 1.",
		Labels: []string{"check", "component", "target", "reason", "status", "id", "cause", "impact"},
		samples: func(r *report.Report, emit emitter) {
			for _, p := range describedProblems(r) {
				emit(1, p.Check, p.Component, p.Target, string(p.Reason), string(p.Status),
					p.Root.ID(), truncateMiddle(causeOf(p.Result)), truncate(p.Impact))
			}
		},
	}
}

// problemStart is a separate metric, because a new label on problemInfo would break the joins in released rules.
func problemStart() Family {
	return Family{
		Name:   "kubeauth_problem_start_timestamp_seconds",
		Help:   "When each problem of kubeauth_problem_info was first seen.",
		Labels: []string{"check", "component", "target"},
		samples: func(r *report.Report, emit emitter) {
			for _, p := range describedProblems(r) {
				emit.timestamp(startOf(p, r.Episodes), p.Check, p.Component, p.Target)
			}
		},
	}
}

func describedProblems(r *report.Report) []report.Problem {
	return r.Problems[:min(len(r.Problems), report.DescribedProblems)]
}

// startOf returns when p began, or zero if that is not known. A component that is only affected by
// another's problem has no episode of its own. It gets the start of the root, whose episode may still have
// the key that it began with.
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

// truncateMiddle keeps the end of a long cause, which says when the change was made and by which tool.
func truncateMiddle(text string) string {
	const gap = "..."
	all := []rune(strings.Join(strings.Fields(text), " "))
	if len(all) <= maxTextLength {
		return string(all)
	}
	return string(all[:causeHead]) + gap + string(all[len(all)-(maxTextLength-causeHead-len(gap)):])
}

func truncate(text string) string {
	return fmt.Sprintf("%.*s", maxTextLength, strings.Join(strings.Fields(text), " "))
}

// causeOf names the role, binding, file or CA at fault. It is empty if the target and the reason say enough.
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
				return fmt.Sprintf("The API server refuses the identity in %s. "+
					"The exporter in the cluster scope reports the cause.", f.Holder.Source)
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
