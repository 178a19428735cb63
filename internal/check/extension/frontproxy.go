package extension

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// trustConfigMap publishes the CAs and names by which extension servers verify the front proxy.
func trustConfigMap() kube.Ref {
	return kube.Ref{Kind: kube.ConfigMap, Namespace: "kube-system", Name: "extension-apiserver-authentication"}
}

const trustCAKey = "requestheader-client-ca-file"

// frontProxyCA returns the label of the front proxy's CA.
func frontProxyCA() string { return trustConfigMap().Target() + "#" + trustCAKey }

func refused(s apiService, evidence string) report.Result {
	service := s.Spec.Service.Namespace + "/" + s.Spec.Service.Name
	return report.Result{
		Status: report.Failing, Reason: report.ReasonUnauthenticated,
		Message: fmt.Sprintf("The server of %s refuses the API server's front-proxy certificate: %s.\n"+
			"Its common name is not an allowed name, its CA is not trusted, or it has expired.", s.label(), evidence),
		Fix: report.Advise("Compare the subject, issuer and dates of the API server's --proxy-client-cert-file " +
			"with those names and CAs. Issue it again, or correct --requestheader-allowed-names " +
			"or --requestheader-client-ca-file, and restart the API server. " +
			"If they agree, restart the pods of Service " + service + ", which may hold an old CA."),
	}
}

// frontProxyRequirements lists the names and CAs that extension servers accept for the front proxy.
// Its certificate cannot be compared with them, since that is a file on the API server's host.
func (c *APIServices) frontProxyRequirements(ctx context.Context) string {
	trust, err := c.client.Values(ctx, trustConfigMap())
	if err != nil {
		return fmt.Sprintf("The allowed names and CAs cannot be read: %v.", err)
	}
	names := string(trust["requestheader-allowed-names"])
	if names == "" || names == "[]" || names == "null" {
		names = "any"
	}
	cas, _ := pki.Parse(trust[trustCAKey]) // What cannot be parsed is not trusted.
	trusted := cmp.Or(report.List(cas.Certificates, pki.Describe), "none")
	return fmt.Sprintf("Allowed names: %.500s\nTrusted CAs: %s", names, trusted)
}

// judgeLayer returns a result if aggregated APIs are down and the API server publishes no front-proxy CA.
// requests has the result for each of services. An API that answers anyway has its own copy of a CA.
func (c *APIServices) judgeLayer(ctx context.Context, services []apiService, requests []report.Result) []report.Result {
	var unserved []apiService
	for i, request := range requests {
		if request.Status == report.Skipped || request.Status.IsFault() {
			unserved = append(unserved, services[i])
		}
	}
	if len(unserved) == 0 {
		return nil
	}
	key := report.Key{Check: report.CheckAPIService, Component: apiServer, Target: "aggregation layer"}
	trust := trustConfigMap()
	values, err := c.client.Values(ctx, trust)
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		return []report.Result{kube.SkipIfForbidden(key, err)}
	case len(values[trustCAKey]) > 0:
		return nil
	}
	return []report.Result{{
		Key: key, Status: report.Failing, Reason: report.ReasonMissing, Source: frontProxyCA(),
		Faults:  report.Faults(report.Unusable{Source: frontProxyCA()}),
		Message: fmt.Sprintf("The API server publishes no front-proxy CA in %s, so it runs without --%s.", trust, trustCAKey),
		Impact: fmt.Sprintf("The servers of these APIs cannot start, or cannot authenticate their callers: %s.",
			report.List(unserved, apiService.label)),
		Fix: report.Advise("Give every API server --requestheader-client-ca-file, " +
			"with a CA other than that of --client-ca-file, " +
			"and --proxy-client-cert-file and --proxy-client-key-file from that CA. " +
			"Add --requestheader-allowed-names with that certificate's common name, " +
			"--requestheader-username-headers=X-Remote-User, --requestheader-group-headers=X-Remote-Group " +
			"and --requestheader-extra-headers-prefix=X-Remote-Extra-. " +
			"Restart the API servers, and then the pods of those APIs."),
	}}
}
