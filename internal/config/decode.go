package config

import (
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"go.yaml.in/yaml/v3"
)

// validator is a type of the schema that has constraints of its own.
type validator interface{ validate(place) }

// decode fills target from node. The library's own decoding is not used
// because its errors quote values, name Go types and lack the field.
func (p place) decode(node *yaml.Node, target reflect.Value) {
	node = resolve(node)
	if target.Kind() == reflect.Pointer {
		target.Set(reflect.New(target.Type().Elem()))
		target = target.Elem()
	}
	if expected, ok := p.fill(node, target); !ok {
		p.errorf("expected %s%s", expected, insteadOf(node))
	} else if v, ok := target.Addr().Interface().(validator); ok {
		v.validate(p)
	}
}

// fill sets target from node. If node does not fit, it says what was expected,
// in the user's terms.
func (p place) fill(node *yaml.Node, target reflect.Value) (expected string, ok bool) {
	switch value := target.Addr().Interface().(type) {
	case *Minor:
		minor, isV1 := strings.CutPrefix(node.Value, "1.")
		n, err := strconv.ParseUint(minor, 10, 16)
		*value = Minor(n)
		// A tool that takes 1.30 for a number rewrites it as 1.3.
		return `a Kubernetes version in quotes, such as "1.30"`, isV1 && err == nil && n >= 10
	case *Date:
		day, err := time.Parse(time.DateOnly, node.Value)
		value.Time = day
		return "a date as year-month-day, such as 2027-06-30", err == nil && !day.IsZero()
	case *model.Duration:
		return "a duration such as 30d or 12h", value.Set(node.Value) == nil
	case *bool:
		return "true or false", node.Decode(value) == nil
	case *int:
		n, err := strconv.Atoi(node.Value)
		*value = n
		return "a whole number", err == nil
	case *float64:
		n, err := strconv.ParseFloat(node.Value, 64)
		*value = n
		return "a number", err == nil
	}
	switch target.Kind() {
	case reflect.Struct:
		if node.Kind != yaml.MappingNode {
			return "a mapping with the fields " + joinWords(p.fieldsOf(target.Type()).names, "and"), false
		}
		p.fillFields(node, target, map[string]bool{})
		return "", true
	case reflect.Slice:
		if ok = node.Kind == yaml.SequenceNode; ok {
			target.Set(reflect.MakeSlice(target.Type(), len(node.Content), len(node.Content)))
			for i, item := range node.Content {
				p.item(i).writtenOn(item.Line).decode(item, target.Index(i))
			}
		}
		return "a list", ok
	default:
		target.SetString(node.Value)
		p.checkSubstitutions(node.Value)
		return "text", node.Kind == yaml.ScalarNode && !isNull(node)
	}
}

// fillFields sets the fields that are not yet taken. As YAML has it, a mapping's
// own keys beat merged ones, and an earlier merged mapping beats a later one.
func (p place) fillFields(mapping *yaml.Node, target reflect.Value, taken map[string]bool) {
	fields := p.fieldsOf(target.Type())
	var merged []*yaml.Node
	firstLine := map[string]int{}
	for i := 0; i < len(mapping.Content); i += 2 {
		line, key, value := mapping.Content[i].Line, resolve(mapping.Content[i]), resolve(mapping.Content[i+1])
		name, isMerge := key.Value, key.ShortTag() == "!!merge"
		index, known := fields.indexes[name]
		switch {
		case !known && !isMerge:
			p.unknownField(name, line, fields.names)
			continue
		case firstLine[name] != 0:
			at := p.field(name).Position
			at.Line = line
			p.mistakes.addf(at, "duplicate field; expected it once, and it is already on line %d", firstLine[name])
			continue
		case isMerge && value.Kind == yaml.SequenceNode:
			merged = value.Content
		case isMerge:
			merged = []*yaml.Node{value}
		case !taken[name]:
			taken[name] = true
			if at := p.field(name).writtenOn(line); !isNull(value) {
				at.decode(value, target.FieldByIndex(index))
			}
		}
		firstLine[name] = line
	}
	for _, source := range merged {
		if source = resolve(source); source.Kind == yaml.MappingNode {
			p.fillFields(source, target, taken)
		} else {
			p.field("<<").writtenOn(firstLine["<<"]).errorf("expected a mapping to merge%s", insteadOf(source))
		}
	}
}

func (p place) unknownField(name string, line int, known []string) {
	at := p.Position
	at.Line = line
	if meant := nearest(name, known); meant != "" {
		p.failed[p.field(meant).Field] = true
		p.mistakes.addf(at, "unknown field%s; did you mean %q?", quoteIfWord(name), meant)
		return
	}
	p.mistakes.addf(at, "unknown field%s; expected %s", quoteIfWord(name), joinWords(known, "or"))
}

// fields are a struct's fields as the file has them, inline ones included.
type fields struct {
	names   []string
	indexes map[string][]int
}

func (d *decoder) fieldsOf(t reflect.Type) fields {
	if all, ok := d.fields[t]; ok {
		return all
	}
	all := fields{indexes: map[string][]int{}}
	for _, field := range reflect.VisibleFields(t) {
		if name := field.Tag.Get("yaml"); !slices.Contains([]string{"", "-", ",inline"}, name) {
			all.names = append(all.names, name)
			all.indexes[name] = field.Index
		}
	}
	d.fields[t] = all
	return all
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}

// insteadOf describes what was found by its shape alone: it may be a secret.
func insteadOf(node *yaml.Node) string {
	switch {
	case node.Kind == yaml.MappingNode:
		return ", not a mapping"
	case node.Kind == yaml.SequenceNode:
		return ", not a list"
	case isNull(node):
		return ", not an empty entry"
	}
	return ""
}
