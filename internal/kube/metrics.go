package kube

import (
	"bufio"
	"bytes"
	"context"
	"maps"
	"slices"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	metricsPath = "/metrics"
	// maxMetricsKept bounds the lines that Metrics parses.
	maxMetricsKept = 64 << 10
)

// Metrics returns the API server's own samples of these names. It holds no other line in memory.
func (c *Client) Metrics(ctx context.Context, names ...string) (model.Vector, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	need := report.Request{Verb: "get", Resource: metricsPath}
	body, err := c.pathRequest(need.Resource).SetHeader("Accept", "text/plain").Stream(ctx)
	if err != nil {
		return nil, requestError(need, err)
	}
	defer body.Close()
	var kept bytes.Buffer
	lines := bufio.NewScanner(body)
	for lines.Scan() && kept.Len() < maxMetricsKept {
		if end := bytes.IndexAny(lines.Bytes(), "{ "); end > 0 && slices.Contains(names, string(lines.Bytes()[:end])) {
			kept.WriteString(lines.Text() + "\n")
		}
	}
	if err := lines.Err(); err != nil {
		return nil, requestError(need, err)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&kept)
	if err != nil {
		return nil, requestError(need, err)
	}
	return expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
}
