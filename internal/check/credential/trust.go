package credential

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// handshakesOnly returns the kubeconfigs that nothing may log in with.
func (c *Check) handshakesOnly(p *plan.Plan) []kubeconfig {
	var kubeconfigs []kubeconfig
	for _, component := range p.Components {
		for _, path := range component.HandshakeOnly {
			kubeconfigs = append(kubeconfigs, kubeconfig{fs: c.fs, path: path, plan: p, policy: p.At(c.now()), components: []plan.Component{component}})
		}
	}
	return kubeconfigs
}

// judgeTrust returns a result only if the kubeconfig's client would hang up on its server.
func (k kubeconfig) judgeTrust(ctx context.Context) report.Findings {
	result := k.distrust(ctx)
	if result == nil {
		return report.Findings{}
	}
	result.Key, result.Impact, result.Source = k.key(), k.owner().Impact, k.path
	return report.Findings{Results: []report.Result{*result}}
}

// distrust verifies the server by a handshake, which presents no credential. It
// leaves a damaged file and a server that is down to other results.
func (k kubeconfig) distrust(ctx context.Context) *report.Result {
	loaded, err := credential.ReadKubeconfig(k.fs, k.path)
	if err != nil {
		return nil
	}
	s, roots := loaded.Endpoint(), x509.NewCertPool()
	target, err := s.Target()
	if err != nil || !roots.AppendCertsFromPEM(s.CA.Data) {
		return nil
	}
	served, err := kube.Handshake(ctx, target)
	if err != nil {
		return nil
	}
	if err := verify(served.Chain, roots, target.ServerName); err != nil {
		return new(k.serverDistrusted(s, &tls.CertificateVerificationError{UnverifiedCertificates: served.Chain, Err: err}))
	}
	return nil
}

// verify does what a TLS client does. An empty name is not compared.
func verify(served []*x509.Certificate, roots *x509.CertPool, name string) error {
	intermediates := x509.NewCertPool()
	for _, certificate := range served[1:] {
		intermediates.AddCert(certificate)
	}
	_, err := served[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates, DNSName: name})
	return err
}

// retrust returns the commands that embed the current CA, if this host has it.
// Nothing that the server sent is ever taken on trust.
func (k kubeconfig) retrust(s credential.Endpoint, served []*x509.Certificate) report.Fix {
	own := k.owner().Certificates
	i := slices.IndexFunc(own, func(c config.Certificate) bool { return c.Kubeconfig == k.path && c.Commands != nil })
	if i < 0 || !k.embeds(s.CA.Source) {
		return report.Fix{}
	}
	for _, file := range authoritiesOf(k.plan) {
		data, _ := k.fs.ReadFile(file) // The certificate check reports a file that cannot be read.
		bundle, _ := pki.Parse(data)
		roots := x509.NewCertPool()
		if !slices.ContainsFunc(bundle.Certificates, pki.IsCA) || !roots.AppendCertsFromPEM(data) || verify(served, roots, "") != nil {
			continue
		}
		edit := "kubectl --kubeconfig " + report.Quote(k.path) + " config"
		embed := report.Command{Stage: report.StageRepair, Line: fmt.Sprintf(
			`%s set-cluster "$(%[1]s view --minify -o jsonpath='{.clusters[0].name}')" --embed-certs --certificate-authority %s`, edit, report.Quote(file))}
		fix := report.Advise(file+" verifies the server, so embed it in each kubeconfig named here.", embed)
		// Only the restart's commands are taken, since its advice may speak of a new credential.
		return fix.And(report.Advise("The commands are for a root shell on this host.", own[i].Fixes(report.Fix{}).Restart.Commands...))
	}
	return report.Fix{}
}

// embeds reports whether source is a part of the kubeconfig itself.
func (k kubeconfig) embeds(source string) bool { return strings.HasPrefix(source, k.path+"#") }

// authoritiesOf lists the files that this host keeps as CAs.
func authoritiesOf(p *plan.Plan) []string {
	var files []string
	for _, component := range p.Components {
		for _, c := range component.Certificates {
			if c.TrustedBy != nil {
				files = append(files, c.TrustedBy.File)
			} else if c.Usage == "" {
				files = append(files, c.File)
			}
		}
	}
	return slices.DeleteFunc(files, func(file string) bool { return file == "" || host.IsPattern(file) })
}
