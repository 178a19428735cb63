package extension

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	concurrency = 16
	apiServer   = "kube-apiserver"
)

// APIServices checks that the API server and each aggregated API's server accept
// each other's certificates.
type APIServices struct{ *verifier }

// NewAPIServices returns the check.
func NewAPIServices(client *kube.Client, now func() time.Time) *APIServices {
	return &APIServices{newVerifier(client, now)}
}

// Name implements engine.Check.
func (*APIServices) Name() string { return report.CheckAPIService }

type apiService struct {
	Metadata struct {
		Name        string
		Annotations injection
	}
	Spec struct {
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
	return fmt.Sprintf("The API %s/%s is not served, so its clients fail and namespace deletion stalls.",
		s.Spec.Group, s.Spec.Version)
}

// Run implements engine.Check.
func (c *APIServices) Run(ctx context.Context, p *plan.Plan) report.Findings {
	services, err := installedAPIServices(ctx, c.client, p.Disabled)
	if err != nil {
		return report.Findings{Results: []report.Result{kube.RequestFailed(report.ExporterKey(), err)}}
	}
	var findings report.Findings
	wait := parallel.Start(func() { findings = c.verify(ctx, p, backends(services)) })
	requests := c.requestAll(ctx, services)
	wait()
	findings.Results = append(findings.Results, requests...)
	if !slices.Contains(p.Disabled, apiServer) {
		findings.Results = append(findings.Results, c.judgeLayer(ctx, services, requests)...)
	}
	return findings
}

func installedAPIServices(ctx context.Context, client *kube.Client, disabled []string) ([]apiService, error) {
	var services []apiService
	resource := schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
	err := kube.EachJSON(ctx, client, kube.Listing{Resource: resource, Limit: maxObjects}, func(s apiService) {
		if s.Spec.Service != nil && !slices.Contains(disabled, s.Spec.Service.Name) {
			services = append(services, s)
		}
	})
	return services, err
}

func backends(services []apiService) []Backend {
	var verified []Backend
	for _, s := range services {
		if !s.Spec.InsecureSkipTLSVerify {
			verified = append(verified, Backend{
				Key: s.key(s.label()), Server: atService(*s.Spec.Service),
				CABundle: s.Spec.CABundle, Source: s.label() + "#caBundle",
				Severity: report.Failing, Impact: s.impact(), injection: s.Metadata.Annotations,
			})
		}
	}
	return verified
}

func (c *APIServices) requestAll(ctx context.Context, services []apiService) []report.Result {
	results := make([]report.Result, len(services))
	parallel.For(concurrency, len(services), func(i int) {
		s := services[i]
		results[i] = c.request(ctx, s)
		results[i].Key = s.key("get " + s.path())
	})

	requirements := sync.OnceValue(func() string { return c.frontProxyRequirements(ctx) })
	for i, s := range services {
		result := &results[i]
		if !result.Status.IsFault() {
			continue
		}
		result.Impact = s.impact()
		if result.Reason == report.ReasonUnauthenticated {
			result.Message += "\n" + requirements()
			result.Faults = report.Faults(report.ProxyRejected{Trust: frontProxyCA()})
		} else {
			result.Faults = report.Faults(report.Uncallable{Server: atService(*s.Spec.Service).String()})
		}
	}
	return results
}

// requestTimeout keeps a backend that hangs from holding up the check.
const requestTimeout = 3 * time.Second

// refusalPattern matches the aggregator's message when a backend has refused it,
// with an HTTP status or with a TLS alert about its certificate.
var refusalPattern = regexp.MustCompile(`bad status from \S+: 40[13]\b|remote error: tls: [a-z ]*certificate`)

// request asks for the API's discovery document through the aggregator. Its
// result has no key.
func (c *APIServices) request(ctx context.Context, s apiService) report.Result {
	err := c.get(ctx, s.path())
	if isRefusal(err) {
		// The API server itself may have refused the exporter.
		if answer := access.NewPass(c.client).May(ctx, report.Request{Verb: "get", Resource: s.path()}); !answer.Allowed {
			return kube.RequestFailed(report.Key{}, cmp.Or(answer.Err, err))
		}
		// An API server that was still loading its RBAC rules now answers otherwise.
		err = c.get(ctx, s.path())
	}
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil:
		return report.Result{Status: report.OK, Message: "The API answers through the aggregator."}
	case isRefusal(err):
		return refused(s, fmt.Sprintf("it answers %d to a request that the API server allows", status.Status().Code))
	case answered:
		return judgeAggregatorError(s, messageOf(status))
	case kube.ReasonFor(err) == report.ReasonTimeout:
		return skipped(report.ReasonTimeout,
			"The API did not answer in %s, which says nothing of authentication.", requestTimeout)
	default:
		return kube.RequestFailed(report.Key{}, err)
	}
}

// messageOf returns the server's own message. The aggregator's errors are plain text, which
// client-go keeps as a cause under a generic message.
func messageOf(status *apierrors.StatusError) string {
	if cause, ok := apierrors.StatusCause(status, metav1.CauseTypeUnexpectedServerResponse); ok {
		return cause.Message
	}
	return status.Error()
}

// judgeAggregatorError judges the message of an aggregator that could not get the discovery document.
func judgeAggregatorError(s apiService, answer string) report.Result {
	// Once its own probe has failed, the aggregator forwards nothing, and only
	// the condition says why.
	for _, condition := range s.Status.Conditions {
		if condition.Type == "Available" && condition.Status == "False" {
			answer = condition.Message
		}
	}
	quote := fmt.Sprintf("the aggregator says %.500q", answer)
	switch {
	case refusalPattern.MatchString(answer):
		return refused(s, quote)
	case strings.Contains(answer, "x509: "):
		return report.Result{
			Status: report.Failing, Reason: cmp.Or(pki.ReasonIn(answer), report.ReasonUnknownAuthority),
			Message: fmt.Sprintf("The API server cannot verify the server of %s: %s.", s.label(), quote),
			Fix: report.Advise(fmt.Sprintf("Have that server present a current certificate for %s.%s.svc, "+
				"and put that certificate's CA in the APIService's caBundle.",
				s.Spec.Service.Name, s.Spec.Service.Namespace)),
		}
	default:
		return skipped(report.ReasonUnreachable, "The API is not served, with no sign of an authentication fault: %s.", quote)
	}
}

func isRefusal(err error) bool { return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) }

func (c *APIServices) get(ctx context.Context, path string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := c.client.GetPath(ctx, path)
	return err
}
