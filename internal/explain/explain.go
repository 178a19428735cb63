// Package explain turns a log's refusals into questions for the usual checks,
// and picks their answers out of the report. It is pure.
package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/logs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Inquiry is the explanation of one tally.
type Inquiry struct {
	tally    *logs.Tally
	requests []report.LogEntry
}

// New returns an inquiry that knows no component yet.
func New(tally *logs.Tally) *Inquiry {
	q := &Inquiry{tally: tally}
	q.Extend(&plan.Plan{})
	return q
}

// Extend returns p with what must be checked to explain the log.
func (q *Inquiry) Extend(p *plan.Plan) *plan.Plan {
	extended := *p
	var asked []plan.Component
	q.requests, asked = questions(q.tally.Refused, p)
	extended.Components = slices.Concat(withCredentialsListed(p.Components), asked)
	return &extended
}

// Answer returns the part of found that concerns the log.
func (q *Inquiry) Answer(found *report.Report) *report.Report {
	all := report.ByKey(found.Results)
	log := &report.Log{Lines: q.tally.Lines, Skipped: q.tally.Skipped, Entries: []report.LogEntry{}}
	var results []report.Result
	add := func(entry report.LogEntry, result report.Result) {
		entry.Key, entry.Status = result.Key, result.Status
		log.Entries, results = append(log.Entries, entry), append(results, result)
	}
	for _, entry := range q.requests {
		add(answerRequest(entry, all))
	}
	for _, rejected := range q.tally.Rejected {
		add(answerCertificate(rejected, found))
	}
	slices.SortStableFunc(log.Entries, func(a, b report.LogEntry) int { return cmp.Compare(b.Count, a.Count) })

	whole := report.Result{Key: report.Key{Check: report.CheckLog, Component: "log", Target: "input"}, Status: report.Unknown}
	if q.tally.Omitted > 0 {
		whole.Reason, whole.Fix = report.ReasonTooLarge, report.Advise("Pass on fewer lines, such as those of one user or one hour.")
		whole.Message = fmt.Sprintf("Refusals that were left out: %d. The limit is %d different ones, and %d that differ only in node, namespace or name.",
			q.tally.Omitted, logs.MaxEntries, logs.MaxAlike)
		results = append(results, whole)
	} else if len(results) == 0 {
		whole.Reason, whole.Message = report.ReasonEmpty, "No line holds a refusal or a rejected certificate."
		whole.Fix = report.Advise("Unpack a compressed log first, and keep each message on one line. A 401 shows its cause only in the API server's log.")
		results = append(results, whole)
	}
	explained := withCauses(found, results)
	explained.Log = log
	return explained
}

// Component returns the part of found that concerns one component.
func Component(found *report.Report, name string) (*report.Report, error) {
	var own []report.Result
	var others []string
	for _, result := range found.Results {
		if result.Component == name || (result.CausedBy != nil && result.CausedBy.Component == name) {
			own = append(own, result)
		} else if result.IsRootProblem() {
			others = append(others, result.Component)
		}
	}
	if len(own) == 0 {
		slices.Sort(others)
		return nil, fmt.Errorf("nothing is known of a component %q here: its problem has ended, or is seen with another --scope or --config.file. Components with problems: %s",
			name, cmp.Or(strings.Join(slices.Compact(others), ", "), "none"))
	}
	return withCauses(found, own), nil
}

// withCauses returns a report of results, their causes, and the grants that
// would end the denials among them.
func withCauses(found *report.Report, results []report.Result) *report.Report {
	explained := &report.Report{Time: found.Time, Scope: found.Scope, Findings: report.Findings{Results: results}}
	all, chosen := report.ByKey(found.Results), report.ByKey(results)
	for _, grant := range found.Grants {
		if own := chosen[grant.Key]; own.Status.IsFault() && own.Reason != report.ReasonAnonymous {
			explained.Grants = append(explained.Grants, grant)
		}
	}
	for _, result := range results {
		if cause := result.CausedBy; cause != nil {
			chosen[*cause] = all[*cause]
		}
	}
	explained.Results = slices.SortedFunc(maps.Values(chosen), diagnose.WorstFirst)
	return explained
}
