package cni

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
)

// network is a valid network configuration, which has at least one plugin.
type network struct {
	name    string
	plugins []plugin
}

// plugin is one plugin of a network. Its settings stay undecoded, since each kind of plugin may give a
// field of the same name another type.
type plugin struct {
	// path is the file that holds it.
	path     string
	kind     string
	settings json.RawMessage
}

// header is what a runtime reads of a list of plugins, or of a single one.
type header struct {
	Name    string            `json:"name"`
	Type    string            `json:"type"`
	Plugins []json.RawMessage `json:"plugins"`
}

// parseFile reads a network configuration. As in a runtime, the extension decides
// whether it is a list of plugins.
func parseFile(path string, data []byte) (network, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return network{}, fmt.Errorf("%s %w: %w", path, host.ErrMalformed, err)
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return network{}, fmt.Errorf("%s %w", path, host.ErrEmpty)
	}
	var h header
	if err := decode(path, data, &h); err != nil {
		return network{}, err
	}
	switch {
	case filepath.Ext(path) != ".conflist":
		h.Plugins = []json.RawMessage{data}
	case h.Name == "" || len(h.Plugins) == 0:
		return network{}, fmt.Errorf("%s %w: a .conflist needs a name and plugins", path, host.ErrMalformed)
	}
	return h.network(path)
}

// parseInline reads a delegate of the Multus configuration at path.
func parseInline(path string, data json.RawMessage) (network, error) {
	var h header
	if err := decode(path, data, &h); err != nil {
		return network{}, err
	}
	if h.Type != "" || len(h.Plugins) == 0 {
		h.Plugins = []json.RawMessage{data}
	}
	return h.network(path)
}

func (h header) network(path string) (network, error) {
	n := network{name: h.Name}
	for _, settings := range h.Plugins {
		var own header
		if err := decode(path, settings, &own); err != nil {
			return network{}, err
		}
		if own.Type == "" {
			return network{}, fmt.Errorf("%s %w: a plugin has no type", path, host.ErrMalformed)
		}
		n.plugins = append(n.plugins, plugin{path: path, kind: own.Type, settings: settings})
	}
	return n, nil
}

// decode unmarshals JSON. Its error quotes nothing from data, since a configuration may hold a token.
func decode[T any](path string, data []byte, into *T) error {
	err := json.Unmarshal(data, into)
	if err == nil {
		return nil
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(data[:min(int(syntax.Offset), len(data))], []byte("\n"))
		return fmt.Errorf("%s %w: invalid JSON near line %d", path, host.ErrMalformed, line)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return fmt.Errorf("%s %w: field %q has the wrong type", path, host.ErrMalformed, mismatch.Field)
	}
	return fmt.Errorf("%s %w: expected a JSON object", path, host.ErrMalformed)
}
