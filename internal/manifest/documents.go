package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"

	yamlnode "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// document is one YAML document or JSON value of a file.
type document struct {
	at report.Position
	// text is the document as written, and begins at line start. content is the same document as JSON.
	text, content []byte
	start         int
}

var (
	separator = regexp.MustCompile(`^(---|\.\.\.)(\s|$)`)
	// quoted matches where a parser's message quotes the input, which may be a Secret.
	quoted      = regexp.MustCompile("'[^']{2,}'|`.*`|\".*\"|invalid map key: .*")
	lineNumber  = regexp.MustCompile(`^yaml: line (\d+): `)
	helmSource  = regexp.MustCompile(`\A\s*# Source: (.+)`)
	placeholder = regexp.MustCompile(`\{\{|\$\{\w`)
)

// eachDocument reads YAML documents, or consecutive JSON values, as kubectl does.
func eachDocument(name string, data []byte, visit func(document) error) error {
	// YAML ends a line at a lone CR too, and a separator missed there would hide every later document.
	if bytes.Contains(data, []byte("\r")) {
		data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	begin, beginLine, offset, line := 0, 1, 0, 1
	flush := func() error {
		if text := data[begin:offset]; bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) && isJSON(text) {
			return eachValue(name, text, beginLine, visit)
		}
		return visitYAML(document{at: report.Position{File: name}, text: data[begin:offset], start: beginLine}, visit)
	}
	for text := range bytes.Lines(data) {
		if (text[0] == '-' || text[0] == '.') && separator.Match(text) {
			if err := flush(); err != nil {
				return err
			}
			begin, beginLine = offset+len("---"), line
		}
		offset, line = offset+len(text), line+1
	}
	return flush()
}

func isJSON(text []byte) bool {
	return json.NewDecoder(bytes.NewReader(text)).Decode(new(json.RawMessage)) == nil
}

func eachValue(name string, text []byte, line int, visit func(document) error) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	for {
		rest := text[decoder.InputOffset():]
		line += bytes.Count(rest[:len(rest)-len(bytes.TrimLeft(rest, " \t\r\n"))], []byte("\n"))
		var value json.RawMessage
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: this JSON object is incomplete", report.Position{File: name, Line: line})
		}
		at := report.Position{File: name, Line: line}
		if err := visit(document{at: at, text: value, content: value, start: line}); err != nil {
			return err
		}
		line += bytes.Count(value, []byte("\n"))
	}
}

func visitYAML(d document, visit func(document) error) error {
	d.at.Line = d.lineOf(func(line []byte) bool {
		line = bytes.TrimSpace(line)
		return len(line) > 0 && line[0] != '#'
	})
	if d.at.Line == 0 {
		return nil
	}
	if source := helmSource.FindSubmatch(d.text); source != nil {
		d.at.Template = string(source[1])
	}
	var err error
	// A leading comment stops the parser from mistaking flow-style YAML for JSON.
	if d.content, err = yaml.ToJSON(append([]byte("#\n"), d.text...)); err == nil {
		return visit(d)
	}
	if unrendered := d.unrendered(); unrendered != nil {
		return unrendered
	}
	message := err.Error()
	if match := lineNumber.FindStringSubmatch(message); match != nil {
		line, _ := strconv.Atoi(match[1])
		d.at.Line, message = max(d.at.Line, d.start+line-2), message[len(match[0]):]
	}
	return fmt.Errorf("%s: this is not valid YAML: %s%s", d.at, redact(message), report.YAMLHint(d.text, d.start))
}

func redact(message string) string { return quoted.ReplaceAllString(message, "…") }

// lineOf returns the number of the first line that matches, or 0.
func (d document) lineOf(matches func([]byte) bool) int {
	line := d.start
	for text := range bytes.Lines(d.text) {
		if matches(text) {
			return line
		}
		line++
	}
	return 0
}

// unrendered returns an error if d holds a template placeholder. Call it only for
// a document that is invalid anyway, since a valid one may hold templates as data.
func (d document) unrendered() error {
	line := d.lineOf(func(line []byte) bool {
		return !bytes.HasPrefix(bytes.TrimSpace(line), []byte("#")) && placeholder.Match(line)
	})
	if line == 0 {
		return nil
	}
	return fmt.Errorf("%s: this is an unrendered template; "+
		"give preflight the output of helm template, or of whatever fills it in",
		report.Position{File: d.at.File, Line: line})
}

// itemLines returns the line of each item of a List, or nil if the lines are unknown.
func (d document) itemLines() []int {
	var list struct{ Items []yamlnode.Node }
	if yamlnode.Unmarshal(d.text, &list) != nil {
		return nil
	}
	lines := make([]int, len(list.Items))
	for i, item := range list.Items {
		lines[i] = d.start + item.Line - 1
	}
	return lines
}
