package kube

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	metricsPath = "/metrics"
	// These bound the total size of the lines that are parsed.
	maxServerMetrics, maxPodMetrics = 64 << 10, 16 << 20
)

// Metrics returns the API server's own samples of these names. It holds no other line in memory.
func (c *Client) Metrics(ctx context.Context, names ...string) (model.Vector, error) {
	return readMetrics(ctx, c.pathRequest(metricsPath), pathNeed(metricsPath), maxServerMetrics, names)
}

// PodMetrics is Metrics for a pod, through the API server's proxy. target is "scheme:pod:port".
func (c *Client) PodMetrics(
	ctx context.Context, namespace, target, urlPath string, names ...string,
) (model.Vector, error) {
	need := report.Request{Verb: "get", Resource: "pods/proxy", Namespace: namespace}
	request := c.pathRequest(path.Join("/api/v1/namespaces", namespace, "pods", target, "proxy", path.Clean("/"+urlPath)))
	return readMetrics(ctx, request, need, maxPodMetrics, names)
}

func readMetrics(
	ctx context.Context, request *rest.Request, need report.Request, limit int, names []string,
) (model.Vector, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	body, err := request.SetHeader("Accept", "text/plain").Stream(ctx)
	if err != nil {
		return nil, requestError(need, err)
	}
	defer body.Close()
	var kept bytes.Buffer
	lines := bufio.NewScanner(body)
	for lines.Scan() && kept.Len() < limit {
		if end := bytes.IndexAny(lines.Bytes(), "{ "); end > 0 && slices.Contains(names, string(lines.Bytes()[:end])) {
			kept.WriteString(lines.Text() + "\n")
		}
	}
	if err := lines.Err(); err != nil {
		return nil, requestError(need, err)
	} else if kept.Len() >= limit {
		return nil, requestError(need, fmt.Errorf("%w of %d KiB of samples", ErrTooMany, limit>>10))
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&kept)
	if err != nil {
		return nil, requestError(need, err)
	}
	return expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
}
