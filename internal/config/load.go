package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// The limits of one file. Values and text are counted with aliases expanded.
const (
	maxFileBytes = 1 << 20
	maxValues    = 200_000
	maxTextBytes = 4 << 20
	maxRequests  = 10_000
)

const currentVersion = 1

// Parse applies data to Default and validates it. The error has a line for each
// mistake, starting with name. What depends on the built-in components is left
// for Merge to find.
func Parse(name string, data []byte) (*Config, []Warning, error) {
	cfg := Default()
	warnings, err := Decode(name, data, cfg)
	if err != nil {
		return nil, warnings, err
	}
	return cfg, warnings, nil
}

// Decode is Parse for any struct, such as one that embeds types of the schema.
func Decode[T any](name string, data []byte, target *T) ([]Warning, error) {
	d := newDecoder(name)
	if root := d.document(data); root != nil && d.isReadable(root) {
		d.at(root.Line).decode(root, reflect.ValueOf(target).Elem())
	}
	return d.warnings, d.mistakes.err()
}

// document returns the root of the only document, or nil if there is nothing
// to decode. Empty documents, such as a closing "---" leaves, do not count.
func (d *decoder) document(data []byte) *yaml.Node {
	if len(data) > maxFileBytes {
		d.at(0).errorf("the file is larger than the limit of %d MiB", maxFileBytes>>20)
		return nil
	}
	var root *yaml.Node
	for stream := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		switch err := stream.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root
		case err != nil:
			d.syntaxError(err, data)
			return nil
		case isNull(doc.Content[0]):
		case root != nil:
			d.at(doc.Line).errorf("a second YAML document starts here; expected one, with all components in one list")
			return nil
		case !(&allowance{maxValues, maxTextBytes}).covers(doc.Content[0]):
			d.at(0).errorf("with its aliases expanded, the file is past the limit of %d values or %d MiB of text",
				maxValues, maxTextBytes>>20)
			return nil
		default:
			root = doc.Content[0]
		}
	}
}

func (d *decoder) syntaxError(err error, data []byte) {
	message, line := strings.TrimPrefix(err.Error(), "yaml: "), 0
	if _, err := fmt.Sscanf(message, "line %d:", &line); err == nil {
		_, message, _ = strings.Cut(message, ": ")
	}
	// "unknown anchor" is the library's only message that quotes its input. The
	// usual cause of both messages is a pattern without quotes, not a mistyped alias.
	if strings.Contains(message, "unknown anchor") || strings.Contains(message, "alphabetic or numeric character") {
		message = "an alias names no anchor; put quotes around a value that starts with * or &"
	}
	if hint := report.YAMLHint(data, 1); hint != "" {
		message += hint
	} else if strings.Contains(message, "cannot start any token") {
		message += "; indent with spaces, not tabs, and put quotes around a value that starts with @, ` or %"
	}
	d.at(line).errorf("not valid YAML: %s", message)
}

// isReadable rejects a kubeconfig, a manifest or a file for a newer exporter with one
// message, instead of one for each field.
func (d *decoder) isReadable(root *yaml.Node) bool {
	if root.Kind != yaml.MappingNode {
		return true
	}
	for i := 0; i < len(root.Content); i += 2 {
		key, value := root.Content[i], root.Content[i+1]
		at := d.at(key.Line).field(key.Value)
		if key.Value == "apiVersion" {
			at.errorf("this is a kubeconfig or a Kubernetes manifest; expected the exporter's own configuration")
			return false
		}
		if version, _ := strconv.Atoi(value.Value); key.Value == "version" && version > currentVersion {
			at.errorf("the file is for a newer exporter; this one reads version %d, so upgrade it", currentVersion)
			return false
		}
	}
	return true
}

// allowance is what a document may still expand to. It also ends the walk of
// an anchor that contains itself.
type allowance struct{ values, textBytes int }

func (a *allowance) covers(node *yaml.Node) bool {
	node = resolve(node)
	a.values--
	a.textBytes -= len(node.Value)
	if a.values < 0 || a.textBytes < 0 {
		return false
	}
	for _, child := range node.Content {
		if !a.covers(child) {
			return false
		}
	}
	return true
}
