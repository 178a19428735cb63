package pki_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

func TestOverlap(t *testing.T) {
	type certs = []*pkitest.Cert
	old, next := pkitest.NewCA(t, "kubernetes", pkitest.Life(-pkitest.Year, pkitest.Year)), pkitest.NewCA(t, "kubernetes")
	middle := old.Intermediate(t, "middle")
	var store certs
	for range 17 {
		store = append(store, pkitest.NewCA(t, "public"))
	}
	sources := map[string]certs{
		"old leaf": {old.Issue(t, "a")}, "deep leaf": {middle.Issue(t, "b")}, "new leaf": {next.Issue(t, "c"), next},
		"unrelated": {store[0].Issue(t, "d")}, "old only": {old},
	}
	for name, test := range map[string]struct {
		bundle certs
		want   string
	}{
		"one CA":          {certs{old}, ""},
		"a renewed CA":    {certs{old, old.Renew(t)}, ""},
		"an intermediate": {certs{middle, old}, ""},
		"a trust store":   {store, ""},
		"two of one name": {certs{next, middle, old}, "[deep leaf old leaf] [old only];[new leaf] [];"},
	} {
		var overlap pki.Overlap
		overlap.AddBundle("bundle", plain(test.bundle...))
		overlap.AddDependent("bundle", plain(test.bundle...), time.Now())
		for source, held := range sources {
			overlap.AddDependent(source, plain(held...), time.Now())
		}
		var got string
		for _, ca := range overlap.Authorities() {
			got += fmt.Sprintf("%v %v;", ca.Credentials, ca.TrustedAloneBy)
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
