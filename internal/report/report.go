package report

import (
	"strings"
	"time"
)

// Report is everything known at one moment. It is never changed once
// published, so any number of readers may share it.
type Report struct {
	Time time.Time
	// Scope names the cluster or the node that was checked.
	Scope string
	// Cluster is its name or address, where that is known.
	Cluster string
	// Owners maps each component to its configured owner.
	Owners map[string]string
	// Findings holds diagnosed results with unique keys, worst first.
	Findings
	// Problems has each root problem, and an entry for each further component that it affects.
	Problems []Problem
	// Unconfirmed are the faults that have not been seen to end, and cannot be checked right now.
	Unconfirmed []Key
	// Grants are the permissions that would fix each denial. Only one-off runs list them.
	Grants []Grant
	// Runs has an entry for each check that has finished, and has results.
	Runs []Run
	// RecentFaults are the recent warnings and failures, including those that have ended.
	RecentFaults []RecentFault
	// Changes are the latest changes of status, newest first.
	Changes []Change
	// Episodes are the open root problems, followed by those that ended most recently.
	Episodes []Episode
	// Log is set when the report explains a log.
	Log *Log
	// Members is set when the report is on several clusters. Their results are then unique by context and key.
	Members []Member
}

// DescribedProblems is how many problems, the worst first, have their cause and impact in metrics.
const DescribedProblems = 50

// Problem is a root problem as it affects one component, with that component's own severity.
type Problem struct {
	Result
	// Root is the key of the result that has the fix.
	Root Key
	// Members are the results that the problem stands for. They belong to its own component, unless it is a
	// root with NoComponent.
	Members []Key
}

// Change is a problem's start, end or change of severity.
type Change struct {
	Time time.Time `json:"time"`
	Key
	Status Status `json:"status"`
	Reason Reason `json:"reason"`
}

// Episode is the period from the start of a root problem to its end.
type Episode struct {
	Key
	// Status and Reason are those of its worst fault, if it was ever known to be one.
	Status Status    `json:"status"`
	Reason Reason    `json:"reason"`
	Start  time.Time `json:"start"`
	// End is zero while the episode is open.
	End time.Time `json:"end,omitzero"`
	// CausedBy is set while the episode is open and has become a consequence of another problem.
	CausedBy Key `json:"causedBy,omitzero"`
}

// Run describes a check's last full run.
type Run struct {
	Check    string
	Finished time.Time
	Duration time.Duration
}

// RecentFault records when a result was last a warning or a failure.
type RecentFault struct {
	Key
	LastSeen time.Time
	// Episodes counts how often the result has turned from healthy to a fault.
	Episodes int
}

// Node returns the name of the node that was checked, if one was.
func (r *Report) Node() (name string, isNode bool) { return strings.CutPrefix(r.Scope, "node ") }

// Verdict is the worst status among the results: Failing, Unknown, Warning or
// OK. A report in which nothing was checked is Unknown.
func (r *Report) Verdict() Status {
	if len(r.Members) > 0 {
		return r.Members[0].Verdict()
	}
	worst, checked := OK, false
	for _, result := range r.Results {
		if result.Status.IsProblem() && result.Status.WorseThan(worst) {
			worst = result.Status
		}
		if result.Status != Skipped && result.Check != CheckDiscovery && result.Check != CheckConfig {
			checked = true
		}
	}
	if !checked && worst != Failing {
		return Unknown
	}
	return worst
}

// Log is what was found in a log.
type Log struct {
	Lines int `json:"lines"`
	// Skipped counts the lines in which nothing was recognized.
	Skipped int `json:"skipped"`
	// Entries are sorted with the most frequent first.
	Entries []LogEntry `json:"entries"`
}

// LogEntry is a refused request or certificate. Its key and status are those of the result that says
// whether it is still refused.
type LogEntry struct {
	Key
	Status Status `json:"status"`
	Count  int    `json:"count"`

	// User, Groups and Request are set for a request, and Certificate otherwise.
	User        string        `json:"user,omitempty"`
	Groups      []string      `json:"groups,omitempty"`
	Request     Request       `json:"request,omitzero"`
	Certificate CertificateID `json:"certificate,omitzero"`

	// Notes tell the reader what was assumed or recognized.
	Notes []string `json:"notes,omitempty"`
}
