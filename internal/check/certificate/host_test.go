package certificate_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/certificate"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func keyed(path, key string) entries {
	return entries{{Source: config.Source{File: path}, Key: key}}
}

func TestKeys(t *testing.T) {
	ca := pkitest.NewCA(t, "ca")
	leaf, other := ca.Issue(t, "leaf"), ca.Issue(t, "other")
	key := leaf.KeyPEM(t)
	root := rootWith(t, files{
		"leaf": leaf.PEM(ca), "key": key, "both": append(leaf.PEM(), key...), "other": other.KeyPEM(t), "empty": nil, "cut": key[:100],
		"windows":   []byte("\ufeff" + strings.ReplaceAll(string(key), "\n", "\r\n")),
		"encrypted": []byte(strings.ReplaceAll(string(key), "PRIVATE KEY", "ENCRYPTED PRIVATE KEY")),
		"ca.crt":    ca.PEM(), "ca.key": ca.KeyPEM(t), "sa.pub": nil, "sa.key": other.KeyPEM(t),
	})
	must(t, os.Mkdir(filepath.Join(root, "unreadable"), 0o700))

	for _, test := range []struct{ file, key, reason string }{
		{"/leaf", "/key", ""},
		{"/both", "/both", ""},
		{"/leaf", "/windows", ""},
		{"/leaf", "/encrypted", ""},
		{"/leaf", "/unreadable", ""},
		{"/leaf", "/other", "key_mismatch"},
		{"/leaf", "/gone", "missing"},
		{"/leaf", "/empty", "empty"},
		{"/leaf", "/cut", "malformed"},
		// Any of these would be a mismatch, were it opened.
		{"/ca.crt", "/other", ""},
		{"/leaf", "/ca.key", ""},
		{"/leaf", "/sa.key", ""},
	} {
		t.Run(test.file+test.key, func(t *testing.T) {
			t.Parallel()
			var roots []string
			if test.reason != "" {
				roots = []string{"failing " + test.reason + " " + test.file}
			}
			if messages := wantRoots(t, run(t.Context(), root, nil, keyed(test.file, test.key)), roots...); strings.Contains(messages, string(key[28:48])) {
				t.Errorf("the key is quoted: %s", messages)
			}
		})
	}
}

func TestAPairInMidRotationIsReadAgain(t *testing.T) {
	old, renewed := pkitest.SelfSigned(t, "leaf"), pkitest.SelfSigned(t, "leaf")
	root := rootWith(t, files{"leaf": old.PEM(), "next": renewed.PEM(), "key": renewed.KeyPEM(t)})
	renamed := make(chan error, 1)
	time.AfterFunc(50*time.Millisecond, func() { renamed <- os.Rename(filepath.Join(root, "next"), filepath.Join(root, "leaf")) })
	wantRoots(t, run(t.Context(), root, nil, keyed("/leaf", "/key")))
	must(t, <-renamed)
}

func TestCommonNames(t *testing.T) {
	root := rootWith(t, files{"leaf": pkitest.SelfSigned(t, "proxy").PEM()})
	entry := trusted("/leaf", "/leaf")
	entry.CommonNames = []string{"aggregator", "proxy"}
	wantRoots(t, run(t.Context(), root, nil, entries{entry}))
	entry.CommonNames = []string{"aggregator"}
	wantRoots(t, run(t.Context(), root, nil, entries{entry}), "failing name_mismatch /leaf")
}

func TestIgnoreSelfSigned(t *testing.T) {
	ended := pkitest.Life(-year, -day)
	ca, throwaway := pkitest.NewCA(t, "ca"), pkitest.NewCA(t, "node-ca@1", ended)
	signed := ca.Issue(t, "node", ended)
	root := rootWith(t, files{
		"ca": ca.PEM(), "kubelet": throwaway.Issue(t, "node@1", ended).PEM(throwaway), "alone": pkitest.SelfSigned(t, "node", ended).PEM(),
		"signed": signed.PEM(), "signed-with-ca": signed.PEM(ca),
	})
	for path, roots := range map[string][]string{
		"/kubelet": nil, "/alone": nil, "/signed": {"failing expired /signed"}, "/signed-with-ca": {"failing expired /signed-with-ca"},
	} {
		entry := trusted(path, "/ca")
		entry.IgnoreSelfSigned = true
		findings := run(t.Context(), root, nil, entries{entry})
		if wantRoots(t, findings, roots...); len(findings.Certificates) == 0 {
			t.Errorf("%s has no gauges", path)
		}
	}
}

// runBoth runs the checks of files and of servers on a component with a fix.
func runBoth(t *testing.T, root string, certificates ...config.Certificate) report.Findings {
	t.Helper()
	p := &plan.Plan{Expiry: config.Default().Expiry, Components: []plan.Component{{Name: "app", Impact: "It stops.", Renewal: report.Advise("Run renew-app."), Certificates: certificates}}}
	findings := certificate.New(host.New(root), nil, time.Now).Run(t.Context(), p)
	findings.Add(certificate.NewServed(host.New(root), time.Now).Run(t.Context(), p))
	return diagnose.Case{Findings: findings, Now: time.Now()}.Report().Findings
}

func TestAProfilesFixIsGivenOnlyWhereItHelps(t *testing.T) {
	ended := pkitest.NewCA(t, "ca", pkitest.Life(-year, -day))
	root := rootWith(t, files{
		"ca": ended.PEM(), "of-ended": ended.Issue(t, "leaf").PEM(),
		"expired": pkitest.SelfSigned(t, "a", pkitest.Life(-year, -day)).PEM(), "early": pkitest.SelfSigned(t, "b", pkitest.Life(day, year)).PEM(),
	})
	own := func(c config.Certificate) config.Certificate {
		c.Fix = "Run renew-this."
		return c
	}
	for _, test := range []struct {
		entry config.Certificate
		want  string
	}{
		{file("/expired"), "renew-app."},
		{own(file("/expired")), "renew-this."},
		{file("/early"), ""},
		{file("/ca"), ""},
		{own(file("/ca")), "renew-this."},
		{own(trusted("/of-ended", "/ca")), ""},
	} {
		results := runBoth(t, root, test.entry).Results
		fix := results[slices.IndexFunc(results, report.Result.IsRootProblem)].Fix.String()
		if _, got, _ := strings.Cut(fix, "\nRun "); got != test.want || fix == "" {
			t.Errorf("%s: want %q at the end of %q", test.entry.File, test.want, fix)
		}
	}
}

func TestServedAt(t *testing.T) {
	ca, names := pkitest.NewCA(t, "ca"), pkitest.Names("node-1", "kubernetes")
	current := ca.Issue(t, "api", names)
	root := rootWith(t, files{"api": current.PEM()})
	closed, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, closed.Close())

	for name, test := range map[string]struct {
		address string
		status  report.Status
	}{
		"loaded":         {serve(t, current), report.OK},
		"old":            {serve(t, ca.Issue(t, "api", names, pkitest.Life(-day, 99*day))), report.Warning},
		"fewer names":    {serve(t, ca.Issue(t, "api", pkitest.Names("node-1"), pkitest.Life(-day, year))), report.Warning},
		"old and ending": {serve(t, ca.Issue(t, "api", names, pkitest.Life(-year, day))), report.Failing},
		"old and ended":  {serve(t, ca.Issue(t, "api", names, pkitest.Life(-year, -day))), report.Failing},
		"another node":   {serve(t, ca.Issue(t, "api", pkitest.Names("node-2", "kubernetes"), pkitest.Life(-day, year))), report.Skipped},
		"another server": {serve(t, pkitest.SelfSigned(t, "ingress", pkitest.Life(-year, -day))), report.Skipped},
		"down":           {closed.Addr().String(), report.Skipped},
	} {
		t.Run(name, func(t *testing.T) {
			findings := runBoth(t, root, config.Certificate{Source: config.Source{File: "/api"}, ServedAt: test.address})
			var roots []string
			if test.status.IsFault() {
				roots = []string{fmt.Sprintf("%s not_reloaded /api served at %s", test.status, test.address)}
			}
			if message := wantRoots(t, findings, roots...); roots != nil && strings.Count(message, " UTC") != 2 {
				t.Errorf("want both ends in %q", message)
			}
			if exported := len(findings.Certificates) == 2; exported == (test.status == report.Skipped) {
				t.Errorf("gauges: %v", findings.Certificates)
			}
		})
	}
}
