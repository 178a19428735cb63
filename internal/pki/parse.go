// Package pki parses certificates, verifies chains, and describes what is wrong with them
// in the same way for every check. It does no I/O and never reads the clock.
// It is in the model layer, and may import only that and the base layer.
package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/client-go/util/keyutil"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// The limits of one source. A system's whole trust store has about 150
// certificates in 250 KiB.
const (
	MaxBytes        = 4 << 20
	MaxCertificates = 2000
)

// The errors of Parse.
var (
	ErrEmpty         = errors.New("it is empty")
	ErrNoCertificate = errors.New("it holds no certificate, in PEM or in DER")
	ErrOtherPEM      = errors.New("it holds no certificate, only other PEM blocks such as a key")
	ErrTooLarge      = fmt.Errorf("it is past the limit of %d MiB or %d certificates", MaxBytes>>20, MaxCertificates)
)

// ReasonFor says which kind of failure an error of Parse or MatchKey is.
func ReasonFor(err error) report.Reason {
	switch {
	case errors.Is(err, ErrEmpty):
		return report.ReasonEmpty
	case errors.Is(err, ErrTooLarge):
		return report.ReasonTooLarge
	case errors.Is(err, ErrKeyMismatch):
		return report.ReasonKeyMismatch
	default:
		return report.ReasonMalformed
	}
}

// Bundle is what one source holds.
type Bundle struct {
	Certificates []*x509.Certificate
	// Corrupt has the first line of each certificate block that cannot be
	// parsed. The parser's reasons are dropped, since they may quote content.
	Corrupt []int
	// Unloadable are those of Certificates that Go's own loader skips.
	Unloadable []*x509.Certificate
}

// Loadable returns the certificates that a Go program finds in the source.
func (b *Bundle) Loadable() []*x509.Certificate {
	return report.Filter(b.Certificates, func(cert *x509.Certificate) bool { return !slices.Contains(b.Unloadable, cert) })
}

// unloadable returns those of certs that crypto/x509 and client-go do not find in data.
func unloadable(certs []*x509.Certificate, data []byte) []*x509.Certificate {
	found := map[string]bool{}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			found[string(block.Bytes)] = true
		}
	}
	return report.Filter(certs, func(cert *x509.Certificate) bool { return !found[string(cert.Raw)] })
}

var pemMarker = regexp.MustCompile(`-----(BEGIN|END) ([A-Z0-9 ]*)-----`)

// Parse reads DER, or the certificate blocks of PEM text. Without an error,
// the bundle has at least one certificate or one corrupt block.
func Parse(data []byte) (Bundle, error) {
	if len(data) > MaxBytes {
		return Bundle{}, ErrTooLarge
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return Bundle{}, ErrNoCertificate
	}
	if isBlank(text) {
		return Bundle{}, ErrEmpty
	}
	var bundle Bundle
	if bundle.Certificates, err = x509.ParseCertificates(data); err != nil {
		bundle = parsePEM(text)
	}
	switch {
	case bundle.size() == 0 && pemMarker.Match(text):
		return Bundle{}, ErrOtherPEM
	case bundle.size() == 0:
		return Bundle{}, ErrNoCertificate
	case bundle.size() > MaxCertificates:
		return Bundle{}, ErrTooLarge
	}
	bundle.Unloadable = unloadable(bundle.Certificates, data)
	return bundle, nil
}

func (b *Bundle) size() int { return len(b.Certificates) + len(b.Corrupt) }

// parsePEM does not use encoding/pem, which silently skips a damaged or indented block.
func parsePEM(text []byte) Bundle {
	var bundle Bundle
	line := 1
	begun := 0 // The first line of the certificate block that we are in.
	for bundle.size() <= MaxCertificates {
		at := pemMarker.FindSubmatchIndex(text)
		if at == nil {
			break
		}
		before, isEnd := text[:at[0]], string(text[at[2]:at[3]]) == "END"
		isCertificate := isCertificateLabel(string(text[at[4]:at[5]]))
		text = text[at[1]:]
		line += bytes.Count(before, []byte("\n"))
		// A marker in the middle of a line is prose, or is commented out.
		startsLine := isBlank(before[bytes.LastIndexAny(before, "\r\n")+1:])

		switch {
		case begun > 0 && isEnd:
			bundle.add(before, begun)
		case begun > 0:
			bundle.Corrupt = append(bundle.Corrupt, begun)
		case isEnd && isCertificate && startsLine:
			bundle.Corrupt = append(bundle.Corrupt, line)
		}
		isNew := !isEnd && isCertificate && (startsLine || begun > 0)
		if begun = 0; isNew {
			begun = line
		}
	}
	if begun > 0 {
		bundle.Corrupt = append(bundle.Corrupt, begun)
	}
	return bundle
}

func (b *Bundle) add(body []byte, line int) {
	if cert, err := parseBlock(body); err != nil {
		b.Corrupt = append(b.Corrupt, line)
	} else {
		b.Certificates = append(b.Certificates, cert)
	}
}

func parseBlock(body []byte) (*x509.Certificate, error) {
	der, err := base64.StdEncoding.AppendDecode(nil, bytes.Join(bytes.Fields(body), nil))
	if err != nil {
		return nil, err
	}
	// OpenSSL appends its trust settings to a TRUSTED CERTIFICATE.
	var first asn1.RawValue
	if _, err := asn1.Unmarshal(der, &first); err != nil {
		return nil, err
	}
	return x509.ParseCertificate(first.FullBytes)
}

func isCertificateLabel(label string) bool {
	return label == "CERTIFICATE" || label == "TRUSTED CERTIFICATE" || label == "X509 CERTIFICATE"
}

// isBlank also allows byte-order marks, which concatenated files may have in the middle.
func isBlank(text []byte) bool {
	return len(bytes.Trim(text, " \t\r\n\ufeff")) == 0
}

// The errors of MatchKey, besides ErrEmpty. None quotes the key.
var (
	ErrKeyMismatch  = errors.New("it is the key of another certificate")
	ErrKeyEncrypted = errors.New("it is encrypted")
	ErrNoKey        = errors.New("it holds no private key in PEM")
	// ErrKeyUnloadable means that the key matches, but that a Go program cannot load it.
	ErrKeyUnloadable = errors.New("it has a byte-order mark, so Go's loader finds no key")
)

// MatchKey returns nil if keyPEM holds the private key of leaf.
func MatchKey(leaf *x509.Certificate, keyPEM []byte) error {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), keyPEM)
	if err != nil {
		return ErrNoKey
	}
	key, _ := keyutil.ParsePrivateKeyPEM(text)
	signer, isKey := key.(crypto.Signer)
	switch {
	case isKey:
		public, ok := signer.Public().(interface{ Equal(crypto.PublicKey) bool })
		if !ok || !public.Equal(leaf.PublicKey) {
			return ErrKeyMismatch
		}
		if !bytes.Equal(text, keyPEM) {
			if _, err := keyutil.ParsePrivateKeyPEM(keyPEM); err != nil {
				return ErrKeyUnloadable
			}
		}
		return nil
	case isBlank(text):
		return ErrEmpty
	case bytes.Contains(text, []byte("ENCRYPTED")):
		return ErrKeyEncrypted
	default:
		return ErrNoKey
	}
}
