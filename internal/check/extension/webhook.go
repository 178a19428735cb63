package extension

import (
	"bytes"
	"context"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Webhooks checks that the API server can verify its admission and conversion
// webhooks. It is an engine.Reactive.
type Webhooks struct {
	*verifier
	definitions definitions
	// batchSize is how many unreachable or new servers one call probes.
	batchSize int
	more      chan struct{}

	// These are from the last Run.
	backends []Backend
	unlisted []report.Result
	queue    probeQueue
}

// NewWebhooks returns the check. A continuous one reports while servers still wait their turn.
func NewWebhooks(client *kube.Client, continuous bool, now func() time.Time) *Webhooks {
	c := &Webhooks{
		verifier: newVerifier(client, now), definitions: definitions{}, batchSize: math.MaxInt, more: make(chan struct{}, 1),
	}
	if continuous {
		c.batchSize = maxProbes
	}
	return c
}

// Changed receives while servers are waiting.
func (c *Webhooks) Changed() <-chan struct{} { return c.more }

// Name implements engine.Check.
func (*Webhooks) Name() string { return report.CheckWebhook }

// configuration has the fields that both kinds of configuration share.
type configuration struct {
	Metadata struct {
		Name        string
		Annotations injection
	}
	Webhooks []webhook
}

type webhook struct {
	Name          string
	FailurePolicy string
	Rules         []struct{}
	ClientConfig  clientConfig
}

type clientConfig struct {
	URL      string
	Service  *Service
	CABundle []byte
}

// Run implements engine.Check.
func (c *Webhooks) Run(ctx context.Context, p *plan.Plan) report.Findings {
	backends, failures := installedWebhooks(ctx, c.client, p.Disabled)
	c.unlisted = nil
	for _, err := range failures {
		c.unlisted = append(c.unlisted, kube.RequestFailed(report.ExporterKey(), err))
	}
	if err := c.definitions.refresh(ctx, c.client); err != nil {
		key := report.Key{Check: report.CheckWebhook, Component: apiServer, Target: "conversion webhooks"}
		c.unlisted = append(c.unlisted, kube.SkipIfForbidden(key, err))
	} else {
		backends = append(backends, c.definitions.backends(p.Disabled)...)
	}
	c.backends = backends
	return c.probeNext(ctx, p, c.queue.update(serversOf(backends)))
}

// Refresh probes the next servers that are waiting.
func (c *Webhooks) Refresh(ctx context.Context, p *plan.Plan) report.Findings {
	return c.probeNext(ctx, p, nil)
}

func (c *Webhooks) probeNext(ctx context.Context, p *plan.Plan, answering []Server) report.Findings {
	maps.Copy(c.queue.seen, c.probeAll(ctx, append(answering, c.queue.take(c.batchSize)...)))
	if len(c.queue.waiting) > 0 {
		parallel.Signal(c.more)
	}
	findings := c.judgeAll(p, c.backends, c.queue.seen)
	findings.Results = mergeUnreachable(slices.Concat(c.unlisted, findings.Results))
	return findings
}

func installedWebhooks(ctx context.Context, client *kube.Client, disabled []string) ([]Backend, []error) {
	var backends []Backend
	var failures []error
	for _, kind := range []string{"mutatingwebhookconfiguration", "validatingwebhookconfiguration"} {
		resource := schema.GroupVersionResource{Group: "admissionregistration.k8s.io", Version: "v1", Resource: kind + "s"}
		err := kube.EachJSON(ctx, client, kube.Listing{Resource: resource, Limit: maxObjects}, func(found configuration) {
			if !slices.Contains(disabled, found.Metadata.Name) {
				backends = append(backends, found.backends(kind)...)
			}
		})
		if err != nil {
			failures = append(failures, err)
		}
	}
	return backends, failures
}

// backends returns one Backend for each set of webhooks with the same server and caBundle.
// It is named after the first webhook of the set.
func (c configuration) backends(kind string) []Backend {
	var backends []Backend
	var members [][]webhook
	for _, hook := range c.Webhooks {
		server, ok := hook.ClientConfig.server()
		if !ok || len(hook.Rules) == 0 {
			continue // It is never called.
		}
		bundle := hook.ClientConfig.CABundle
		i := slices.IndexFunc(backends, func(b Backend) bool {
			return b.Server == server && bytes.Equal(b.CABundle, bundle)
		})
		if i >= 0 {
			members[i] = append(members[i], hook)
			continue
		}
		target := kind + "/" + c.Metadata.Name + "/" + hook.Name
		members = append(members, []webhook{hook})
		backends = append(backends, Backend{
			Key:    report.Key{Check: report.CheckWebhook, Component: c.Metadata.Name, Target: target},
			Server: server, CABundle: bundle, Source: target + "#caBundle", injection: c.Metadata.Annotations,
		})
	}
	for i := range backends {
		backends[i].Severity, backends[i].Impact = severityAndImpact(members[i])
	}
	return backends
}

func (c clientConfig) server() (Server, bool) {
	if service := c.Service; service != nil {
		return atService(*service), true
	}
	u, err := url.Parse(c.URL)
	if err != nil {
		return Server{}, false
	}
	return atURL(u), true
}

// severityAndImpact says what happens when hooks cannot be called.
func severityAndImpact(hooks []webhook) (report.Status, string) {
	name := func(w webhook) string { return strconv.Quote(w.Name) }
	strict := slices.DeleteFunc(slices.Clone(hooks), func(w webhook) bool { return w.FailurePolicy == "Ignore" })
	if len(strict) > 0 {
		return report.Failing,
			"The API server rejects every request that matches " + report.List(strict, name) + " (failurePolicy: Fail)."
	}
	return report.Warning,
		"Requests are admitted without passing through " + report.List(hooks, name) + " (failurePolicy: Ignore)."
}

// maxUnreachable is how many unreachable webhooks are listed one by one.
const maxUnreachable = 20

// mergeUnreachable replaces many results about unreachable servers with one. Behind a network
// policy, all servers are unreachable. A fault in a caBundle keeps its own result.
func mergeUnreachable(results []report.Result) []report.Result {
	var unreachable, others []report.Result
	for _, result := range results {
		if result.Status == report.Skipped && result.Reason == report.ReasonUnreachable {
			unreachable = append(unreachable, result)
		} else {
			others = append(others, result)
		}
	}
	if len(unreachable) <= maxUnreachable {
		return results
	}
	names := report.List(unreachable, func(r report.Result) string { return r.Component })
	all := skipped(report.ReasonUnreachable,
		"%d webhooks cannot be reached from here, so only their caBundles are checked: %s. The first: %s",
		len(unreachable), names, unreachable[0].Message)
	all.Key = report.Key{Check: report.CheckWebhook, Component: "webhooks", Target: "unreachable servers"}
	return append(others, all)
}
