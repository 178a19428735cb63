package collector

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// describedProblems bounds the series that hold sentences. Results come worst first.
	describedProblems = 50
	sentenceLength    = 400
)

// problemInfo is the text of alerts. A result's message is left out, since it
// may quote an error, or change with each run.
func problemInfo() Family {
	return Family{
		Name:   "kubeauth_problem_info",
		Help:   "The cause and impact of the 50 worst of kubeauth_problem, and the id of each on the status page. Always 1.",
		Labels: []string{"check", "component", "target", "reason", "status", "id", "cause", "impact"},
		samples: func(r *report.Report, emit emitter) {
			for _, p := range r.Problems[:min(len(r.Problems), describedProblems)] {
				emit(1, p.Check, p.Component, p.Target, string(p.Reason), string(p.Status),
					p.Root.ID(), shortened(causeOf(p.Result)), shortened(p.Impact))
			}
		},
	}
}

func shortened(text string) string {
	return fmt.Sprintf("%.*s", sentenceLength, strings.Join(strings.Fields(text), " "))
}

// causeOf names the role, binding, file or CA at fault. It is empty where target and reason say all.
func causeOf(r report.Result) string {
	if r.Culprit != "" {
		return r.Culprit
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
