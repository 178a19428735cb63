package logs

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// MaxLine is the longest line that is read. A longer one is skipped.
	MaxLine = 1 << 20
	// MaxEntries bounds the distinct refusals, each of which costs reviews.
	MaxEntries = 2000
	// MaxAlike keeps one noisy client from using up MaxEntries.
	MaxAlike = 100
	// maxGroupBytes bounds the groups of all entries together.
	maxGroupBytes = 2 << 20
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

// Tally is what logs held, in order of first sight. The zero Tally is ready for use.
type Tally struct {
	Refused  []*Refused
	Rejected []*Rejected
	// Skipped counts lines that were not understood, and Omitted the refusals
	// that were past a limit.
	Lines, Skipped, Omitted int

	refused    map[refusedKey]*Refused
	rejected   map[Rejection]*Rejected
	alike      map[Refusal]int
	groupBytes int
}

type refusedKey struct {
	Refusal
	groups string
}

// Scan adds a log.
func (t *Tally) Scan(log io.Reader) error {
	if t.refused == nil {
		t.refused, t.rejected, t.alike = map[refusedKey]*Refused{}, map[Rejection]*Rejected{}, map[Refusal]int{}
	}
	lines := bufio.NewReaderSize(log, MaxLine)
	for {
		line, err := lines.ReadSlice('\n')
		tooLong := errors.Is(err, bufio.ErrBufferFull)
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = lines.ReadSlice('\n')
		}
		if len(line) > 0 {
			t.Lines++
			if tooLong || !mayMatter(line) || !t.add(uncolored(line)) {
				t.Skipped++
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// mayMatter spares most lines a copy.
func mayMatter(line []byte) bool {
	return bytes.Contains(line, []byte("cannot")) || bytes.Contains(line, []byte("orbid")) || bytes.Contains(line, []byte("x509"))
}

// colors are what grep and journalctl may put in the middle of a message.
var colors = regexp.MustCompile("\x1b\\[[0-9;]*[mK]")

func uncolored(line []byte) string {
	if bytes.IndexByte(line, '\x1b') >= 0 {
		line = colors.ReplaceAll(line, nil)
	}
	return string(line)
}

// add reports whether line was understood.
func (t *Tally) add(line string) bool {
	if audited, ok := FindAudited(line); ok {
		if !audited.Repeat {
			t.addRefusal(refusedKey{audited.Refusal, strings.Join(slices.Sorted(slices.Values(audited.Groups)), "\n")})
		}
		return true
	}
	if rejection, ok := FindRejection(line); ok {
		t.addRejection(rejection)
		return true
	}
	// Wrapped errors often say the same thing twice.
	seen := map[Refusal]bool{}
	for _, r := range Find(line) {
		if !seen[r] {
			seen[r] = true
			t.addRefusal(refusedKey{Refusal: r})
		}
	}
	return len(seen) > 0
}

func (t *Tally) addRefusal(key refusedKey) {
	if known := t.refused[key]; known != nil {
		known.Count++
		return
	}
	if len(t.Refused) == MaxEntries || t.alike[kindOf(key.Refusal)] == MaxAlike || t.groupBytes+len(key.groups) > maxGroupBytes {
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

// detach copies strings, each of which would otherwise keep its whole line in memory.
func detach(fields ...*string) {
	for _, field := range fields {
		*field = strings.Clone(*field)
	}
}
