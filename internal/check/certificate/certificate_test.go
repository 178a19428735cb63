package certificate_test

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/certificate"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	day, year = pkitest.Day, pkitest.Year
	corrupt   = "-----BEGIN CERTIFICATE-----\nc2VjcmV0\n-----END CERTIFICATE-----\n"
)

type (
	files   map[string][]byte
	entries = []config.Certificate
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func rootWith(t testing.TB, content files) string {
	t.Helper()
	root := t.TempDir()
	for name, data := range content {
		must(t, os.WriteFile(filepath.Join(root, name), data, 0o600))
	}
	return root
}

func file(path string) config.Certificate {
	return config.Certificate{Source: config.Source{File: path}}
}

func trusted(path, trust string) config.Certificate {
	return config.Certificate{Source: config.Source{File: path}, TrustedBy: &config.Source{File: trust}}
}

func run(ctx context.Context, root string, client *kube.Client, certificates entries) report.Findings {
	p := &plan.Plan{Expiry: config.Default().Expiry, Components: []plan.Component{{Name: "app", Impact: "It stops.", Certificates: certificates}}}
	findings := certificate.New(host.New(root), client, time.Now).Run(ctx, p)
	return diagnose.Case{Findings: findings, Now: time.Now()}.Report().Findings
}

// wantRoots compares the root problems, each as "status reason target", and
// returns their messages.
func wantRoots(t *testing.T, findings report.Findings, want ...string) string {
	t.Helper()
	var got []string
	var messages string
	for _, r := range findings.Results {
		if r.IsRootProblem() {
			got = append(got, fmt.Sprintf("%s %s %s", r.Status, r.Reason, r.Target))
			messages += r.Message + "\n"
			if r.Fix.String() == "" || r.Impact == "" {
				t.Errorf("%s lacks a fix or an impact", r.Key)
			}
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("root problems (-want +got):\n%s\n%s", diff, messages)
	}
	return messages
}

func TestOneFaultIsOneRootProblem(t *testing.T) {
	ca, ended := pkitest.NewCA(t, "ca"), pkitest.NewCA(t, "ca@1", pkitest.Life(-year, -day))
	ending := pkitest.NewCA(t, "ca@2", pkitest.Life(-9*year, 90*day))
	leaf := ca.Issue(t, "leaf", pkitest.Usage(x509.ExtKeyUsageServerAuth), pkitest.Names("app.example"))
	expired := ca.Issue(t, "expired", pkitest.Life(-year, -day))
	root := rootWith(t, files{
		"ca": ca.PEM(), "ended": ended.PEM(), "ending": ending.PEM(), "rotated": ended.PEM(ca),
		"same-name": pkitest.NewCA(t, "ca").PEM(), "damaged": append([]byte(corrupt), ending.PEM(ending.Renew(t))...),
		"rotating": ending.PEM(ca), "short-lived": ending.Issue(t, "d", pkitest.Life(-day, 29*day)).PEM(),
		"leaf": leaf.PEM(), "leaf2": ca.Issue(t, "leaf2").PEM(),
		"expired": expired.PEM(), "expired-copy": expired.PEM(), "expired-too": expired.PEM(ended),
		"of-ended": ended.Issue(t, "a").PEM(), "of-ending1": ending.Issue(t, "b").PEM(), "of-ending2": ending.Issue(t, "c").PEM(),
	})
	demand := func(c config.Certificate, usage config.Usage, names ...string) config.Certificate {
		c.Usage, c.Names = usage, names
		return c
	}
	optional := trusted("/leaf", "/gone")
	optional.Optional = true

	for name, test := range map[string]struct {
		entries entries
		roots   []string
		says    string
	}{
		"healthy":             {entries{demand(trusted("/leaf", "/rotated"), config.UsageServer, "app.example"), file("/rotated")}, nil, ""},
		"mid-rotation":        {entries{trusted("/short-lived", "/rotating"), file("/rotating")}, nil, ""},
		"expired leaf":        {entries{trusted("/expired", "/ca")}, []string{"failing expired /expired"}, "expired 24 hours ago"},
		"in two places":       {entries{file("/expired"), file("/expired-copy")}, []string{"failing expired /expired"}, ""},
		"a second fault":      {entries{file("/expired"), file("/expired-too")}, []string{"failing expired /expired", "failing expired /expired-too"}, ""},
		"expired CA":          {entries{trusted("/of-ended", "/ended"), file("/ended")}, []string{"failing expired /ended"}, ""},
		"superseded, in use":  {entries{trusted("/of-ended", "/rotated"), file("/rotated")}, []string{"failing expired /of-ended trusted by /rotated"}, `CA "ca@1" in /rotated`},
		"CA ends first":       {entries{trusted("/of-ending*", "/ending")}, []string{"warning expiring /of-ending1 trusted by /ending"}, "depends on it"},
		"missing CA":          {entries{trusted("/leaf*", "/gone")}, []string{"failing missing /gone"}, ""},
		"optional missing CA": {entries{optional}, nil, ""},
		"missing leaf":        {entries{trusted("/gone", "/ca")}, []string{"failing missing /gone"}, ""},
		"CA in a bad block":   {entries{trusted("/leaf", "/damaged")}, []string{"failing malformed /damaged"}, "line 1"},
		"CA past a bad block": {entries{trusted("/of-ending1", "/damaged")}, []string{"warning malformed /damaged"}, ""},
		"same-name":           {entries{trusted("/leaf*", "/same-name")}, []string{"failing unknown_authority /leaf trusted by /same-name"}, "same name and another key"},
		"another CA":          {entries{trusted("/leaf", "/ending")}, []string{"failing unknown_authority /leaf trusted by /ending"}, "\nNeeds: " + pki.DescribeIssuer(leaf.Certificate) + "\nFound: " + pki.Describe(ending.Certificate)},
		"a glob of CAs":       {entries{trusted("/of-*", "/end*")}, []string{"failing expired /of-ended trusted by /end*", "warning expiring /of-ending1 trusted by /end*"}, ""},
		"usage":               {entries{demand(file("/leaf"), config.UsageClient)}, []string{"failing wrong_usage /leaf"}, "clientAuth"},
		"usage in a chain":    {entries{demand(trusted("/leaf", "/ca"), config.UsageClient)}, []string{"failing wrong_usage /leaf trusted by /ca"}, ""},
		"name":                {entries{demand(file("/leaf"), "", "app.example", "192.0.2.1")}, []string{"failing name_mismatch /leaf"}, `not valid for "192.0.2.1"`},
	} {
		t.Run(name, func(t *testing.T) {
			if messages := wantRoots(t, run(t.Context(), root, nil, test.entries), test.roots...); !strings.Contains(messages, test.says) {
				t.Errorf("%q lacks %q", messages, test.says)
			}
		})
	}
}

func TestABadFileCostsNoOther(t *testing.T) {
	ca := pkitest.NewCA(t, "ca")
	root := rootWith(t, files{
		"good.pem": ca.PEM(), "key.pem": ca.KeyPEM(t), "empty.pem": nil, "prose.pem": []byte("secret"), "corrupt.pem": []byte(corrupt),
		"partly.pem": append(ca.PEM(), corrupt...), "huge.pem": make([]byte, pki.MaxBytes+1),
	})
	must(t, os.Symlink("/nowhere", filepath.Join(root, "dangling.pem")))
	must(t, os.Mkdir(filepath.Join(root, "directory.pem"), 0o700))
	all := entries{file("/*.pem"), file("/*.crt"), file("/absent"), file("/dangling.pem"), file("/good.pem")}
	problems := []string{
		"failing empty /empty.pem", "failing malformed /prose.pem", "failing malformed /corrupt.pem", "warning malformed /partly.pem",
		"unknown too_large /huge.pem", "failing missing /dangling.pem", "unknown unreadable /directory.pem",
	}

	findings := run(t.Context(), root, nil, all)
	messages := wantRoots(t, findings, slices.Concat(problems, []string{"failing missing /*.crt", "failing missing /absent"})...)
	if strings.Contains(messages, "secret") || strings.Contains(messages, "c2VjcmV0") {
		t.Errorf("content is quoted: %s", messages)
	}
	observation := func(source string) *report.Certificate {
		return &report.Certificate{
			Component: "app", Source: source, SubjectCN: "ca", IssuerCN: "ca", NotBefore: ca.NotBefore, NotAfter: ca.NotAfter,
			Lifetime: report.OK, Authority: pki.Authority(ca.Certificate),
			CertificateID: report.CertificateID{Serial: ca.SerialNumber.String(), KeyID: pki.KeyID(ca.SubjectKeyId)},
		}
	}
	if diff := cmp.Diff([]*report.Certificate{observation("/good.pem"), observation("/partly.pem")}, findings.Certificates); diff != "" {
		t.Error(diff)
	}

	for i := range all {
		all[i].Optional = true
	}
	wantRoots(t, run(t.Context(), root, nil, all), problems...)
}

func TestChainObservations(t *testing.T) {
	ca, ended := pkitest.NewCA(t, "ca", pkitest.Life(-day, 99*day)), pkitest.NewCA(t, "ended", pkitest.Life(-year, -day))
	root := rootWith(t, files{
		"ca": ca.PEM(ended), "a": ca.Issue(t, "a").PEM(), "b": ended.Issue(t, "b").PEM(), "c": pkitest.SelfSigned(t, "c").PEM(),
	})
	findings := run(t.Context(), root, nil, entries{trusted("/?", "/ca"), trusted("/a", "/ca"), trusted("/a", "/gone")})
	want := []report.Chain{
		{Component: "app", Source: "/a", Trust: "/ca", Valid: true, NotAfter: ca.NotAfter},
		{Component: "app", Source: "/b", Trust: "/ca", NotAfter: ended.NotAfter},
		{Component: "app", Source: "/c", Trust: "/ca"},
	}
	if diff := cmp.Diff(want, findings.Chains); diff != "" {
		t.Error(diff)
	}
}

func TestKubeconfig(t *testing.T) {
	ca := pkitest.NewCA(t, "ca", pkitest.Usage(x509.ExtKeyUsageServerAuth))
	kubeconfig := func(user string) []byte {
		return fmt.Appendf(nil, `{contexts: [{name: c, context: {cluster: c, user: u}}], users: [{name: u, user: {%s}}],
  clusters: [{name: c, cluster: {server: "https://127.0.0.1", certificate-authority-data: %s}}]}`, user, base64.StdEncoding.EncodeToString(ca.PEM()))
	}
	foreign := pkitest.NewCA(t, "foreign").Issue(t, "user").PEM()
	root := rootWith(t, files{
		"token":   kubeconfig("token: t"),
		"gone":    kubeconfig("client-certificate: user.crt"),
		"foreign": kubeconfig("client-certificate-data: " + base64.StdEncoding.EncodeToString(foreign)),
	})
	for path, roots := range map[string][]string{
		"/token":   nil,
		"/absent":  nil,
		"/gone":    {"failing missing /user.crt"},
		"/foreign": {"failing unknown_authority /foreign#client-certificate-data trusted by /foreign#certificate-authority-data"},
	} {
		source := config.Source{Kubeconfig: path}
		wantRoots(t, run(t.Context(), root, nil, entries{{Source: source, TrustedBy: &source, Usage: config.UsageClient, Optional: true}}), roots...)
	}
}

func BenchmarkFiles(b *testing.B) {
	ca := pkitest.NewCA(b, "ca")
	for _, count := range []int{1000, 10_000} {
		content := files{"ca": ca.PEM()}
		for i := range count {
			content[fmt.Sprint(i, ".crt")] = ca.Issue(b, fmt.Sprint(i)).PEM()
		}
		root := rootWith(b, content)
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				run(b.Context(), root, nil, entries{trusted("/*.crt", "/ca")})
			}
		})
	}
}
