// Package report holds what checks find: verdicts, and the raw observations
// behind them. It imports nothing else of this module.
package report

import (
	"cmp"
	"fmt"
	"slices"
)

// Status is a result's verdict.
type Status string

// The statuses. Only Warning, Failing and Unknown are problems.
const (
	OK       Status = "ok"
	Warning  Status = "warning"
	Failing  Status = "failing"
	Unknown  Status = "unknown"
	Skipped  Status = "skipped"
	Accepted Status = "accepted"
)

// Statuses lists every status, worst first.
func Statuses() []Status {
	return []Status{Failing, Unknown, Warning, Accepted, Skipped, OK}
}

// WorseThan reports whether s outranks other.
func (s Status) WorseThan(other Status) bool {
	return s.rank() > other.rank()
}

func (s Status) rank() int {
	order := Statuses()
	slices.Reverse(order)
	return slices.Index(order, s)
}

// IsProblem reports whether s needs someone's attention.
func (s Status) IsProblem() bool {
	return s.IsFault() || s == Unknown
}

// IsFault reports whether s says that something is known to be wrong.
func (s Status) IsFault() bool {
	return s == Warning || s == Failing
}

// Key identifies a result. It stays the same through rotations, so it holds
// no dated file name, revision or sampled node name.
type Key struct {
	Check     string `json:"check"`
	Component string `json:"component"`
	Target    string `json:"target"`
}

// ExporterKey is the key of the one result about the exporter's own access
// to the Kubernetes API.
func ExporterKey() Key {
	return Key{Check: CheckDiscovery, Component: "exporter", Target: "Kubernetes API"}
}

func (k Key) String() string {
	return fmt.Sprintf("%s %s: %s", k.Component, k.Check, k.Target)
}

// Compare orders keys by component, check and target.
func (k Key) Compare(other Key) int {
	return cmp.Or(
		cmp.Compare(k.Component, other.Component),
		cmp.Compare(k.Check, other.Check),
		cmp.Compare(k.Target, other.Target),
	)
}

// Result is the verdict on one question about one component.
type Result struct {
	Key
	Status Status `json:"status"`
	// Reason is empty when Status is OK.
	Reason Reason `json:"reason"`
	// Message says what was found, Impact what breaks, and Fix what to do.
	// All three are for people, may quote untrusted text, and may span lines.
	Message string `json:"message"`
	Impact  string `json:"impact,omitempty"`
	Fix     string `json:"fix"`
	// CausedBy is the problem that this one follows from. Checks leave it nil
	// and offer the evidence below; package diagnose decides.
	CausedBy *Key `json:"causedBy"`

	// Suspects are results, likeliest first, that cause this one if they are
	// problems themselves. They need not exist.
	Suspects []Key `json:"-"`
	// Explains are results that follow from this one while it is a problem.
	Explains []Key `json:"-"`
	// Blind marks a result that is unknown because the exporter's own request
	// to the Kubernetes API failed.
	Blind bool `json:"-"`
}

// IsRootProblem reports whether r is a problem that is no other's consequence.
func (r Result) IsRootProblem() bool {
	return r.Status.IsProblem() && r.CausedBy == nil
}

// ClockKey is the key of the result about a host's clock.
func ClockKey() Key {
	return Key{Check: CheckCredential, Component: "host", Target: "clock"}
}

// ByKey indexes results whose keys are unique.
func ByKey(results []Result) map[Key]Result {
	index := make(map[Key]Result, len(results))
	for _, result := range results {
		index[result.Key] = result
	}
	return index
}
