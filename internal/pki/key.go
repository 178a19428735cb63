package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"errors"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/client-go/util/keyutil"
)

// The ways in which MatchKey fails, besides ErrEmpty. None quotes the key.
var (
	ErrKeyMismatch  = errors.New("it is the key of another certificate")
	ErrKeyEncrypted = errors.New("it is encrypted")
	ErrNoKey        = errors.New("it holds no private key in PEM")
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
		if public, ok := signer.Public().(interface{ Equal(crypto.PublicKey) bool }); ok && public.Equal(leaf.PublicKey) {
			return nil
		}
		return ErrKeyMismatch
	case isBlank(text):
		return ErrEmpty
	case bytes.Contains(text, []byte("ENCRYPTED")):
		return ErrKeyEncrypted
	default:
		return ErrNoKey
	}
}
