package extension

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// layer returns a result if aggregated APIs lack a front-proxy CA to start with.
// requests has the result for each of services. One that answers has a CA of its own.
func (c *APIServices) layer(ctx context.Context, services []apiService, requests []report.Result) []report.Result {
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
		Impact:  fmt.Sprintf("The servers of these APIs cannot start, or cannot tell who calls them: %s.", report.List(unserved, apiService.label)),
		Fix: report.Advise("Give every API server --requestheader-client-ca-file, with a CA other than that of --client-ca-file, and --proxy-client-cert-file and --proxy-client-key-file from that CA. " +
			"Add --requestheader-allowed-names with that certificate's common name, --requestheader-username-headers=X-Remote-User, --requestheader-group-headers=X-Remote-Group " +
			"and --requestheader-extra-headers-prefix=X-Remote-Extra-. Restart the API servers, and then the pods of those APIs."),
	}}
}
