package pki

import (
	"strings"
	"testing"
)

func TestAdviceNamesTheFileBehindAPublishedCA(t *testing.T) {
	for source, want := range map[string]string{
		"configmap/kube-system/kube-root-ca.crt#ca.crt":                           "kube-controller-manager's --root-ca-file",
		"configmap/kube-system/extension-apiserver-authentication#client-ca-file": "the API server's --client-ca-file",
		"/etc/kube-root-ca.crt": "/etc/kube-root-ca.crt",
	} {
		if got := editable(source); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q first", source, got, want)
		}
	}
}
