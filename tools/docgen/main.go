// Command docgen writes the references for metrics and the configuration from the code that they describe.
package main

//go:generate go run .

import (
	"bytes"
	"embed"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"text/template"
	"time"

	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/collector"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/server"
)

// Both go generate and go test run in this directory.
const (
	docsDir     = "../../docs/"
	reasonsPath = "../../internal/report/reason.go"
	schemaDir   = "../../internal/config"
)

//go:embed *.tmpl
var templates embed.FS

var pages = map[string]func() ([]byte, error){
	"metrics.md":          metricsPage,
	"config-reference.md": configPage,
}

func main() {
	for name, page := range pages {
		text, err := page()
		if err == nil {
			err = os.WriteFile(docsDir+name, text, 0o644)
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "docgen:", err)
			os.Exit(1)
		}
	}
}

func render[Data any](name string, data Data) ([]byte, error) {
	days := func(d model.Duration) string { return fmt.Sprintf("%dd", time.Duration(d)/(24*time.Hour)) }
	page, err := template.New(name).Funcs(template.FuncMap{"days": days}).ParseFS(templates, name)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = page.Execute(&text, data)
	return text.Bytes(), err
}

func configPage() ([]byte, error) {
	types, err := parseSchema(schemaDir)
	if err != nil {
		return nil, err
	}
	text, err := render("config-reference.md.tmpl", struct {
		Schema  schema
		Default *config.Config
	}{types, config.Default()})
	if err != nil {
		return nil, err
	}
	return text, types.checkNamedIn(string(text))
}

func metricsPage() ([]byte, error) {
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
	return render("metrics.md.tmpl", struct {
		Findings, Exporter []collector.Family
		Reasons            []reasonGroup
	}{collector.Families(), own, reasons})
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
