package scenario

import (
	"os"
	"path/filepath"
	"testing"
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
			f.offline("default", text, text).require()
			f.apply(text)
			f.offline("default", text, text).require()
		})
	}
}
