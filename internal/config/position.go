package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxShown bounds the mistakes in one error, which ends up in a log line.
const maxShown = 50

// Position says where something was written. Line is 0 and Field is empty for
// the file as a whole.
type Position struct {
	File string
	Line int
	// Field is a path such as "components[0].rules[2].verbs".
	Field string
}

func (p Position) String() string {
	if p.Field == "" {
		return p.fileAndLine()
	}
	return p.fileAndLine() + ": " + p.Field
}

func (p Position) fileAndLine() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Warning is something that is valid, and probably not what was meant.
type Warning struct {
	Position Position
	Message  string
}

func (w Warning) String() string {
	return w.Position.String() + ": " + w.Message
}

// mistakes are worded as warnings are, and make a file unusable.
type mistakes []Warning

func (m *mistakes) addf(at Position, format string, args ...any) {
	*m = append(*m, Warning{at, fmt.Sprintf(format, args...)})
}

func (m mistakes) err() error {
	slices.SortStableFunc(m, func(a, b Warning) int { return cmp.Compare(a.Position.Line, b.Position.Line) })
	var errs []error
	for _, mistake := range m[:min(len(m), maxShown)] {
		errs = append(errs, errors.New(mistake.String()))
	}
	if len(m) > maxShown {
		errs = append(errs, fmt.Errorf("and %d more", len(m)-maxShown))
	}
	return errors.Join(errs...)
}

// decoder holds what is learnt while one file is read.
type decoder struct {
	file string
	// lines has the line of each field that was written.
	lines map[string]int
	// failed holds the fields that have a mistake, or that a misspelt field
	// stood for. More about them would only repeat it.
	failed   map[string]bool
	mistakes mistakes
	warnings []Warning
}

func newDecoder(file string) *decoder {
	return &decoder{file: file, lines: map[string]int{}, failed: map[string]bool{}}
}

func (d *decoder) at(line int) place {
	return place{d, Position{File: d.file, Line: line}}
}

// place is a position that mistakes can be reported at.
type place struct {
	*decoder
	Position
}

// field returns the place of a field of p. One that was not written is on p's line.
func (p place) field(name string) place {
	return p.descend(strings.TrimPrefix(p.Field+"."+name, "."))
}

func (p place) item(index int) place {
	return p.descend(fmt.Sprintf("%s[%d]", p.Field, index))
}

func (p place) descend(field string) place {
	p.Field = field
	p.Line = cmp.Or(p.lines[field], p.Line)
	return p
}

// writtenOn records p's line, for validation to find.
func (p place) writtenOn(line int) place {
	p.Line, p.lines[p.Field] = line, line
	return p
}

func (p place) errorf(format string, args ...any) {
	if !p.failed[p.Field] {
		p.failed[p.Field] = true
		p.mistakes.addf(p.Position, format, args...)
	}
}

func (p place) warnf(format string, args ...any) {
	p.warnings = append(p.warnings, Warning{p.Position, fmt.Sprintf(format, args...)})
}
