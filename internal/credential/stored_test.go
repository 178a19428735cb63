package credential

import (
	"fmt"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

func TestWhereStoredCredentialsMayGo(t *testing.T) {
	kubeconfig := func(text string) Stored {
		stored, _ := ParseKubeconfig("key", []byte(text))
		return stored
	}
	argo := func(config string) Stored {
		values := map[string][]byte{"server": []byte("https://api.example\n"), "config": []byte(config)}
		stored, _ := ParseArgoCluster("key", values)
		return stored
	}
	for name, test := range map[string]struct {
		stored Stored
		server string
	}{
		"kubeconfig":         {kubeconfig(sample), "https://api.example:6443"},
		"no current context": {kubeconfig(edit("current-context: main", "- name: z")), "https://api.example:6443"},
		"password in URL":    {kubeconfig(edit("https://", "https://admin:s3cret@")), "https://api.example:6443"},
		"CA in a file":       {kubeconfig(edit("authority-data", "authority")), ""},
		"unverified":         {kubeconfig(edit("tls-server-name: kubernetes", "insecure-skip-tls-verify: true")), ""},
		"Argo CD":            {argo(`{"bearerToken": "s3cret"}`), "https://api.example"},
		"Argo CD unverified": {argo(`{"bearerToken": "s3cret", "tlsClientConfig": {"insecure": true}}`), ""},
		"Argo CD proxied":    {argo(`{"bearerToken": "s3cret", "proxyUrl": "https://proxy.example"}`), ""},
	} {
		got := test.stored.Server
		if _, err := test.stored.Target(); err != nil {
			got = ""
		}
		if got != test.server || test.stored.Token != "s3cret" {
			t.Errorf("%s: token %q goes to %q, want %q", name, test.stored.Token, got, test.server)
		}
	}
}

func TestStoredCredentialsAreSeparate(t *testing.T) {
	cert := pkitest.SelfSigned(t, "client")
	for want, stored := range map[string]Stored{
		"[the client certificate in key the token in key]": {Certificate: cert.PEM(), Key: cert.KeyPEM(t), Token: "a"},
		"[the client certificate in key]":                  {Certificate: cert.PEM(), Key: cert.KeyPEM(t)},
		"[the token in key]":                               {Certificate: cert.PEM(), Token: "a"},
		"[]":                                               {Certificate: cert.PEM(), Key: cert.PEM(), Token: "a"},
	} {
		if got := fmt.Sprint(stored.Credentials("key")); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
