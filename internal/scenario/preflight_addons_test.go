package scenario

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestAddonsPassPreflightAsTheirMakersShipThem(t *testing.T) {
	const dir = "../../../shared/addons"
	files, err := filepath.Glob(dir + "/*.yaml")
	if must(t, err); len(files) == 0 {
		t.Skipf("%s is absent: add-ons' own manifests are not part of this repository", dir)
	}
	e := configure(t, "")
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			content, err := os.ReadFile(file)
			must(t, err)
			f, text := newFixture(t, e), string(content)
			f.offline("default", text, "").require()
			f.apply(text)
			f.offline("default", text, text).require()
		})
	}
}

// TestPreflightAgreesWithServe upgrades real add-ons, every other one without its main binding.
func TestPreflightAgreesWithServe(t *testing.T) {
	byName := map[string][]release{}
	for _, r := range releases(t) {
		// These two are bundles of other add-ons.
		if r.option == "-" && r.name != "kube-prometheus" && r.name != "kube-prometheus-stack" {
			byName[r.name] = append(byName[r.name], r)
		}
	}
	e, broken := configure(t, ""), 0
	for i, name := range slices.Sorted(maps.Keys(byName)) {
		t.Run(name, func(t *testing.T) {
			f, versions := newFixture(t, e), byName[name]
			old, next := versions[len(versions)-2], versions[len(versions)-1]
			f.install(old)
			f.serve().require()

			objects, dropped := f.parse(next.namespace, next.text), ""
			if main := mainBindingOf(objects); i%2 == 1 && main != nil && f.bindings[main.Binding.Ref] != nil {
				lines := strings.SplitAfter(next.text, "\n")
				_, rest, _ := strings.Cut(strings.Join(lines[main.At.Line-1:], ""), "\n---\n")
				next.text, dropped = strings.Join(lines[:main.At.Line-1], "")+"---\n"+rest, main.String()
				objects = slices.DeleteFunc(objects, func(o *manifest.Object) bool { return o == main })
				broken++
			}
			predicted := f.offline(next.namespace, next.text, old.text)

			f.install(next)
			kinds := map[string]string{"ServiceAccount": "account", "Role": "role", "ClusterRole": "role", "RoleBinding": "binding", "ClusterRoleBinding": "binding"}
			for _, o := range f.parse(old.namespace, old.text) {
				kind := kinds[o.Kind]
				if o.Workload != nil {
					kind = "workload"
				}
				if kind != "" && !slices.ContainsFunc(objects, func(kept *manifest.Object) bool { return kept.ID == o.ID }) {
					f.remove(kind + " " + strings.TrimPrefix(o.Namespace+"/"+o.Name, "/"))
				}
			}
			served := f.serve()
			if dropped == "" {
				predicted.require()
				served.require()
				return
			}
			if predicted.Verdict() != report.Failing || len(served.roots()) == 0 {
				t.Errorf("without %s, preflight says:\n%s\nand serve:\n%s", dropped, predicted, served)
			}
			for _, root := range served.roots() {
				requireSays(t, root.Message, dropped+" is gone")
			}
		})
	}
	t.Logf("%d upgrades, of which %d are broken", len(byName), broken)
}

// mainBindingOf returns the ClusterRoleBinding with the most rules among those that name a workload's account.
func mainBindingOf(objects []*manifest.Object) (main *manifest.Object) {
	most := 0
	for _, o := range objects {
		if o.Kind != "ClusterRoleBinding" {
			continue
		}
		isUsed := slices.ContainsFunc(objects, func(w *manifest.Object) bool {
			return w.Workload != nil && slices.Contains(o.Binding.Users, w.Workload.User())
		})
		for _, r := range objects {
			if isUsed && r.Role != nil && r.Role.Ref == o.Binding.Role && len(r.Role.Rules) > most {
				main, most = o, len(r.Role.Rules)
			}
		}
	}
	return main
}
