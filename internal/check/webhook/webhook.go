// Package webhook checks that the API server can verify its admission webhooks.
package webhook

import (
	"bytes"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/backend"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Check is an engine.Check.
type Check struct {
	client   *kube.Client
	verifier *backend.Verifier
}

// New returns the check.
func New(client *kube.Client, now func() time.Time) *Check {
	return &Check{client: client, verifier: backend.NewVerifier(client, now)}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckWebhook }

// configuration has the fields that both kinds of configuration share.
type configuration struct {
	Metadata struct{ Name string }
	Webhooks []webhook
}

type webhook struct {
	Name          string
	FailurePolicy string
	Rules         []struct{}
	ClientConfig  struct {
		URL      string
		Service  *backend.Service
		CABundle []byte
	}
}

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	var findings report.Findings
	var backends []backend.Backend
	for _, kind := range []string{"mutatingwebhookconfiguration", "validatingwebhookconfiguration"} {
		resource := schema.GroupVersionResource{Group: "admissionregistration.k8s.io", Version: "v1", Resource: kind + "s"}
		configurations, err := kube.ListJSON[configuration](ctx, c.client, resource)
		if err != nil {
			key := report.Key{Check: report.CheckWebhook, Component: report.ExporterKey().Component, Target: resource.Resource}
			findings.Results = append(findings.Results, kube.Blind(key, err))
		}
		for _, found := range configurations {
			if !slices.Contains(p.Disabled, found.Metadata.Name) {
				backends = append(backends, found.backends(kind)...)
			}
		}
	}
	findings.Add(c.verifier.Verify(ctx, p, backends))
	return findings
}

// backends has one for each set of webhooks that share a server and a bundle.
// It is named for the first of them.
func (c configuration) backends(kind string) []backend.Backend {
	var backends []backend.Backend
	var members [][]webhook
	for _, hook := range c.Webhooks {
		server, ok := hook.server()
		if !ok || len(hook.Rules) == 0 {
			continue // It is never called.
		}
		bundle := hook.ClientConfig.CABundle
		i := slices.IndexFunc(backends, func(b backend.Backend) bool { return b.Server == server && bytes.Equal(b.CABundle, bundle) })
		if i >= 0 {
			members[i] = append(members[i], hook)
			continue
		}
		target := kind + "/" + c.Metadata.Name + "/" + hook.Name
		members = append(members, []webhook{hook})
		backends = append(backends, backend.Backend{
			Key:    report.Key{Check: report.CheckWebhook, Component: c.Metadata.Name, Target: target},
			Server: server, CABundle: bundle, Source: target + "#caBundle",
		})
	}
	for i := range backends {
		backends[i].Severity, backends[i].Impact = stakes(members[i])
	}
	return backends
}

func (w webhook) server() (backend.Server, bool) {
	if service := w.ClientConfig.Service; service != nil {
		return backend.AtService(*service), true
	}
	u, err := url.Parse(w.ClientConfig.URL)
	if err != nil {
		return backend.Server{}, false
	}
	return backend.AtURL(u), true
}

// stakes says what follows when hooks cannot be called.
func stakes(hooks []webhook) (report.Status, string) {
	name := func(w webhook) string { return strconv.Quote(w.Name) }
	strict := slices.DeleteFunc(slices.Clone(hooks), func(w webhook) bool { return w.FailurePolicy == "Ignore" })
	if len(strict) > 0 {
		return report.Failing, fmt.Sprintf("The API server rejects every request that matches %s (failurePolicy: Fail).", pki.List(strict, name))
	}
	return report.Warning, fmt.Sprintf("Requests are admitted without passing through %s (failurePolicy: Ignore).", pki.List(hooks, name))
}
