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
	// Owners are by component.
	Owners map[string]string
	// Findings holds diagnosed results with unique keys, worst first.
	Findings
	// Problems has each root problem, and each further component that one hurts.
	Problems []Problem
	// Unconfirmed are the faults that have not ended, and cannot be seen just now.
	Unconfirmed []Key
	// Grants are what would end each denial. Only one-off runs list them.
	Grants []Grant
	// Runs has an entry for each check that has finished, and has results.
	Runs []Run
	// Traces remembers recent warnings and failures, healed or not.
	Traces []Trace
	// Changes are the latest changes of status, newest first.
	Changes []Change
	// Episodes are the causes that last, then the latest that ended.
	Episodes []Episode
	// Log is set when the report explains a log.
	Log *Log
	// Members is set when the report is on several clusters. Their results are then unique by context and key.
	Members []Member
}

// DescribedProblems bounds the problems that metrics describe in sentences. The worst come first.
const DescribedProblems = 50

// Problem is one component's share of a root problem, at that component's own severity.
type Problem struct {
	Result
	// Root has the fix.
	Root Key
	// Members are the results that it stands for. Only a root of NoComponent has those of others.
	Members []Key
}

// Change is a problem's start, end or change of severity.
type Change struct {
	Time time.Time `json:"time"`
	Key
	Status Status `json:"status"`
	Reason Reason `json:"reason"`
}

// Episode is the time for which a root problem lasted.
type Episode struct {
	Key
	// Status and Reason are those of its worst fault, if it was ever known to be one.
	Status Status    `json:"status"`
	Reason Reason    `json:"reason"`
	Start  time.Time `json:"start"`
	// End is zero while it lasts.
	End time.Time `json:"end,omitzero"`
	// CausedBy is set while it lasts under another problem.
	CausedBy Key `json:"causedBy,omitzero"`
}

// Run describes a check's last full run.
type Run struct {
	Check    string
	Finished time.Time
	Duration time.Duration
}

// Trace is when a result was last a warning or a failure.
type Trace struct {
	Key
	LastSeen time.Time
	// Episodes counts the times that it began, with health in between.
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
