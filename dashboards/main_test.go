package main

import (
	"bytes"
	"encoding/json"
	"image"
	"os"
	"testing"

	"github.com/grafana/grafana-foundation-sdk/go/cog/plugins"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

func TestCommittedDashboards(t *testing.T) {
	plugins.RegisterDefaultPlugins()
	files, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range files {
		t.Run(f.path, func(t *testing.T) {
			committed, err := os.ReadFile(f.path)
			if err != nil || !bytes.Equal(committed, f.content) {
				t.Fatalf("out of date; run make generate (%v)", err)
			}
			var d dashboard.Dashboard
			// The SDK reports success as a list of no errors, which is not nil.
			for _, err := range []error{new(dashboard.Dashboard).UnmarshalJSONStrict(committed), json.Unmarshal(committed, &d), d.Validate()} {
				if err != nil && err.Error() != "" {
					t.Fatal(err)
				}
			}
			checkPanels(t, d)
		})
	}
}

func checkPanels(t *testing.T, d dashboard.Dashboard) {
	t.Helper()
	var taken []image.Rectangle
	for _, item := range d.Panels {
		panel, at := item.Panel, item.Panel.GridPos
		area := image.Rect(int(at.X), int(at.Y), int(at.X+at.W), int(at.Y+at.H))
		for _, other := range taken {
			if area.Overlaps(other) {
				t.Errorf("%s at %v overlaps %v", *panel.Title, area, other)
			}
		}
		taken = append(taken, area)
		if area.Max.X > fullWidth {
			t.Errorf("%s leaves the grid", *panel.Title)
		}
		if *panel.Datasource.Uid != "${datasource}" {
			t.Errorf("%s has a fixed data source", *panel.Title)
		}
		if base := panel.FieldConfig.Defaults.Thresholds.Steps[0]; base.Value != nil || base.Color == "green" {
			t.Errorf("%s may show missing data in green", *panel.Title)
		}
	}
}
