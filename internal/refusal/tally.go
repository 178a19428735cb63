package refusal

import (
	"bytes"
	"io"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// MaxEntries bounds the distinct refusals, each of which costs reviews.
	MaxEntries = 2000
	// MaxAlike bounds the refusals of one kind, so that one noisy client cannot use up MaxEntries.
	MaxAlike = 100
	// maxGroupBytes bounds the groups of all entries together.
	maxGroupBytes   = 2 << 20
	maxUnparsedAt   = 10
	maxLoggedErrors = 20
)

// Refused is a request with the number of lines that show its refusal.
type Refused struct {
	Refusal
	// Groups is nil unless the log gave them.
	Groups []string
	Count  int
}

// Rejected is a certificate with the number of lines that show its rejection.
type Rejected struct {
	Rejection
	Count int
}

// LoggedErrorCount is an error with the number of lines that show it.
type LoggedErrorCount struct {
	LoggedError
	Count int
}

// Tally counts what logs hold, in order of first appearance. The zero Tally is ready for use.
type Tally struct {
	// Only, if set, selects the refusals to keep. The others count against no limit.
	Only func(Refusal) bool

	Refused  []*Refused
	Rejected []*Rejected
	// LoggedErrors holds the first few errors. Their lines count as skipped.
	LoggedErrors []LoggedErrorCount
	// Skipped counts lines that were not understood, and Omitted the refusals
	// that were past a limit.
	Lines, Skipped, Omitted int
	// Unparsed counts the lines that look like a refusal and could not be read.
	// UnparsedAt has the numbers of the first few, each in its own log.
	Unparsed   int
	UnparsedAt []int

	refused    map[refusedKey]*Refused
	rejected   map[Rejection]*Rejected
	alike      map[Refusal]int
	groupBytes int
}

type refusedKey struct {
	Refusal
	groups string
}

// Scan adds the lines of log to the tally.
func (t *Tally) Scan(log io.Reader) error {
	if t.refused == nil {
		t.refused, t.rejected, t.alike = map[refusedKey]*Refused{}, map[Rejection]*Rejected{}, map[Refusal]int{}
	}
	last, lastUnparsed := 0, 0
	return Lines(log, func(number int, line []byte, isWhole bool) {
		// This cheap test rules out most lines before they are copied and parsed.
		found, matters := 0, containsAny(line, "cannot", "orbid", "x509")
		if matters && isWhole {
			found = t.add(uncolored(line))
		}
		if found == 0 && isWhole && containsAny(line, "x509: ", "Unauthorized", "provide credentials") {
			t.addLoggedError(uncolored(line))
		}
		if number != last {
			t.Lines++
			if found == 0 {
				t.Skipped++
			}
		}
		last = number
		// A line that was understood can hide a refusal only if it says "cannot" more often.
		mayHide := found == 0 || bytes.Count(line, []byte(" cannot ")) > found
		if matters && mayHide && number != lastUnparsed && apparentRefusals(line) > found {
			t.Unparsed++
			lastUnparsed = number
			if len(t.UnparsedAt) < maxUnparsedAt {
				t.UnparsedAt = append(t.UnparsedAt, number)
			}
		}
	})
}

var (
	// refusalCore matches once in each refusal. refusalPart matches any piece of a wrapped or truncated refusal.
	refusalCore = lazyRegexp(` cannot [a-z]+ (?:resource|path) \\*"`)
	refusalPart = lazyRegexp(`forbidden:(?: User\b|\s*$)|User \\*"\S+ cannot\b|cannot [a-z]+ resource(?: \\*"|\s*$)|` +
		`auditID.*decision[\\": ]+forbid`)
)

// apparentRefusals returns how many refusals a person would see in line.
func apparentRefusals(line []byte) int {
	return max(len(refusalCore().FindAllIndex(line, -1)), len(refusalPart().FindAllIndex(line, 1)))
}

func containsAny(line []byte, texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return bytes.Contains(line, []byte(text)) })
}

// colors matches the escape codes that grep and journalctl may put in the middle of a message.
var colors = lazyRegexp("\x1b\\[[0-9;]*[mK]")

func uncolored(line []byte) string {
	if bytes.IndexByte(line, '\x1b') >= 0 {
		line = colors().ReplaceAll(line, nil)
	}
	return string(line)
}

// add returns how many refusals and rejections it found in line.
func (t *Tally) add(line string) int {
	if audited, ok := ReadAudited([]byte(line)); ok && audited.Outcome == Forbidden {
		if !audited.Repeat {
			groups := slices.Sorted(slices.Values(audited.Groups))
			t.addRefusal(refusedKey{audited.Refusal, strings.Join(groups, "\n")})
		}
		return 1
	}
	if rejection, ok := findRejection(line); ok {
		t.addRejection(rejection)
		return 1
	}
	found := Find(line)
	// Log consoles export CSV, in which each quote is doubled.
	if len(found) == 0 && containsAny([]byte(line), `User ""`, `\""`, `""auditID`) {
		return t.add(strings.ReplaceAll(line, `""`, `"`))
	}
	// Wrapped errors often say the same thing twice.
	for _, r := range report.Distinct(found, func(r Refusal) Refusal { return r }, nil) {
		t.addRefusal(refusedKey{Refusal: r})
	}
	return len(found)
}

func (t *Tally) addRefusal(key refusedKey) {
	if t.Only != nil && !t.Only(key.Refusal) {
		return
	}
	if known := t.refused[key]; known != nil {
		known.Count++
		return
	}
	if len(t.Refused) == MaxEntries || t.alike[kindOf(key.Refusal)] == MaxAlike ||
		t.groupBytes+len(key.groups) > maxGroupBytes {
		t.Omitted++
		return
	}
	q := &key.Request
	detach(&key.User, &key.groups, &q.Verb, &q.APIGroup, &q.Resource, &q.Namespace, &q.Name, &q.FieldSelector)
	entry := &Refused{Refusal: key.Refusal, Count: 1}
	if key.groups != "" {
		entry.Groups = strings.Split(key.groups, "\n")
	}
	t.Refused, t.refused[key] = append(t.Refused, entry), entry
	t.alike[kindOf(key.Refusal)]++
	t.groupBytes += len(key.groups)
}

// kindOf is equal for refusals that differ only in node, namespace, name or path.
func kindOf(r Refusal) Refusal {
	kind := Refusal{User: r.User, Request: report.Request{Verb: r.Request.Verb, APIGroup: r.Request.APIGroup}}
	if r.Subject().NodeName() != "" {
		kind.User = ""
	}
	if !r.Request.IsNonResource() {
		kind.Request.Resource = r.Request.Resource
	}
	return kind
}

func (t *Tally) addRejection(r Rejection) {
	switch known := t.rejected[r]; {
	case known != nil:
		known.Count++
	case len(t.Rejected) == MaxEntries:
		t.Omitted++
	default:
		detach(&r.Serial, &r.KeyID, &r.AuthorityKeyID)
		entry := &Rejected{Rejection: r, Count: 1}
		t.Rejected, t.rejected[r] = append(t.Rejected, entry), entry
	}
}

func (t *Tally) addLoggedError(line string) {
	e, found := FindLoggedError(line)
	if !found {
		return
	}
	i := slices.IndexFunc(t.LoggedErrors, func(known LoggedErrorCount) bool { return known.LoggedError == e })
	if i >= 0 {
		t.LoggedErrors[i].Count++
	} else if len(t.LoggedErrors) < maxLoggedErrors || e.Reason == report.ReasonUnauthenticated {
		// A 401 needs no limit, since it has only two forms.
		t.LoggedErrors = append(t.LoggedErrors, LoggedErrorCount{e, 1})
	}
}

// detach copies strings, each of which would otherwise keep its whole line in memory.
func detach(fields ...*string) {
	for _, field := range fields {
		*field = strings.Clone(*field)
	}
}
