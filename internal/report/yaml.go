package report

import (
	"maps"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// YAML returns a document for each object.
func YAML(objects ...runtime.Object) string {
	var text strings.Builder
	cache := scalars{}
	for i, object := range objects {
		if i > 0 {
			text.WriteString("---\n")
		}
		// An encoder keeps everything that it has written in memory, so each object gets a new one.
		encoder := yaml.NewEncoder(&text)
		encoder.SetIndent(2)
		encoder.CompactSeqIndent()
		// The API types have only JSON tags, so they are converted first. That cannot fail for these objects,
		// which hold only strings.
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		utilruntime.Must(err)
		utilruntime.Must(encoder.Encode(cache.nodeOf(content)))
	}
	return text.String()
}

// scalars caches the node of each string, because the library is slow to choose a quoting style.
type scalars map[string]*yaml.Node

// nodeOf converts value, with each list of scalars and each map of labels or annotations on one line.
func (s scalars) nodeOf(value any) *yaml.Node {
	node := &yaml.Node{}
	switch v := value.(type) {
	case map[string]any:
		node.Kind = yaml.MappingNode
		for _, key := range slices.Sorted(maps.Keys(v)) {
			child := s.nodeOf(v[key])
			if child.Kind == yaml.MappingNode && (key == "labels" || key == "annotations") {
				child.Style = yaml.FlowStyle
			}
			node.Content = append(node.Content, s.nodeOf(key), child)
		}
	case []any:
		node.Kind = yaml.SequenceNode
		for _, item := range v {
			if node.Content = append(node.Content, s.nodeOf(item)); node.Content[0].Kind == yaml.ScalarNode {
				node.Style = yaml.FlowStyle
			}
		}
	case string:
		if s[v] == nil {
			s[v] = scalarOf(v)
		}
		return s[v]
	default:
		utilruntime.Must(node.Encode(v))
	}
	return node
}

// scalarOf quotes text that spans lines, which could otherwise end a here-document.
func scalarOf(text string) *yaml.Node {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		text = strings.ToValidUTF8(text, "\uFFFD")
		return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: text}
	}
	node := &yaml.Node{}
	utilruntime.Must(node.Encode(text))
	return node
}
