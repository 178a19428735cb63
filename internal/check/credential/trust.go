package credential

import (
	"context"
	"crypto/tls"
	"crypto/x509"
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

// handshakeOnly returns the kubeconfigs that must not be logged in with, such as an administrator's.
func (c *Check) handshakeOnly(p *plan.Plan) []kubeconfig {
	var kubeconfigs []kubeconfig
	for _, component := range p.Components {
		for _, path := range component.HandshakeOnly {
			kubeconfigs = append(kubeconfigs, kubeconfig{
				fs: c.fs, path: path, plan: p, policy: p.At(c.now()), components: []plan.Component{component},
			})
		}
	}
	return kubeconfigs
}

// judgeTrust returns a result only if the kubeconfig's client would reject its server's certificate.
func (k kubeconfig) judgeTrust(ctx context.Context) report.Findings {
	result := k.verifyServer(ctx)
	if result == nil {
		return report.Findings{}
	}
	result.Key, result.Impact, result.Source = k.key(), k.owner().Impact, k.path
	return report.Findings{Results: []report.Result{*result}}
}

// verifyServer returns the failure of a handshake, which presents no credential, or nil.
// It also returns nil for a damaged file or a server that is down, which other results report.
func (k kubeconfig) verifyServer(ctx context.Context) *report.Result {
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
		failure := &tls.CertificateVerificationError{UnverifiedCertificates: served.Chain, Err: err}
		return new(k.serverUnverified(s, failure))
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

// embedCAFix returns the commands that embed the current CA in the kubeconfig, if this host has that CA.
// It never takes a CA from what the server sent.
func (k kubeconfig) embedCAFix(s credential.Endpoint, served []*x509.Certificate) report.Fix {
	own := k.owner().Certificates
	i := slices.IndexFunc(own, func(c config.Certificate) bool { return c.Kubeconfig == k.path && c.Commands != nil })
	if i < 0 || !k.embeds(s.CA.Source) {
		return report.Fix{}
	}
	for _, file := range caFiles(k.plan) {
		data, _ := k.fs.ReadFile(file) // The certificate check reports a file that cannot be read.
		bundle, _ := pki.Parse(data)
		roots, hasCA := x509.NewCertPool(), slices.ContainsFunc(bundle.Certificates, pki.IsCA)
		if !hasCA || !roots.AppendCertsFromPEM(data) || verify(served, roots, "") != nil {
			continue
		}
		edit := "kubectl --kubeconfig " + report.Quote(k.path) + " config"
		cluster := `"$(` + edit + ` view --minify -o jsonpath='{.clusters[0].name}')"`
		embed := report.Command{
			Stage: report.StageRepair,
			Line:  edit + " set-cluster " + cluster + " --embed-certs --certificate-authority " + report.Quote(file),
		}
		fix := report.Advise(file+" verifies the server, so embed it in each kubeconfig named here.", embed)
		// Take only the restart's commands, since its advice may be about a new credential.
		restart := own[i].Fixes(report.Fix{}).Restart.Commands
		return fix.And(report.Advise("The commands are for a root shell on the node that was checked.", restart...))
	}
	return report.Fix{}
}

// embeds reports whether source is a part of the kubeconfig itself.
func (k kubeconfig) embeds(source string) bool { return strings.HasPrefix(source, k.path+"#") }

// caFiles lists the files that this host keeps as CAs.
func caFiles(p *plan.Plan) []string {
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
