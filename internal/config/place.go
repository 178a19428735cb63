package config

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
)

// decoder holds what is learned while one file is read.
type decoder struct {
	file string
	// lines has the line of each field that was written.
	lines map[string]int
	// failed holds the fields that have a mistake, or that a misspelt field
	// stood for. Each field gets only one error.
	failed   map[string]bool
	mistakes mistakes
	warnings []Warning
	// fields is a cache for fieldsOf.
	fields map[reflect.Type]fields
}

func newDecoder(file string) *decoder {
	return &decoder{file: file, lines: map[string]int{}, failed: map[string]bool{}, fields: map[reflect.Type]fields{}}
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

// hasFailed reports whether a field of p has a mistake, or was misspelt.
func (p place) hasFailed(field string) bool {
	return p.failed[p.field(field).Field]
}

func (p place) warnf(format string, args ...any) {
	p.warnings = append(p.warnings, Warning{p.Position, fmt.Sprintf(format, args...)})
}
