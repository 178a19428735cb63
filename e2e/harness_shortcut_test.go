//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// Starting kubectl costs far more than the request that it sends. So the commonest requests are sent from here,
// as kubectl would send them. Whatever is unknown here, or fails, is left to kubectl.

const rbacV1 = "rbac.authorization.k8s.io/v1"

// plainKinds have no finalizer or grace period, so kubectl would not have to wait for a deletion.
var plainKinds = map[string]string{
	"clusterrole": rbacV1, "clusterrolebinding": rbacV1, "role": rbacV1, "rolebinding": rbacV1,
	"configmap": "v1", "secret": "v1", "serviceaccount": "v1",
	"daemonset": "apps/v1", "deployment": "apps/v1", "statefulset": "apps/v1",
}

var patchTypes = map[string]string{
	"":      "application/strategic-merge-patch+json",
	"json":  "application/json-patch+json",
	"merge": "application/merge-patch+json",
}

// collectionPath serves for plainKinds, namespaces, nodes and pods.
func collectionPath(apiVersion, kind, namespace string) string {
	root := "/apis/" + apiVersion
	if apiVersion == "v1" {
		root = "/api/v1"
	}
	if isNamespaced(kind) {
		root += "/namespaces/" + namespace
	}
	return root + "/" + kind + "s"
}

func isNamespaced(kind string) bool {
	return !slices.Contains([]string{"clusterrole", "clusterrolebinding", "namespace", "node"}, kind)
}

// kubectlLine is a command line. A flag with no value has an empty one.
type kubectlLine struct {
	words []string
	flags map[string]string
}

func parseKubectl(args []string) kubectlLine {
	line := kubectlLine{flags: map[string]string{}}
	for i := 0; i < len(args); i++ {
		name, value, hasValue := strings.Cut(args[i], "=")
		if !strings.HasPrefix(name, "-") {
			line.words = append(line.words, args[i])
			continue
		}
		if name == "-n" {
			name = "--namespace"
		}
		if !hasValue && i+1 < len(args) && slices.Contains([]string{"--namespace", "--raw", "-p"}, name) {
			i++
			value = args[i]
		}
		line.flags[name] = value
	}
	return line
}

// is reports whether the command is verb, with no flags but these and the namespace.
func (l kubectlLine) is(verb string, flags ...string) bool {
	for name := range l.flags {
		if name != "--namespace" && !slices.Contains(flags, name) {
			return false
		}
	}
	return len(l.words) > 0 && l.words[0] == verb
}

// paths returns those of the objects named as KIND NAME... or KIND/NAME..., or nil unless all are of these kinds.
func (l kubectlLine) paths(kinds map[string]string) (paths []string) {
	objects, shared := l.words[1:], ""
	if len(objects) > 1 && kinds[objects[0]] != "" {
		objects, shared = objects[1:], objects[0]+"/"
	}
	for _, object := range objects {
		kind, name, _ := strings.Cut(shared+object, "/")
		if kinds[kind] == "" || name == "" || strings.ContainsAny(name, "/?#% \n") {
			return nil
		}
		paths = append(paths, collectionPath(kinds[kind], kind, cmp.Or(l.flags["--namespace"], "default"))+"/"+name)
	}
	return paths
}

// shortcut does what kubectl would, if it can. Only a get has output.
func (c cluster) shortcut(t *testing.T, args []string) (output string, done bool) {
	t.Helper()
	ctx, line, admin := t.Context(), parseKubectl(args), newDirectClient(t, c.Config())
	switch {
	case line.is("get", "--raw") && line.flags["--raw"] != "":
		answer, err := admin.exchange(ctx, http.Header{}, http.MethodGet, line.flags["--raw"], nil)
		return string(answer), err == nil
	case line.is("patch", "--type", "--subresource", "-p"):
		kinds := map[string]string{"node": "v1", "pod": "v1"}
		maps.Copy(kinds, plainKinds)
		if paths := line.paths(kinds); len(paths) == 1 {
			header := http.Header{"Content-Type": {patchTypes[line.flags["--type"]]}}
			target := path.Join(paths[0], line.flags["--subresource"]) + "?fieldManager=kubectl-patch"
			_, err := admin.exchange(ctx, header, http.MethodPatch, target, []byte(line.flags["-p"]))
			return "", err == nil
		}
	case line.is("delete", "--wait", "--ignore-not-found"):
		_, mayBeAbsent := line.flags["--ignore-not-found"]
		paths := line.paths(plainKinds)
		for i, target := range paths {
			err := admin.call(ctx, http.MethodDelete, target+"?propagationPolicy=Background", nil, nil)
			if err != nil && (i == 0 || mayBeAbsent) {
				return "", false
			}
			must(t, err) // kubectl would stumble over those that have gone.
		}
		return "", paths != nil
	}
	return "", false
}

// applyNew creates a manifest's objects as kubectl apply does, up to the first that exists or is of another kind.
// It returns that one and the rest.
func (c cluster) applyNew(t *testing.T, manifest string) (rest string) {
	t.Helper()
	admin := newDirectClient(t, c.Config())
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest)); ; {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return rest
		}
		must(t, err)
		isEmpty := len(document) == 0 || string(document) == "null"
		if !isEmpty && (rest != "" || !admin.applyNew(t.Context(), document)) {
			rest += "---\n" + string(document) + "\n"
		}
	}
}

func (d directClient) applyNew(ctx context.Context, document []byte) (done bool) {
	var object unstructured.Unstructured
	if object.UnmarshalJSON(document) != nil {
		return false
	}
	kind := strings.ToLower(object.GetKind())
	if plainKinds[kind] == "" && kind != "namespace" && kind != "pod" || object.GetName() == "" {
		return false
	}
	if isNamespaced(kind) {
		object.SetNamespace(cmp.Or(object.GetNamespace(), "default"))
	} else {
		object.SetNamespace("")
	}
	annotations := map[string]string{}
	maps.Copy(annotations, object.GetAnnotations())
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	isBare := len(annotations)+len(object.GetLabels()) == 0
	object.SetAnnotations(annotations)
	applied, err := object.MarshalJSON()
	if err != nil {
		return false
	}
	annotations[corev1.LastAppliedConfigAnnotation] = string(applied)
	object.SetAnnotations(annotations)

	collection := collectionPath(object.GetAPIVersion(), kind, object.GetNamespace())
	if d.call(ctx, http.MethodPost, collection+"?fieldManager=kubectl-client-side-apply", &object, nil) == nil {
		return true
	}
	// Many manifests repeat a namespace or an account that is only a name.
	var live metav1.PartialObjectMetadata
	return isBare && len(object.Object) == len([]string{"apiVersion", "kind", "metadata"}) &&
		d.call(ctx, http.MethodGet, collection+"/"+object.GetName(), nil, &live) == nil &&
		live.Annotations[corev1.LastAppliedConfigAnnotation] == string(applied)
}
