package compare

import (
	"bytes"
	"cmp"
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

// bundleChange is a backend whose caBundle or certificate the manifests change.
type bundleChange struct {
	extension.Backend
	at report.Position
	// supplied is the certificate chain that the manifests supply for its server, if any.
	supplied []*x509.Certificate
}

// untrustedServers reports the caBundles that would no longer trust their servers.
func (p *prediction) untrustedServers(ctx context.Context) []report.Result {
	var results []report.Result
	today := sync.OnceValue(func() map[extension.Server][][]byte {
		bundles, err := p.bundlesToday(ctx)
		if err != nil {
			results = append(results, kube.RequestFailed(report.ExporterKey(), err))
		}
		return bundles
	})
	var changes []bundleChange
	var toProbe []extension.Backend
	appliedSecrets, replacedSecrets := secretsIn(p.Applied), secretsIn(p.Replaced)
	for _, object := range p.Applied.Sorted() {
		for _, b := range object.Backends {
			if len(certificatesIn(b.CABundle)) == 0 {
				continue // It is a placeholder, which its server or an injector fills in.
			}
			supplied := chainFor(b.Server, appliedSecrets)
			if supplied == nil {
				if hasBundle(today()[b.Server], b.CABundle) {
					continue
				}
				toProbe = append(toProbe, b)
			}
			changes = append(changes, bundleChange{b, object.At, supplied})
		}
	}
	var served map[extension.Server][]*x509.Certificate
	if p.Client != nil {
		served = extension.Served(ctx, p.Client, toProbe)
	}
	for _, b := range changes {
		var oldCAs []*x509.Certificate
		for _, old := range today()[b.Server] {
			oldCAs = append(oldCAs, certificatesIn(old)...)
		}
		presented := served[b.Server]
		if presented == nil {
			presented = chainFor(b.Server, replacedSecrets)
		}
		if result, isFinding := p.judgeBundle(b, oldCAs, presented); isFinding {
			result.Message = fmt.Sprintf("%s: the caBundle for %s %s", b.at, b.Server, result.Message)
			result.At = b.at
			results = append(results, result)
		}
	}
	return results
}

// bundlesToday returns the distinct caBundles of each server. With an error, it
// still returns those that could be read.
func (p *prediction) bundlesToday(ctx context.Context) (bundles map[extension.Server][][]byte, err error) {
	var backends []extension.Backend
	if p.Client != nil {
		backends, err = extension.Installed(ctx, p.Client)
	} else {
		for _, object := range p.Replaced.Sorted() {
			backends = append(backends, object.Backends...)
		}
	}
	bundles = map[extension.Server][][]byte{}
	for _, b := range backends {
		if !hasBundle(bundles[b.Server], b.CABundle) {
			bundles[b.Server] = append(bundles[b.Server], b.CABundle)
		}
	}
	return bundles, err
}

func hasBundle(bundles [][]byte, bundle []byte) bool {
	return slices.ContainsFunc(bundles, func(other []byte) bool { return bytes.Equal(other, bundle) })
}

// judgeBundle returns a result whose message says what the bundle would do, and whether to report it.
// presented is the server's chain today, or nil if that is not known.
func (p *prediction) judgeBundle(b bundleChange, oldCAs, presented []*x509.Certificate) (report.Result, bool) {
	result := report.Result{
		Key: b.Key, Status: report.Failing, Reason: report.ReasonUnknownAuthority, Impact: b.Impact,
		Fix: report.Advise("Keep the CA of that certificate in the caBundle, " +
			"or replace the server's certificate in the same manifests."),
	}
	cas := certificatesIn(b.CABundle)
	trusts := func(cas, chain []*x509.Certificate) bool {
		_, err := pki.NewPool(cas).Verify(chain[0], pki.NewPool(chain), config.UsageServer, p.Now)
		return err == nil
	}
	switch supplied := b.supplied; {
	case supplied != nil:
		result.Message = "would not trust the certificate that the manifests bring for it, issued by " +
			pki.DescribeIssuer(supplied[0]) + "."
		wasBroken := presented != nil && supplied[0].Equal(presented[0]) && !trusts(oldCAs, presented)
		return result, !trusts(cas, supplied) && !wasBroken
	case presented != nil:
		result.Message = "would not trust what that server presents, issued by " +
			pki.DescribeIssuer(presented[0]) + "."
		return result, !trusts(cas, presented) && (oldCAs == nil || trusts(oldCAs, presented))
	default:
		result.Status = report.Warning
		result.Message = "would keep none of the CAs that it has today. " +
			"What that server presents cannot be seen from here, and the manifests do not replace it."
		return result, oldCAs != nil && !slices.ContainsFunc(oldCAs, func(old *x509.Certificate) bool {
			return slices.ContainsFunc(cas, func(ca *x509.Certificate) bool {
				return pki.Authority(ca) == pki.Authority(old)
			})
		})
	}
}

func certificatesIn(bundle []byte) []*x509.Certificate {
	parsed, _ := pki.Parse(bundle)
	return parsed.Certificates
}

// secretsIn returns the Secrets of set that hold certificates, sorted by name.
func secretsIn(set *manifest.Set) []*manifest.Object {
	secrets := slices.DeleteFunc(set.Sorted(), func(o *manifest.Object) bool { return len(o.Chains) == 0 })
	slices.SortFunc(secrets, func(a, b *manifest.Object) int { return cmp.Compare(a.String(), b.String()) })
	return secrets
}

// chainFor returns the first chain in secrets that is valid for server's host name, or nil.
func chainFor(server extension.Server, secrets []*manifest.Object) []*x509.Certificate {
	for _, secret := range secrets {
		for _, chain := range secret.Chains {
			if chain[0].VerifyHostname(server.Host()) == nil {
				return chain
			}
		}
	}
	return nil
}
