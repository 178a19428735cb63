package scenario

import (
	"encoding/csv"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

const releasesDir = "../../../shared/releases"

// release is one add-on's manifests, as its makers ship them.
type release struct{ file, name, option, namespace, text string }

// table returns the rows below a file's heading.
func table(t *testing.T, name string) [][]string {
	t.Helper()
	file, err := os.Open(filepath.Join(releasesDir, name))
	if errors.Is(err, fs.ErrNotExist) {
		t.Skipf("%s is absent: add-ons' own manifests are not part of this repository", releasesDir)
	}
	must(t, err)
	defer file.Close()
	reader := csv.NewReader(file)
	reader.Comma, reader.LazyQuotes = '\t', true
	rows, err := reader.ReadAll()
	must(t, err)
	return rows[1:]
}

// releases has each add-on's in the order of their versions.
func releases(t *testing.T) []release {
	t.Helper()
	var all []release
	for _, row := range table(t, "index.tsv") {
		text, err := os.ReadFile(filepath.Join(releasesDir, row[0]))
		must(t, err)
		all = append(all, release{file: row[0], name: row[1], option: row[3], namespace: row[4], text: string(text)})
	}
	return all
}

// install makes r's objects as Helm would.
func (f *fixture) install(r release) {
	objects := f.parse(r.namespace, r.text)
	for _, o := range objects {
		if o.Role != nil {
			o.Role.Annotations = rbac.Tags("meta.helm.sh/release-name=" + r.name + "&meta.helm.sh/release-namespace=" + r.namespace)
		} else if o.Workload != nil {
			o.Workload.Release = rbac.Release{Kind: "Helm release", Namespace: r.namespace, Name: r.name}
		}
	}
	f.put(objects)
}

// TestEveryReleaseIsSilent gives every guess its chance.
func TestEveryReleaseIsSilent(t *testing.T) {
	e := configure(t, "")
	for _, r := range releases(t) {
		if r.option == "ownsa" {
			continue // Its account is made outside the chart.
		}
		f := newFixture(t, e)
		f.install(r)
		for _, root := range f.check().roots() {
			t.Errorf("%s: %s: %s", r.file, headline(root), root.FaultyObject)
		}
	}
}

// TestTheNewestReleasesAreReadyForAnUpgrade holds the guesses of a prediction against real add-ons.
func TestTheNewestReleasesAreReadyForAnUpgrade(t *testing.T) {
	newest := map[string]release{}
	for _, r := range releases(t) {
		if r.option == "-" {
			newest[r.name] = r
		}
	}
	f := newFixtureAt(t, configure(t, ""), 29)
	for _, r := range newest {
		f.install(r)
	}
	for _, root := range f.predict(37).roots() {
		t.Errorf("%s: %s", headline(root), root.Message)
	}
}
