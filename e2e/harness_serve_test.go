//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

// exporter is a running `serve`.
type exporter struct {
	*lab.Process
	address string
}

// startExporter returns once the exporter is ready.
func startExporter(t *testing.T, args ...string) exporter {
	t.Helper()
	port, err := lab.FreePort()
	must(t, err)
	dir, e := t.TempDir(), exporter{address: fmt.Sprintf("127.0.0.1:%d", port)}
	e.Process, err = lab.StartProcess(lab.Command{
		Path:    binary,
		Args:    append([]string{"serve", "--web.listen-address=" + e.address}, args...),
		Env:     append(lab.Thrift(), "HOME="+dir, "KUBECONFIG=", "KUBERNETES_SERVICE_HOST="),
		LogPath: filepath.Join(dir, "exporter.log"),
	})
	must(t, err)
	t.Cleanup(func() {
		e.Kill()
		if requireNoPanic(t, e.Log()); t.Failed() {
			t.Logf("the exporter's log:\n%s", e.Log())
		}
	})
	must(t, e.WaitUntil(t.Context(), func(ctx context.Context) error {
		_, err := e.request(ctx, http.MethodGet, "/-/ready")
		return err
	}))
	pinFirstScrape(t, args, e)
	return e
}

// serve runs the cluster scope as the admin.
func (c cluster) serve(t *testing.T, args ...string) exporter {
	t.Helper()
	return startExporter(t, append([]string{"--kubeconfig", c.Kubeconfig}, args...)...)
}

// request returns the body, and an error unless the status is 200.
func (e exporter) request(ctx context.Context, method, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+e.address+path, nil)
	if err != nil {
		return "", err
	}
	if lab.Thrifty() {
		request.Header.Set("Accept-Encoding", "identity") // Waits poll, and gzip would be much of their cost.
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, body)
	}
	return string(body), err
}

func (e exporter) get(t *testing.T, path string) string {
	t.Helper()
	body, err := e.request(t.Context(), http.MethodGet, path)
	must(t, err)
	return body
}

func (e exporter) scrape(t *testing.T) samples {
	t.Helper()
	return parseSamples(t, e.get(t, "/metrics"))
}

// await scrapes until the series that match all have value, and there is one.
func (e exporter) await(t *testing.T, value float64, name string, labelPairs ...string) samples {
	t.Helper()
	var scraped samples
	eventually(t, fmt.Sprintf("%s%q is %v", name, labelPairs, value), func() error {
		scraped = e.scrape(t)
		found := scraped.series(name, labelPairs...)
		if len(found) == 0 || len(found.valued(value)) != len(found) {
			return fmt.Errorf("got %v, with problems %v", found, scraped.series("kubeauth_problem"))
		}
		return nil
	})
	if len(labelPairs) > 0 { // Otherwise the first series to appear ends the wait.
		pinAwaited(t, scraped.series(name, labelPairs...))
	}
	return scraped
}

// awaitSilence scrapes until there is no problem.
func (e exporter) awaitSilence(t *testing.T) samples {
	t.Helper()
	var scraped samples
	eventually(t, "there is no problem", func() error {
		scraped = e.scrape(t)
		if problems := scraped.series("kubeauth_problem"); len(problems) > 0 {
			return fmt.Errorf("got %v", problems)
		}
		return nil
	})
	return scraped
}

// samples is one scrape, or a part of it.
type samples []*model.Sample

func parseSamples(t *testing.T, exposition string) samples {
	t.Helper()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(exposition))
	must(t, err)
	var all samples
	for _, family := range families {
		vector, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)
		must(t, err)
		all = append(all, vector...)
	}
	return all
}

// series selects by metric name, and by label names each followed by its value.
func (s samples) series(name string, labelPairs ...string) samples {
	labelPairs = append([]string{model.MetricNameLabel, name}, labelPairs...)
	return s.filter(func(sample *model.Sample) bool {
		for i := 0; i < len(labelPairs); i += 2 {
			if string(sample.Metric[model.LabelName(labelPairs[i])]) != labelPairs[i+1] {
				return false
			}
		}
		return true
	})
}

func (s samples) valued(value float64) samples {
	return s.filter(func(sample *model.Sample) bool { return float64(sample.Value) == value })
}

func (s samples) filter(keep func(*model.Sample) bool) samples {
	var kept samples
	for _, sample := range s {
		if keep(sample) {
			kept = append(kept, sample)
		}
	}
	return kept
}

func (s samples) sum() (total float64) {
	for _, sample := range s {
		total += float64(sample.Value)
	}
	return total
}
