package extension

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Webhooks checks that the API server can verify its admission and conversion
// webhooks. It is an engine.Reactive.
type Webhooks struct {
	*verifier
	definitions definitions
	// turn is how many silent or untried servers one call visits.
	turn int
	more chan struct{}

	// These are from the last Run.
	backends []Backend
	unlisted []report.Result
	rota     rota
}

// NewWebhooks returns the check. A continuous one reports while servers still wait their turn.
func NewWebhooks(client *kube.Client, continuous bool, now func() time.Time) *Webhooks {
	c := &Webhooks{verifier: newVerifier(client, now), definitions: definitions{}, turn: math.MaxInt, more: make(chan struct{}, 1)}
	if continuous {
		c.turn = maxVisits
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
	return c.takeTurn(ctx, p, c.rota.adopt(serversOf(backends)))
}

// Refresh visits the next servers that are waiting.
func (c *Webhooks) Refresh(ctx context.Context, p *plan.Plan) report.Findings {
	return c.takeTurn(ctx, p, nil)
}

func (c *Webhooks) takeTurn(ctx context.Context, p *plan.Plan, answering []Server) report.Findings {
	maps.Copy(c.rota.seen, c.visitAll(ctx, append(answering, c.rota.take(c.turn)...)))
	if len(c.rota.waiting) > 0 {
		select {
		case c.more <- struct{}{}:
		default:
		}
	}
	findings := c.judgeAll(p, c.backends, c.rota.seen)
	findings.Results = foldUnreachable(slices.Concat(c.unlisted, findings.Results))
	return findings
}

func installedWebhooks(ctx context.Context, client *kube.Client, disabled []string) (backends []Backend, failures []error) {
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

// backends has one for each set of webhooks that share a server and a bundle.
// It is named for the first of them.
func (c configuration) backends(kind string) []Backend {
	var backends []Backend
	var members [][]webhook
	for _, hook := range c.Webhooks {
		server, ok := hook.ClientConfig.server()
		if !ok || len(hook.Rules) == 0 {
			continue // It is never called.
		}
		bundle := hook.ClientConfig.CABundle
		i := slices.IndexFunc(backends, func(b Backend) bool { return b.Server == server && bytes.Equal(b.CABundle, bundle) })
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
		backends[i].Severity, backends[i].Impact = stakes(members[i])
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

// stakes says what follows when hooks cannot be called.
func stakes(hooks []webhook) (report.Status, string) {
	name := func(w webhook) string { return strconv.Quote(w.Name) }
	strict := slices.DeleteFunc(slices.Clone(hooks), func(w webhook) bool { return w.FailurePolicy == "Ignore" })
	if len(strict) > 0 {
		return report.Failing, fmt.Sprintf("The API server rejects every request that matches %s (failurePolicy: Fail).", report.List(strict, name))
	}
	return report.Warning, fmt.Sprintf("Requests are admitted without passing through %s (failurePolicy: Ignore).", report.List(hooks, name))
}

// maxUnreachable is how many unreachable webhooks are listed one by one.
const maxUnreachable = 20

// foldUnreachable puts one result in the place of many that say the same, as
// all do behind a network policy. A fault in a caBundle keeps its own.
func foldUnreachable(results []report.Result) []report.Result {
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
	all := skipped(report.ReasonUnreachable, "%d webhooks cannot be reached from here, so only their caBundles are checked: %s. The first: %s",
		len(unreachable), report.List(unreachable, func(r report.Result) string { return r.Component }), unreachable[0].Message)
	all.Key = report.Key{Check: report.CheckWebhook, Component: "webhooks", Target: "unreachable servers"}
	return append(others, all)
}
