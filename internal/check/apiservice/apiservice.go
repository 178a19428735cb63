// Package apiservice checks that the API server and each aggregated API's
// server accept each other's certificates.
package apiservice

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/backend"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const concurrency = 16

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
func (*Check) Name() string { return report.CheckAPIService }

type apiService struct {
	Metadata struct{ Name string }
	Spec     struct {
		// Service is nil for an API that the API server serves itself.
		Service               *backend.Service
		Group, Version        string
		CABundle              []byte
		InsecureSkipTLSVerify bool
	}
	Status struct {
		Conditions []struct{ Type, Status, Message string }
	}
}

func (s apiService) label() string { return "apiservice/" + s.Metadata.Name }

func (s apiService) path() string { return "/apis/" + s.Spec.Group + "/" + s.Spec.Version }

func (s apiService) key(target string) report.Key {
	return report.Key{Check: report.CheckAPIService, Component: s.Spec.Service.Name, Target: target}
}

func (s apiService) impact() string {
	return fmt.Sprintf("The API %s/%s is not served, so its clients fail and namespace deletion stalls.", s.Spec.Group, s.Spec.Version)
}

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	resource := schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
	services, err := kube.ListJSON[apiService](ctx, c.client, resource)
	if err != nil {
		key := report.Key{Check: report.CheckAPIService, Component: report.ExporterKey().Component, Target: resource.Resource}
		return report.Findings{Results: []report.Result{kube.Blind(key, err)}}
	}
	services = slices.DeleteFunc(services, func(s apiService) bool {
		return s.Spec.Service == nil || slices.Contains(p.Disabled, s.Spec.Service.Name)
	})

	var findings report.Findings
	var handshakes sync.WaitGroup
	handshakes.Go(func() { findings = c.verifier.Verify(ctx, p, backends(services)) })
	requests := c.requestAll(ctx, services)
	handshakes.Wait()
	findings.Results = append(findings.Results, requests...)
	return findings
}

func backends(services []apiService) []backend.Backend {
	var verified []backend.Backend
	for _, s := range services {
		if !s.Spec.InsecureSkipTLSVerify {
			verified = append(verified, backend.Backend{
				Key: s.key(s.label()), Server: backend.AtService(*s.Spec.Service),
				CABundle: s.Spec.CABundle, Source: s.label() + "#caBundle",
				Severity: report.Failing, Impact: s.impact(),
			})
		}
	}
	return verified
}

func (c *Check) requestAll(ctx context.Context, services []apiService) []report.Result {
	results := make([]report.Result, len(services))
	parallel.For(len(services), concurrency, func(i int) {
		s := services[i]
		results[i] = c.request(ctx, s)
		results[i].Key = s.key("get " + s.path())
	})

	// There is one front-proxy certificate, so its refusals are one problem. So
	// are the TLS failures of one server.
	terms := sync.OnceValue(func() string { return c.frontProxyTerms(ctx) })
	var refusals []report.Key
	failures := map[backend.Service][]report.Key{}
	for i, s := range services {
		result := &results[i]
		if !result.Status.IsFault() {
			continue
		}
		result.Impact = s.impact()
		if result.Reason == report.ReasonUnauthenticated {
			result.Message += "\n" + terms()
			result.Suspects = append([]report.Key{frontProxyCAKey()}, refusals...)
			refusals = []report.Key{result.Key}
		} else {
			result.Suspects = append([]report.Key{s.key(s.label())}, failures[*s.Spec.Service]...)
			failures[*s.Spec.Service] = []report.Key{result.Key}
		}
	}
	return results
}
