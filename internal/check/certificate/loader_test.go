package certificate_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/certificate"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
)

func TestWhatGoCannotLoadIsAFaultOfKubernetesAlone(t *testing.T) {
	ca, other := pkitest.NewCA(t, "ca"), pkitest.NewCA(t, "other")
	leaf, mark := ca.Issue(t, "leaf"), []byte("\ufeff")
	indent := func(text []byte) []byte {
		return append([]byte("  "), bytes.ReplaceAll(text, []byte("\n"), []byte("\n  "))...)
	}
	for name, test := range map[string]struct {
		file    string
		content []byte
		want    []string
	}{
		"CRLF and prose":          {"ca", slices.Concat([]byte("subject=ca\r\n"), bytes.ReplaceAll(ca.PEM(), []byte("\n"), []byte("\r\n"))), nil},
		"a byte-order mark":       {"leaf", slices.Concat(mark, leaf.PEM(ca)), []string{"failing malformed /leaf"}},
		"a key with such a mark":  {"key", slices.Concat(mark, leaf.KeyPEM(t)), []string{"failing malformed /leaf"}},
		"DER":                     {"leaf", leaf.Raw, []string{"failing malformed /leaf"}},
		"OpenSSL's label":         {"ca", bytes.ReplaceAll(ca.PEM(), []byte(" CERT"), []byte(" TRUSTED CERT")), []string{"failing malformed /ca"}},
		"joined with no newline":  {"ca", slices.Concat(bytes.TrimSpace(ca.PEM()), other.PEM()), []string{"failing malformed /ca"}},
		"the needed CA, indented": {"ca", slices.Concat(other.PEM(), indent(ca.PEM())), []string{"failing malformed /ca"}},
		"a spare CA, indented":    {"ca", slices.Concat(ca.PEM(), indent(other.PEM())), []string{"warning malformed /ca"}},
	} {
		t.Run(name, func(t *testing.T) {
			content := files{"ca": ca.PEM(), "leaf": leaf.PEM(), "key": leaf.KeyPEM(t)}
			content[test.file] = test.content
			root, entry := rootWith(t, content), trusted("/leaf", "/ca")
			entry.Key = "/key"
			for component, want := range map[string][]string{"kube-apiserver": test.want, "app": nil} {
				p := &plan.Plan{Expiry: config.Default().Expiry, Components: []plan.Component{{Name: component, Impact: "It stops.", Certificates: entries{entry}}}}
				findings := certificate.New(host.New(root), nil, time.Now).Run(t.Context(), p)
				wantRoots(t, diagnose.Case{Findings: findings, Now: time.Now()}.Report().Findings, want...)
			}
		})
	}
}
