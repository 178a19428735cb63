// Package manifest reads Kubernetes manifests, and keeps the objects that affect access and trust. It keeps
// only the certificates of a Secret, and no error quotes the input.
// It is in the command layer, and may import any package but those of the output layer.
package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubejson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxSize limits the total input of one Set. The largest real charts are a quarter of this size.
const maxSize = 256 << 20

// ID names an object. The cluster-wide kinds have no namespace.
type ID struct{ Kind, Namespace, Name string }

func (id ID) String() string {
	return report.Escape(id.Kind + " " + strings.TrimPrefix(id.Namespace+"/"+id.Name, "/"))
}

// Set is the objects of some manifests. Of two with the same ID, the later one is kept.
type Set struct {
	// Namespace is for objects that name none.
	Namespace string
	Objects   map[ID]*Object
	// Hooks are kept separately, since a hook may have the same ID as another object.
	Hooks []*Object
	// Tool may be set by the caller. Reading a release that helm printed as JSON sets Tool and Revision.
	Tool     Tool
	Revision int
	// Count includes the objects of other kinds.
	Count int

	size int
}

// NewSet returns an empty Set.
func NewSet(namespace string) *Set { return &Set{Namespace: namespace, Objects: map[ID]*Object{}} }

// Read adds a file's objects. Its errors start with name and a line.
func (s *Set) Read(name string, file io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(file, int64(maxSize-s.size)+1))
	if err != nil {
		return err
	}
	if s.size += len(data); s.size > maxSize {
		return fmt.Errorf("%s: the manifests are larger than the limit of %d MiB", name, maxSize>>20)
	}
	return s.addAll(name, data)
}

func (s *Set) addAll(name string, data []byte) error {
	return eachDocument(name, data, func(d document) error { return s.add(d, metav1.TypeMeta{}) })
}

// head is the type and name that every object has.
type head struct {
	metav1.TypeMeta
	Metadata struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
	} `json:"metadata"`
}

// add reads one document. itemType is the default type of a List's items.
func (s *Set) add(d document, itemType metav1.TypeMeta) error {
	// Skip empty documents, and the digest that Helm prints ahead of a chart that it has pulled.
	isDigest := bytes.HasPrefix(d.content, []byte(`{"Digest":`)) && !bytes.Contains(d.content, []byte(`"kind"`))
	if string(d.content) == "null" || string(d.content) == "{}" || isDigest {
		return nil
	}
	var h head
	err := kubejson.Unmarshal(d.content, &h)
	h.Kind, h.APIVersion = cmp.Or(h.Kind, itemType.Kind), cmp.Or(h.APIVersion, itemType.APIVersion)
	isTemplate := placeholder.MatchString(h.Kind + h.APIVersion + h.Metadata.Name + h.Metadata.Namespace)
	var release helmRelease
	switch {
	case h.Kind == "" && json.Unmarshal(d.content, &release) == nil && release.Name != "" && release.Version > 0:
		return s.addRelease(d.at, release)
	case h.Kind == "Kustomization" && !strings.Contains(h.APIVersion, "fluxcd.io"):
		return fmt.Errorf("%s: this is a kustomization; give preflight the output of kubectl kustomize", d.at)
	case err != nil || h.Kind == "" || h.APIVersion == "" || isTemplate:
		return cmp.Or(d.unrendered(),
			fmt.Errorf("%s: this is not a Kubernetes object; expected an apiVersion, a kind and a name", d.at))
	case strings.HasSuffix(h.Kind, "List") && h.Metadata.Name == "":
		return s.addItems(d, h.TypeMeta)
	}
	s.Count++
	object, err := decode(h, s.Namespace, d.content)
	if typeErr, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("its field %s is of the wrong type", typeErr.Field) // The original may quote a number.
	}
	if err != nil {
		return cmp.Or(d.unrendered(), fmt.Errorf("%s: this is not a valid %s: %s", d.at, h.Kind, redact(err.Error())))
	}
	if object == nil {
		return nil
	}
	object.At = d.at
	if s.Tool.LifecycleOf(object.Meta).Hook {
		s.Hooks = append(s.Hooks, object)
	} else {
		s.Objects[object.ID] = object
	}
	return nil
}

func (s *Set) addItems(d document, kind metav1.TypeMeta) error {
	var list struct{ Items []json.RawMessage }
	if json.Unmarshal(d.content, &list) != nil {
		return fmt.Errorf("%s: the items of this List are not a list", d.at)
	}
	lines := d.itemLines()
	kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	for i, content := range list.Items {
		item := document{at: d.at, content: content}
		if i < len(lines) {
			item.at.Line = lines[i]
		}
		if err := s.add(item, kind); err != nil {
			return err
		}
	}
	return nil
}

// Sorted returns the objects in the order of their positions.
func (s *Set) Sorted() []*Object {
	return slices.SortedFunc(maps.Values(s.Objects), func(a, b *Object) int {
		return cmp.Or(cmp.Compare(a.At.File, b.At.File), cmp.Compare(a.At.Line, b.At.Line),
			cmp.Compare(a.String(), b.String()))
	})
}
