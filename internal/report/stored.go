package report

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

// StoredHeader starts each kind of file that the exporter stores.
type StoredHeader struct {
	Kind    string `json:"kind"`
	Version int    `json:"version"`
}

// DecodeStored reads a stored file of at most limit bytes. The file must be of newest's
// kind, and of its version or an earlier one.
func DecodeStored[T any](r io.Reader, newest StoredHeader, limit int, into *T) error {
	noun := strings.TrimPrefix(newest.Kind, "kube-auth-exporter ")
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return err
	}
	if len(data) > limit {
		return fmt.Errorf("larger than the limit of %d MiB for a %s", limit>>20, noun)
	}
	// A newer version's other fields may have other types.
	var header StoredHeader
	switch err := json.Unmarshal(data, &header); {
	case err != nil:
		return fmt.Errorf("not a complete %s in JSON: %w", noun, err)
	case header.Kind != newest.Kind || header.Version < 1:
		return fmt.Errorf("not a %s that kube-auth-exporter wrote", noun)
	case header.Version > newest.Version:
		return fmt.Errorf("the %s has format %d, and this exporter reads up to %d; upgrade the exporter",
			noun, header.Version, newest.Version)
	}
	if err := checkLists(data); err != nil {
		return fmt.Errorf("too large a %s: %w", noun, err)
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("a damaged %s: %w", noun, err)
	}
	return nil
}

// An entry of two bytes can take hundreds once decoded, so a limit on a file's
// size does not bound memory. Files that the exporter writes reach the size limit first.
const (
	maxListLength    = 500_000
	maxStoredEntries = 4_000_000
)

// checkLists refuses valid JSON whose lists are too long to decode.
func checkLists(data []byte) error {
	type container struct {
		isList bool
		length int
	}
	var open []container
	entries, inString := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			open = append(open, container{isList: c == '[', length: 1})
		case c == '}' || c == ']':
			if closed := open[len(open)-1]; closed.isList {
				entries += closed.length
			}
			if open = open[:len(open)-1]; entries > maxStoredEntries {
				return fmt.Errorf("its lists have more than the limit of %d entries in all", maxStoredEntries)
			}
		case c == ',':
			inner := &open[len(open)-1]
			if inner.length++; inner.isList && inner.length > maxListLength {
				return fmt.Errorf("a list has more than the limit of %d entries", maxListLength)
			}
		}
	}
	return nil
}
