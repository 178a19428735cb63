package host

import (
	"crypto/tls"
	"fmt"
	"strings"
)

// KeyPair joins certificate, as ClientCertificate returned it, to its key in
// order to make a connection. Nothing else reads the key.
func (k *Kubeconfig) KeyPair(certificate Part) (tls.Certificate, error) {
	// A file that holds both is read once, so that a rotation cannot fall
	// between two reads.
	key := certificate
	if k.user.KeyData != "" || k.resolve(k.user.KeyFile) != certificate.Source {
		key = k.part("client-key", k.user.KeyFile, k.user.KeyData)
	}
	if !key.IsSet() {
		return tls.Certificate{}, fmt.Errorf("%s %w: it has a client certificate and no client key", k.Path, ErrMalformed)
	}
	if key.Err != nil {
		return tls.Certificate{}, key.Err
	}
	pair, err := tls.X509KeyPair(certificate.Data, key.Data)
	// These errors have no types, and some quote their input.
	switch {
	case err == nil:
		return pair, nil
	case strings.Contains(err.Error(), "does not match public key"):
		return pair, fmt.Errorf("the certificate in %s %w in %s", certificate.Source, errKeyMismatch, key.Source)
	case strings.Contains(err.Error(), "certificate input"):
		return pair, fmt.Errorf("%s %w: clients find no PEM certificate in it", certificate.Source, ErrMalformed)
	default:
		return pair, fmt.Errorf("%s %w: clients find no unencrypted PEM private key in it", key.Source, ErrMalformed)
	}
}
