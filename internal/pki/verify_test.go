package pki_test

import (
	"crypto/x509"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

func verify(source, trust []*x509.Certificate, usage config.Usage) (pki.Chain, error) {
	return pki.NewPool(trust).Verify(source[0], pki.NewPool(source), usage, time.Now())
}

func TestVerifyFindsTheBestChain(t *testing.T) {
	ended := pkitest.NewCA(t, "ca", pkitest.Life(-year, -day))
	short, long := ended.Renew(t, pkitest.Life(-day, 9*day)), ended.Renew(t, pkitest.Life(-day, 99*day))
	future, sameName := ended.Renew(t, pkitest.Life(day, 999*day)), pkitest.NewCA(t, "ca")
	middle := ended.Intermediate(t, "middle", pkitest.Life(-day, 50*day))
	leaf, pinned := ended.Issue(t, "leaf"), pkitest.SelfSigned(t, "pinned")

	for name, test := range map[string]struct {
		source, trust []*x509.Certificate
		endsWith      *pkitest.Cert
	}{
		"the last to end":              {plain(leaf), plain(ended, long, short, future), long},
		"beside a CA of the same name": {plain(leaf), plain(sameName, short), short},
		"only an ended one":            {plain(leaf), plain(ended, sameName), ended},
		"through an intermediate":      {plain(middle.Issue(t, "leaf"), middle), plain(long), middle},
		"a pinned leaf":                {plain(pinned), plain(pinned), pinned},
	} {
		chain, err := verify(test.source, test.trust, config.UsagePeer)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := chain.Life().NotAfter; !got.Equal(test.endsWith.NotAfter) {
			t.Errorf("%s: ends at %s, want %s", name, got, test.endsWith.NotAfter)
		}
	}
}

func TestVerifyNamesTheMissingLink(t *testing.T) {
	root, sameName, other := pkitest.NewCA(t, "root"), pkitest.NewCA(t, "root"), pkitest.NewCA(t, "other")
	middle := root.Intermediate(t, "middle")
	leaf := middle.Issue(t, "leaf")
	for name, test := range map[string]struct {
		source, trust          []*x509.Certificate
		unverified, candidates string
	}{
		"no intermediate":              {plain(leaf), plain(root), "leaf", ""},
		"another root":                 {plain(leaf, middle), plain(other), "middle", ""},
		"a root that only it presents": {plain(leaf, middle, root), plain(other, sameName), "middle", "root"},
	} {
		_, err := verify(test.source, test.trust, "")
		unknown, ok := errors.AsType[*pki.UnknownAuthorityError](err)
		if !ok || unknown.Unverified.Subject.CommonName != test.unverified || names(unknown.SameName) != test.candidates {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestVerifyHoldsToUsage(t *testing.T) {
	root, serverOnly := pkitest.NewCA(t, "root"), pkitest.Usage(x509.ExtKeyUsageServerAuth)
	server, restricted, notCA := root.Issue(t, "server", serverOnly), root.Intermediate(t, "restricted", serverOnly), pkitest.SelfSigned(t, "no CA")
	if _, err := verify(plain(server), plain(root), config.UsageServer); err != nil {
		t.Error(err)
	}
	for _, test := range []struct {
		source []*x509.Certificate
		usage  config.Usage
		says   string
	}{
		{plain(server), config.UsageClient, "lacks clientAuth"},
		{plain(server), config.UsagePeer, "lacks clientAuth"},
		{plain(restricted.Issue(t, "leaf"), restricted), config.UsageClient, "a CA of its chain"},
		{plain(notCA.Issue(t, "leaf")), "", "cannot sign"},
	} {
		if _, err := verify(test.source, plain(root, notCA), test.usage); err == nil || !strings.Contains(err.Error(), test.says) {
			t.Errorf("got %v, want an error with %q", err, test.says)
		}
	}
}
