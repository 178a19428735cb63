package agents

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// onNode is a result about one node.
type onNode struct {
	report.Result
	node string
}

// judge returns the agents' own problems, and adds whatever expires within policy.ValidFor.
func judge(agents []*agent, policy pki.Policy) (findings report.Findings) {
	var all []onNode
	for _, a := range agents {
		for _, p := range a.problems {
			page := fmt.Sprintf("/api/v1/namespaces/%s/pods/%s/proxy/status.txt?id=%s",
				a.namespace, a.target, url.QueryEscape(p.id))
			p.Fix = report.Advise("The agent on "+a.node+" prints the fix:", report.NewCommand("kubectl", "get", "--raw", page))
			all = append(all, onNode{p.Result, a.node})
		}
		for _, e := range a.expiries {
			isValid := e.Status == report.OK || e.Status == report.Warning
			isTooShort := !e.NotAfter.IsZero() && policy.ValidFor > 0 && e.NotAfter.Sub(policy.Now) < policy.ValidFor
			// An agent describes only its worst problems, so a failing certificate may be missing from them.
			mayBeOmitted := e.Status == report.Failing && a.hasMore
			if mayBeOmitted || (isValid && isTooShort && !e.Automatic) {
				e.Status = report.Failing
				all = append(all, onNode{expiryResult(e, policy.Now), a.node})
			}
			findings.OnNodes = append(findings.OnNodes, e)
		}
	}
	slices.SortStableFunc(all, func(a, b onNode) int {
		return slices.Index(report.Statuses(), a.Status) - slices.Index(report.Statuses(), b.Status)
	})
	for _, same := range report.GroupBy(all, func(r onNode) report.Key { return r.Key }) {
		same = report.Distinct(same, func(r onNode) string { return r.node }, nil)
		result := same[0].Result
		result.Check, result.Target = report.CheckAgents, result.Check+" "+result.Target
		result.Message = fmt.Sprintf("On %s: %s", same[0].node, cmp.Or(result.Message, string(result.Reason)))
		if others := same[1:]; len(others) > 0 {
			result.Message += fmt.Sprintf("\nAlso on %s.", report.List(others, func(r onNode) string { return r.node }))
		}
		findings.Results = append(findings.Results, result)
	}
	return findings
}

func expiryResult(e report.Expiry, now time.Time) report.Result {
	advice := "Renew it. On the node, --scope=node with the same --valid-for prints how."
	if e.Name != "" {
		advice = "Renew it with " + e.Name + ". " +
			"On the node, --scope=node with the same --valid-for prints each step."
	}
	reason, verb := report.ReasonExpiring, "expires"
	if e.NotAfter.Before(now) {
		reason, verb = report.ReasonExpired, "expired"
	}
	return report.Result{
		Key:    report.Key{Check: report.CheckCertificate, Component: e.Component, Target: e.Source},
		Status: report.Failing, Reason: reason, Fix: report.Advise(advice),
		Message: fmt.Sprintf("The %s in %s %s at %s.", e.Kind, e.Source, verb, report.Minute(e.NotAfter)),
	}
}
