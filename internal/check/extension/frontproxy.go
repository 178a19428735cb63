package extension

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Extension servers learn from this ConfigMap which front proxy to believe.
const (
	trustNamespace = "kube-system"
	trustName      = "extension-apiserver-authentication"
	trustCAKey     = "requestheader-client-ca-file"
)

// frontProxyCA is the label of that CA.
func frontProxyCA() string {
	ref := config.ObjectKey{Object: config.Object{Namespace: trustNamespace, Name: trustName}, Key: trustCAKey}
	return certsource.Label(config.Source{ConfigMap: &ref})
}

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
	var trust corev1.ConfigMap
	if err := c.client.Get(ctx, corev1.SchemeGroupVersion.WithResource("configmaps"), trustNamespace, trustName, &trust); err != nil {
		return fmt.Sprintf("The allowed names and CAs cannot be read: %v.", err)
	}
	names := trust.Data["requestheader-allowed-names"]
	if names == "" || names == "[]" || names == "null" {
		names = "any"
	}
	cas, _ := pki.Parse([]byte(trust.Data[trustCAKey])) // What cannot be parsed is not trusted.
	return fmt.Sprintf("Allowed names: %.500s\nTrusted CAs: %s", names, cmp.Or(report.List(cas.Certificates, pki.Describe), "none"))
}
