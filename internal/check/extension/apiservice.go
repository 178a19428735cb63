package extension

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const concurrency = 16

// APIServices checks that the API server and each aggregated API's server accept
// each other's certificates.
type APIServices struct {
	client   *kube.Client
	verifier *verifier
}

// NewAPIServices returns the check.
func NewAPIServices(client *kube.Client, now func() time.Time) *APIServices {
	return &APIServices{client: client, verifier: newverifier(client, now)}
}

// Name implements engine.Check.
func (*APIServices) Name() string { return report.CheckAPIService }

type apiService struct {
	Metadata struct{ Name string }
	Spec     struct {
		// Service is nil for an API that the API server serves itself.
		Service               *Service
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
func (c *APIServices) Run(ctx context.Context, p *plan.Plan) report.Findings {
	resource := schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
	var services []apiService
	err := kube.EachJSON(ctx, c.client, kube.Listing{Resource: resource, Limit: maxObjects}, func(s apiService) {
		if s.Spec.Service != nil && !slices.Contains(p.Disabled, s.Spec.Service.Name) {
			services = append(services, s)
		}
	})
	if err != nil {
		return report.Findings{Results: []report.Result{kube.Blind(report.ExporterKey(), err)}}
	}
	var findings report.Findings
	var handshakes sync.WaitGroup
	handshakes.Go(func() { findings = c.verifier.verify(ctx, p, backends(services)) })
	requests := c.requestAll(ctx, services)
	handshakes.Wait()
	findings.Results = append(findings.Results, requests...)
	return findings
}

func backends(services []apiService) []backend {
	var verified []backend
	for _, s := range services {
		if !s.Spec.InsecureSkipTLSVerify {
			verified = append(verified, backend{
				Key: s.key(s.label()), Server: atService(*s.Spec.Service),
				CABundle: s.Spec.CABundle, Source: s.label() + "#caBundle",
				Severity: report.Failing, Impact: s.impact(),
			})
		}
	}
	return verified
}

func (c *APIServices) requestAll(ctx context.Context, services []apiService) []report.Result {
	results := make([]report.Result, len(services))
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), concurrency, len(services), func(i int) {
		s := services[i]
		results[i] = c.request(ctx, s)
		results[i].Key = s.key("get " + s.path())
	})

	terms := sync.OnceValue(func() string { return c.frontProxyTerms(ctx) })

	for i, s := range services {
		result := &results[i]
		if !result.Status.IsFault() {
			continue
		}
		result.Impact = s.impact()
		if result.Reason == report.ReasonUnauthenticated {
			result.Message += "\n" + terms()
			result.Faults = report.Faults(report.ProxyRejected{Trust: frontProxyCA()})
		} else {
			result.Faults = report.Faults(report.Uncallable{Server: atService(*s.Spec.Service).String()})
		}
	}
	return results
}
