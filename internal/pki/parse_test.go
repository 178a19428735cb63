package pki_test

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

func names(certs []*x509.Certificate) string {
	var all []string
	for _, cert := range certs {
		all = append(all, cert.Subject.CommonName)
	}
	return strings.Join(all, " ")
}

func TestParseReadsFilesAsPeopleKeepThem(t *testing.T) {
	first, second := pkitest.NewCA(t, "a"), pkitest.NewCA(t, "b")
	a, b := string(first.PEM()), string(second.PEM())
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(a + b)
	if err != nil {
		t.Fatal(err)
	}
	trusted := pem.EncodeToMemory(&pem.Block{Type: "TRUSTED CERTIFICATE", Bytes: slices.Concat(first.Raw, []byte{0x30, 0})})
	for name, text := range map[string]string{
		"clean":                  a + b,
		"CRLF":                   strings.ReplaceAll(a+b, "\n", "\r\n"),
		"byte-order marks":       "\ufeff" + a + "\ufeff" + b,
		"UTF-16":                 utf16,
		"text around blocks":     "0 s:CN=a\n" + a + "caf\xe9, from -----BEGIN CERTIFICATE----- on:\n" + b + "the end",
		"key first":              string(first.KeyPEM(t)) + a + b,
		"indented":               "ca: |\n  " + strings.ReplaceAll(a+b, "\n", "\n  "),
		"joined with no newline": strings.TrimSpace(a) + b,
		"one line":               strings.ReplaceAll(a+b, "\n", " "),
		"commented-out block":    "# " + strings.ReplaceAll(b, "\n", "\n# ") + "\n" + a + b,
		"trusted certificate":    string(trusted) + b,
		"DER":                    string(first.Raw) + string(second.Raw),
	} {
		bundle, err := pki.Parse([]byte(text))
		if got := names(bundle.Certificates); err != nil || got != "a b" || len(bundle.Corrupt) > 0 {
			t.Errorf("%s: got %q, corrupt at %v, error %v", name, got, bundle.Corrupt, err)
		}
	}
}

func TestACorruptBlockCostsNoGoodOne(t *testing.T) {
	a, b := string(pkitest.NewCA(t, "a").PEM()), string(pkitest.NewCA(t, "b").PEM())
	const begin, end = "-----BEGIN CERTIFICATE-----\n", "-----END CERTIFICATE-----\n"
	line := strings.Count(a, "\n") + 1
	for name, block := range map[string]string{
		"not base64":        begin + "!!!\n" + end,
		"not a certificate": begin + "MAMCAQE=\n" + end,
		"no content":        begin + end,
		"no end":            begin + "MIIB\n",
		"cut in mid-line":   begin + "MIIB",
		"no beginning":      end,
	} {
		bundle, err := pki.Parse([]byte(a + block + b))
		if got := names(bundle.Certificates); err != nil || got != "a b" || !slices.Equal(bundle.Corrupt, []int{line}) {
			t.Errorf("%s: got %q, corrupt at %v, error %v", name, got, bundle.Corrupt, err)
		}
	}
	if bundle, _ := pki.Parse([]byte(a + b[:100])); !slices.Equal(bundle.Corrupt, []int{line}) {
		t.Errorf("a file cut short: corrupt at %v", bundle.Corrupt)
	}
}

func TestParseRefusals(t *testing.T) {
	ca := pkitest.NewCA(t, "ca")
	for name, test := range map[string]struct {
		data []byte
		want error
	}{
		"nothing":          {nil, pki.ErrEmpty},
		"blank":            {[]byte("\ufeff \r\n"), pki.ErrEmpty},
		"prose":            {[]byte("404 not found"), pki.ErrNoCertificate},
		"cut DER":          {ca.Raw[:100], pki.ErrNoCertificate},
		"a key":            {ca.KeyPEM(t), pki.ErrOtherPEM},
		"at the limit":     {bytes.Repeat(ca.PEM(), pki.MaxCertificates), nil},
		"one too many":     {bytes.Repeat(ca.PEM(), pki.MaxCertificates+1), pki.ErrTooLarge},
		"too many corrupt": {bytes.Repeat([]byte("-----BEGIN CERTIFICATE-----\n"), 100_000), pki.ErrTooLarge},
		"too many bytes":   {append(ca.PEM(), make([]byte, pki.MaxBytes)...), pki.ErrTooLarge},
		"endless markers":  {bytes.Repeat([]byte("-----BEGIN X-----"), pki.MaxBytes/17), pki.ErrOtherPEM},
	} {
		if _, err := pki.Parse(test.data); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	ca := pkitest.NewCA(f, "ca")
	leaf := ca.Issue(f, "leaf", pkitest.Names("a.example", "127.0.0.1"))
	for _, seed := range [][]byte{leaf.PEM(ca), append(leaf.KeyPEM(f), leaf.PEM()...), slices.Concat(leaf.Raw, ca.Raw), []byte("\xff\xfe-\x00")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		bundle, err := pki.Parse(data)
		if found := len(bundle.Certificates) + len(bundle.Corrupt); (err == nil) != (found > 0) {
			t.Fatalf("%d blocks with error %v", found, err)
		}
		pool := pki.NewPool(bundle.Certificates)
		for _, cert := range pki.Leaves(bundle.Certificates, time.Now()) {
			_, err := pool.Verify(cert, pool, "", time.Now())
			if text := fmt.Sprint(pki.Describe(cert), pki.DescribeIssuer(cert), pki.MatchKey(cert, data), err); strings.Contains(text, "\x1b") {
				t.Errorf("a terminal escape is left in %q", text)
			}
		}
	})
}
