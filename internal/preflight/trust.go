package preflight

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"sync"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/extension"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// distrusted are the caBundles that would no longer trust their servers.
func (f *forecast) distrusted(ctx context.Context) []report.Result {
	var results []report.Result
	today := sync.OnceValue(func() (backends []extension.Backend) {
		if f.Client == nil {
			for _, object := range f.Replaced.Sorted() {
				backends = append(backends, object.Backends...)
			}
			return backends
		}
		backends, err := extension.Installed(ctx, f.Client)
		if err != nil {
			results = append(results, kube.Blind(report.ExporterKey(), err))
		}
		return backends
	})
	var changed []extension.Backend
	declaredAt := map[report.Key]manifest.Position{}
	for _, object := range f.Applied.Sorted() {
		for _, b := range object.Backends {
			isSame := func(old extension.Backend) bool {
				return old.Server == b.Server && bytes.Equal(old.CABundle, b.CABundle)
			}
			// One with no certificate is a placeholder, which its server or an injector fills in.
			if len(certificatesIn(b.CABundle)) > 0 && (servedIn(f.Applied, b.Server) != nil || !slices.ContainsFunc(today(), isSame)) {
				changed, declaredAt[b.Key] = append(changed, b), object.At
			}
		}
	}
	var served map[extension.Server][]*x509.Certificate
	if f.Client != nil {
		served = extension.Served(ctx, f.Client, slices.DeleteFunc(slices.Clone(changed), func(b extension.Backend) bool { return servedIn(f.Applied, b.Server) != nil }))
	}
	for _, b := range changed {
		var trustedToday []*x509.Certificate
		for _, old := range today() {
			if old.Server == b.Server {
				trustedToday = append(trustedToday, certificatesIn(old.CABundle)...)
			}
		}
		if result, isFinding := f.judgeBundle(b, trustedToday, served[b.Server]); isFinding {
			result.Message = fmt.Sprintf("%s: the caBundle for %s %s", declaredAt[b.Key], b.Server, result.Message)
			results = append(results, result)
		}
	}
	return results
}

// judgeBundle's message says what the bundle would do. presented is nil if no handshake showed it.
func (f *forecast) judgeBundle(b extension.Backend, trustedToday, presented []*x509.Certificate) (result report.Result, isFinding bool) {
	result = report.Result{
		Key: b.Key, Status: report.Failing, Reason: report.ReasonUnknownAuthority, Impact: b.Impact,
		Fix: report.Advise("Keep the CA of that certificate in the caBundle, or replace the server's certificate in the same manifests."),
	}
	cas := certificatesIn(b.CABundle)
	trusts := func(cas, chain []*x509.Certificate) bool {
		_, err := pki.NewPool(cas).Verify(chain[0], pki.NewPool(chain), config.UsageServer, f.Now)
		return err == nil
	}
	if presented == nil {
		presented = servedIn(f.Replaced, b.Server)
	}
	switch brought := servedIn(f.Applied, b.Server); {
	case brought != nil:
		result.Message = "would not trust the certificate that the manifests bring for it, issued by " + pki.DescribeIssuer(brought[0]) + "."
		return result, !trusts(cas, brought) && (presented == nil || !brought[0].Equal(presented[0]) || trusts(trustedToday, presented))
	case presented != nil:
		result.Message = "would not trust what that server presents, issued by " + pki.DescribeIssuer(presented[0]) + "."
		return result, !trusts(cas, presented) && (trustedToday == nil || trusts(trustedToday, presented))
	default:
		result.Status = report.Warning
		result.Message = "would keep none of the CAs that it has today. What that server presents cannot be seen from here, and the manifests do not replace it."
		return result, trustedToday != nil && !slices.ContainsFunc(trustedToday, func(old *x509.Certificate) bool {
			return slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return pki.Authority(ca) == pki.Authority(old) })
		})
	}
}

func certificatesIn(bundle []byte) []*x509.Certificate {
	parsed, _ := pki.Parse(bundle)
	return parsed.Certificates
}

// servedIn returns the chain of a Secret's certificate that is made out to server, or nil.
func servedIn(set *manifest.Set, server extension.Server) (served []*x509.Certificate) {
	var first *manifest.Object
	for _, object := range set.Objects {
		for _, chain := range object.Chains {
			if chain[0].VerifyHostname(server.Host()) == nil && (first == nil || object.String() < first.String()) {
				first, served = object, chain
			}
		}
	}
	return served
}
