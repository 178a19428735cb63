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
	return fmt.Sprintf("The API %s/%s is not served, so its clients fail and namespace deletion stalls.", s.Spec.Group, s.Spec.Version)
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
		findings.Results = append(findings.Results, c.layer(ctx, services, requests)...)
	}
	return findings
}

func installedAPIServices(ctx context.Context, client *kube.Client, disabled []string) (services []apiService, err error) {
	resource := schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
	err = kube.EachJSON(ctx, client, kube.Listing{Resource: resource, Limit: maxObjects}, func(s apiService) {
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

// requestPatience keeps a backend that hangs from holding up the check.
const requestPatience = 3 * time.Second

// refusalPattern matches the aggregator's words for a backend that turned it
// away, with a status or with a TLS alert about its certificate.
var refusalPattern = regexp.MustCompile(`bad status from \S+: 40[13]\b|remote error: tls: [a-z ]*certificate`)

// request asks for the API's discovery document through the aggregator. Its
// result has no key.
func (c *APIServices) request(ctx context.Context, s apiService) report.Result {
	err := c.get(ctx, s.path())
	if isRefusal(err) {
		// The refusal may be the API server's own, and about us.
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
		return explain(s, wordsOf(status))
	case kube.ReasonFor(err) == report.ReasonTimeout:
		return report.Result{Status: report.Skipped, Reason: report.ReasonTimeout, Message: fmt.Sprintf("The API did not answer in %s, which says nothing of authentication.", requestPatience)}
	default:
		return kube.RequestFailed(report.Key{}, err)
	}
}

// wordsOf is what the server said. The aggregator's errors are plain text, which
// client-go keeps as a cause under a stock message.
func wordsOf(status *apierrors.StatusError) string {
	if cause, ok := apierrors.StatusCause(status, metav1.CauseTypeUnexpectedServerResponse); ok {
		return cause.Message
	}
	return status.Error()
}

// explain judges the answer of an aggregator that did not get the document.
func explain(s apiService, answer string) report.Result {
	// Once its own probe has failed, the aggregator forwards nothing, and only
	// the condition says why.
	for _, condition := range s.Status.Conditions {
		if condition.Type == "Available" && condition.Status == "False" {
			answer = condition.Message
		}
	}
	said := fmt.Sprintf("the aggregator says %.500q", answer)
	switch {
	case refusalPattern.MatchString(answer):
		return refused(s, said)
	case strings.Contains(answer, "x509: "):
		return report.Result{
			Status: report.Failing, Reason: cmp.Or(pki.ReasonIn(answer), report.ReasonUnknownAuthority),
			Message: fmt.Sprintf("The API server cannot verify the server of %s: %s.", s.label(), said),
			Fix: report.Advise(fmt.Sprintf("Have it serve a current certificate for %s.%s.svc, and put the CA of that in the APIService's caBundle.",
				s.Spec.Service.Name, s.Spec.Service.Namespace)),
		}
	default:
		return report.Result{Status: report.Skipped, Reason: report.ReasonUnreachable, Message: "The API is not served, with no sign of an authentication fault: " + said + "."}
	}
}

func isRefusal(err error) bool { return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) }

func (c *APIServices) get(ctx context.Context, path string) error {
	ctx, cancel := context.WithTimeout(ctx, requestPatience)
	defer cancel()
	_, err := c.client.GetPath(ctx, path)
	return err
}

// trustConfigMap is where extension servers learn which front proxy to believe.
func trustConfigMap() kube.Ref {
	return kube.Ref{Kind: kube.ConfigMap, Namespace: "kube-system", Name: "extension-apiserver-authentication"}
}

const trustCAKey = "requestheader-client-ca-file"

// frontProxyCA is the label of that CA.
func frontProxyCA() string { return trustConfigMap().Target() + "#" + trustCAKey }

func refused(s apiService, evidence string) report.Result {
	return report.Result{
		Status: report.Failing, Reason: report.ReasonUnauthenticated,
		Message: fmt.Sprintf("The server of %s refuses the API server's front-proxy certificate: %s.\n"+
			"Its common name is not an allowed name, its CA is not trusted, or it has expired.", s.label(), evidence),
		Fix: report.Advise("Compare the subject, issuer and dates of the API server's --proxy-client-cert-file with those names and CAs. " +
			"Issue it again, or correct --requestheader-allowed-names or --requestheader-client-ca-file, and restart the API server. " +
			fmt.Sprintf("If they agree, restart the pods of Service %s/%s, which may hold an old CA.", s.Spec.Service.Namespace, s.Spec.Service.Name)),
	}
}

// frontProxyTerms says what extension servers demand of the front proxy. Its
// certificate is a file of the API server, which the API does not show.
func (c *APIServices) frontProxyTerms(ctx context.Context) string {
	trust, err := c.client.Values(ctx, trustConfigMap())
	if err != nil {
		return fmt.Sprintf("The allowed names and CAs cannot be read: %v.", err)
	}
	names := string(trust["requestheader-allowed-names"])
	if names == "" || names == "[]" || names == "null" {
		names = "any"
	}
	cas, _ := pki.Parse(trust[trustCAKey]) // What cannot be parsed is not trusted.
	return fmt.Sprintf("Allowed names: %.500s\nTrusted CAs: %s", names, cmp.Or(report.List(cas.Certificates, pki.Describe), "none"))
}
