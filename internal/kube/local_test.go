package kube_test

import (
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
)

func TestOnlyThisHostIsLocal(t *testing.T) {
	for address, want := range map[string]string{
		"127.0.0.2:1": "127.0.0.2:1", "[::1]:1": "[::1]:1", "localhost:1": "127.0.0.1:1", "0.0.0.0:1": "127.0.0.1:1", ":1": "127.0.0.1:1",
		"203.0.113.77:1": "", "api.example:1": "", "127.0.0.1": "",
	} {
		if got, isLocal := kube.LocalAddress(address); isLocal != (want != "") || isLocal && got != want {
			t.Errorf("%s: got %q, %t; want %q", address, got, isLocal, want)
		}
	}
}
