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

// TestEveryReleaseIsSilent installs each as Helm would, so that every guess has its chance.
func TestEveryReleaseIsSilent(t *testing.T) {
	index, err := os.Open(filepath.Join(releasesDir, "index.tsv"))
	if errors.Is(err, fs.ErrNotExist) {
		t.Skipf("%s is absent: add-ons' own manifests are not part of this repository", releasesDir)
	}
	must(t, err)
	defer index.Close()
	reader := csv.NewReader(index)
	reader.Comma, reader.LazyQuotes = '\t', true
	rows, err := reader.ReadAll()
	must(t, err)
	e := configure(t, "")
	for _, row := range rows[1:] {
		file, name, option, namespace := row[0], row[1], row[3], row[4]
		if option == "ownsa" {
			continue // Its account is made outside the chart.
		}
		text, err := os.ReadFile(filepath.Join(releasesDir, file))
		must(t, err)
		f := newFixture(t, e)
		objects := f.parse(namespace, string(text))
		for _, o := range objects {
			if o.Role != nil {
				o.Role.Annotations = rbac.Tags("meta.helm.sh/release-name=" + name + "&meta.helm.sh/release-namespace=" + namespace)
			} else if o.Workload != nil {
				o.Workload.Release = rbac.Release{Kind: "Helm release", Namespace: namespace, Name: name}
			}
		}
		f.put(objects)
		for _, root := range f.check().roots() {
			t.Errorf("%s: %s: %s", file, headline(root), root.Culprit)
		}
	}
}
