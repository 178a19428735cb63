// Package report defines what checks find: results, faults and fixes, and the observations behind them. It
// also has the helpers that format, quote and escape their text, and that decode stored files.
// It may import no other package of ours.
package report

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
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

// ID is a short name for k that is safe in a URL and a shell, and the same in every process.
func (k Key) ID() string {
	sum := sha256.Sum256([]byte(k.Check + "\x00" + k.Component + "\x00" + k.Target))
	return hex.EncodeToString(sum[:5])
}

// Compare orders keys by component, check and target.
func (k Key) Compare(other Key) int {
	return cmp.Or(
		cmp.Compare(k.Component, other.Component),
		cmp.Compare(k.Check, other.Check),
		cmp.Compare(k.Target, other.Target),
	)
}

// StandardInput is the File of what was piped in.
const StandardInput = "standard input"

// Position is a place in a file.
type Position struct {
	File string
	Line int
	// Template is the file that Helm rendered it from, if any.
	Template string
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Result is the verdict on one question about one component.
type Result struct {
	// Context is set only in a report on several clusters.
	Context string `json:"context,omitempty"`
	Key
	Status Status `json:"status"`
	// Reason is empty when Status is OK.
	Reason Reason `json:"reason"`
	// Message says what was found, Impact what breaks, and Fix what to do.
	// All three are for people, and may quote untrusted text.
	Message string `json:"message"`
	Impact  string `json:"impact,omitempty"`
	Fix     Fix    `json:"fix"`
	// CausedBy is the problem whose fix repairs this one too. Package diagnose sets it, from the fields below.
	CausedBy *Key `json:"causedBy"`

	// Source is the file, object or server that the result is about, if any.
	Source string `json:"-"`
	// At is the manifest that it is about, if any.
	At Position `json:"-"`
	// FaultyObject says which role or binding is at fault. Its text stays the same from run to run.
	FaultyObject string `json:"-"`
	// Faults lists everything that is wrong. A problem with no faults is always a root.
	Faults []Fault `json:"-"`
	// Renewal is the part of Fix that replaces this particular credential, or nil.
	Renewal *Fix `json:"-"`
}

// IsRootProblem reports whether r is a problem that is not a consequence of another.
func (r Result) IsRootProblem() bool {
	return r.Status.IsProblem() && r.CausedBy == nil
}

// IsRequestFailure reports whether r is unknown because the exporter's own request failed.
func (r Result) IsRequestFailure() bool {
	_, failed := FaultOf[RequestFailed](r)
	return failed
}

// InternalError is the result for a panic during the named check or step.
func InternalError(check, message, stack string) Result {
	return Result{
		Key:    Key{Check: check, Component: ExporterKey().Component, Target: "internal error"},
		Status: Unknown, Reason: ReasonInternalError, Faults: Faults(Panicked{Stack: stack}),
		Message: "A bug in the exporter ended this step: " + Escape(message),
		Impact:  "Faults that this step would find or explain are not reported.",
		Fix:     Advise("Report the bug, with the stack trace from the exporter's log."),
	}
}

// Renewable returns r with renewal added to its fix.
func (r Result) Renewable(renewal Fix) Result {
	r.Fix = r.Fix.And(renewal)
	if r.Renewal != nil {
		renewal = r.Renewal.And(renewal)
	}
	r.Renewal = &renewal
	return r
}

// ByKey indexes results whose keys are unique.
func ByKey(results []Result) map[Key]Result {
	index := make(map[Key]Result, len(results))
	for _, result := range results {
		index[result.Key] = result
	}
	return index
}
