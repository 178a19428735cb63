package credential

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	path   = "/etc/kube/config"
	sample = `apiVersion: v1
kind: Config
clusters:
- name: c
  cluster:
    server: https://api.example:6443
    tls-server-name: kubernetes
    certificate-authority-data: Y2E=
users:
- name: u
  user:
    client-certificate: ../pki/client.pem
    token: s3cret
contexts:
- name: main
  context: {cluster: c, user: u}
current-context: main
`
)

// load puts content at path and client at /etc/pki/client.pem.
func load(t *testing.T, content, client string) (*Kubeconfig, error) {
	t.Helper()
	root := t.TempDir()
	for name, data := range map[string]string{path: content, "/etc/pki/client.pem": client} {
		if err := os.MkdirAll(filepath.Dir(root+name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(root+name, []byte(data), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return ReadKubeconfig(host.New(root), path)
}

func edit(from, to string) string { return strings.Replace(sample, from, to, 1) }

func TestFormsReadAlike(t *testing.T) {
	want := []Part{
		{Source: path + "#certificate-authority-data", Data: []byte("ca")},
		{Source: "/etc/pki/client.pem", Data: []byte("client\n")},
		{Source: path + "#token", Data: []byte("s3cret")},
	}
	for name, content := range map[string]string{
		"plain":            sample,
		"CRLF and BOM":     "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"anchors":          "x: &base {token: s3cret}\n" + edit("token: s3cret", "<<: *base"),
		"lone context":     edit("current-context: main", ""),
		"several contexts": edit("contexts:\n", "contexts:\n- {name: other, context: {cluster: gone}}\n"),
		"wrapped base64":   edit("Y2E=", "|\n      Y2\n      E="),
		"password in URL":  edit("https://", "https://admin:s3cret@"),
		"token file gone":  edit("token: s3cret", "token: s3cret\n    tokenFile: gone"),
		"JSON": `{
	"clusters": [{"name": "c", "cluster": {"server": "https://api.example:6443", "tls-server-name": "kubernetes", "certificate-authority-data": "Y2E="}}],
	"users": [{"name": "u", "user": {"client-certificate": "/etc/pki/client.pem", "token": "s3cret", "exec": null}}],
	"contexts": [{"name": "main", "context": {"cluster": "c", "user": "u"}}],
	"current-context": "main"
}`,
	} {
		t.Run(name, func(t *testing.T) {
			k, err := load(t, content, "client\n")
			if err != nil {
				t.Fatal(err)
			}
			if k.Server != "https://api.example:6443" || k.Endpoint().serverName != "kubernetes" || k.Plugin != "" {
				t.Errorf("got %+v", k)
			}
			if diff := cmp.Diff(want, []Part{k.CA(), k.ClientCertificate(), k.Token()}); diff != "" {
				t.Errorf("parts (-want +got):\n%s", diff)
			}
		})
	}
}

func TestErrorsNameTheCauseAndNoContent(t *testing.T) {
	for _, test := range []struct {
		content string
		reason  report.Reason
		says    string
	}{
		{" \n", report.ReasonEmpty, "is empty"},
		{sample + strings.Repeat("#", maxKubeconfigSize), report.ReasonTooLarge, "4 MiB"},
		{"s3cret", report.ReasonMalformed, "not what a kubeconfig holds"},
		{edit("s3cret", "s3cret: x"), report.ReasonMalformed, "line 13"},
		{edit("s3cret", "*s3cret"), report.ReasonMalformed, "invalid YAML"},
		{edit("s3cret", "!!int s3cret"), report.ReasonMalformed, "invalid YAML"},
		{"kind: Pod", report.ReasonMalformed, "no contexts"},
		{edit("current-context: main", "- name: other"), report.ReasonMalformed, "2 contexts and no current-context"},
		{edit("context: main", "context: s3cret"), report.ReasonMalformed, "0 of its contexts"},
		{edit("user: u", "user: s3cret"), report.ReasonMalformed, "0 of its users"},
		{edit("clusters:\n", "clusters:\n- name: c\n"), report.ReasonMalformed, "2 of its clusters"},
		{edit("server:", "x:"), report.ReasonMalformed, "no server"},
		{edit("6443", "s3cret"), report.ReasonMalformed, "not a URL"},
	} {
		_, err := load(t, test.content, "")
		if err == nil || host.ReasonFor(err) != test.reason || !strings.Contains(err.Error(), test.says) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want %s: %s", err, test.reason, test.says)
		}
	}
}

func TestBrokenPartCostsNoOther(t *testing.T) {
	for replacement, want := range map[string]report.Reason{
		"client-certificate: gone":                                 report.ReasonMissing,
		"client-certificate: /etc/pki/client.pem":                  report.ReasonEmpty,
		"client-certificate-data: REDACTED!":                       report.ReasonMalformed,
		"client-certificate: a\n    client-certificate-data: Y2E=": report.ReasonMalformed,
	} {
		k, err := load(t, edit("client-certificate: ../pki/client.pem", replacement), "")
		if err != nil {
			t.Fatal(err)
		}
		if err := k.ClientCertificate().Err; err == nil || host.ReasonFor(err) != want || k.CA().Err != nil {
			t.Errorf("%s: got %v, want %s", replacement, err, want)
		}
	}
}

func TestTokenFileOutranksToken(t *testing.T) {
	k, err := load(t, edit("client-certificate:", "tokenFile:"), "fresh\r\n")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(Part{Source: "/etc/pki/client.pem", Data: []byte("fresh")}, k.Token()); diff != "" {
		t.Errorf("token (-want +got):\n%s", diff)
	}
}

func TestKeyPair(t *testing.T) {
	certificate, key, err := certutil.GenerateSelfSignedCertKey("client", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	otherKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		t.Fatal(err)
	}
	embed := func(key []byte) string {
		return fmt.Sprint("client-key-data: ", base64.StdEncoding.EncodeToString(key))
	}
	for field, want := range map[string]report.Reason{
		embed(key):                      "",
		"client-key: ../pki/client.pem": "",
		embed(otherKey):                 report.ReasonKeyMismatch,
		embed([]byte("s3cret")):         report.ReasonMalformed,
		"client-key: gone":              report.ReasonMissing,
		"":                              report.ReasonMalformed,
	} {
		k, err := load(t, edit("token: s3cret", field), string(key)+string(certificate))
		if err != nil {
			t.Fatal(err)
		}
		var got report.Reason
		if _, err = k.KeyPair(k.ClientCertificate()); err != nil {
			got = host.ReasonFor(err)
		}
		if got != want {
			t.Errorf("%.40s: got %v, want %q", field, err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{
		sample, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"), edit("token: s3cret", "tokenFile: /etc/pki/client.pem"),
		edit("token: s3cret", "exec: {command: x}"), `{"users": [{"name": "u", "user": null}], "contexts": [null]}`, "a: &a [*a]", "users: s3cret",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		config, err := load(t, content, "client")
		if err != nil {
			if strings.Contains(err.Error(), "s3cret") {
				t.Errorf("the content is quoted: %v", err)
			}
			return
		}
		for _, part := range []Part{config.CA(), config.ClientCertificate(), config.Token()} {
			if !part.IsSet() && (part.Err != nil || len(part.Data) > 0) {
				t.Errorf("a part has no source: %+v", part)
			}
		}
		if _, err := config.KeyPair(config.ClientCertificate()); err == nil && !strings.Contains(content, "client-key") {
			t.Error("a pair without a key")
		}
	})
}
