package snapshot

import "fmt"

// An entry of two bytes can take hundreds once decoded, so a limit on a file's
// size is none on memory. What the exporter writes reaches the size limit first.
const (
	maxListLength = 500_000
	maxEntries    = 4_000_000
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
			if open = open[:len(open)-1]; entries > maxEntries {
				return fmt.Errorf("its lists have more than the limit of %d entries in all", maxEntries)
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
