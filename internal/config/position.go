package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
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

// mistakes have the form of warnings, but they make a file invalid.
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
