// Command dashboards writes the Grafana dashboards, here and into the chart.
// It is a module of its own, to keep the SDK out of the exporter's.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

const chartDir = "../deploy/helm/kube-auth-exporter/files/dashboards"

type file struct {
	path    string
	content []byte
}

func main() {
	if err := write(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func write() error {
	files, err := generate()
	if err != nil {
		return err
	}
	for _, f := range files {
		if err := os.WriteFile(f.path, f.content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func generate() ([]file, error) {
	var files []file
	for _, builder := range []*dashboard.DashboardBuilder{fleet(), overview(), permissions(), certificates()} {
		built, err := builder.Build()
		if err != nil {
			return nil, err
		}
		for i, item := range built.Panels {
			item.Panel.Id = new(uint32(i + 1))
		}
		content, err := json.MarshalIndent(built, "", "  ")
		if err != nil {
			return nil, err
		}
		content = append(content, '\n')
		name := *built.Uid + ".json"
		files = append(files, file{name, content}, file{filepath.Join(chartDir, name), content})
	}
	return files, nil
}
