// Command docgen writes docs/metrics.md from the code that it describes.
package main

//go:generate go run .

import (
	"bytes"
	_ "embed"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"text/template"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/collector"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/server"
)

// Both go generate and go test run in this directory.
const (
	manualPath  = "../../docs/metrics.md"
	reasonsPath = "../../internal/report/reason.go"
)

//go:embed metrics.md.tmpl
var manualTemplate string

func main() {
	text, err := manual()
	if err == nil {
		err = os.WriteFile(manualPath, text, 0o644)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "docgen:", err)
		os.Exit(1)
	}
}

func manual() ([]byte, error) {
	own, err := exporterFamilies()
	if err != nil {
		return nil, err
	}
	source, err := os.ReadFile(reasonsPath)
	if err != nil {
		return nil, err
	}
	reasons, err := parseReasons(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", reasonsPath, err)
	}
	page, err := template.New("metrics.md").Parse(manualTemplate)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = page.Execute(&text, struct {
		Findings, Exporter []collector.Family
		Reasons            []reasonGroup
	}{collector.Families(), own, reasons})
	return text.Bytes(), err
}

// exporterFamilies scrapes the metrics that are there without any Report.
func exporterFamilies() ([]collector.Family, error) {
	gathered, err := server.NewRegistry(server.NewReloader(nil, time.Now, slog.New(slog.DiscardHandler))).Gather()
	if err != nil {
		return nil, err
	}
	var families []collector.Family
	for _, metric := range gathered {
		if !strings.HasPrefix(metric.GetName(), "kubeauth_") {
			continue
		}
		family := collector.Family{Name: metric.GetName(), Help: metric.GetHelp()}
		for _, label := range metric.GetMetric()[0].GetLabel() {
			family.Labels = append(family.Labels, label.GetName())
		}
		families = append(families, family)
	}
	return families, nil
}
