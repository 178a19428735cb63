package certsource

import (
	"context"
	"crypto/x509"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
)

const (
	// rotationPause is how long a writer gets to finish replacing a pair.
	rotationPause = 500 * time.Millisecond
	maxRereads    = 3
)

// WithKey returns the content of a file, with KeyErr set if its leaf cannot be
// used with the key at keyPath. A key that is hidden from us is no error.
func (r *Reader) WithKey(ctx context.Context, content Content, keyPath string) Content {
	if r.keyError(content, keyPath) == nil {
		return content
	}
	// No writer replaces two files at once. One pause serves the whole run.
	if !r.paused {
		r.paused = true
		select {
		case <-time.After(rotationPause):
		case <-ctx.Done():
		}
	}
	// A fault stands once the same certificate has shown it twice.
	for range maxRereads {
		last := content
		content = r.freshFile(content.Label)
		if err := r.keyError(content, keyPath); err == nil || slices.EqualFunc(last.Certificates, content.Certificates, (*x509.Certificate).Equal) {
			content.KeyErr = err
			break
		}
	}
	return content
}

func (r *Reader) keyError(content Content, keyPath string) error {
	// With a damaged block, the first good one need not be the leaf.
	if len(content.Certificates) == 0 || len(content.Corrupt) > 0 || pki.IsCA(content.Certificates[0]) || r.isSigningKey(keyPath) {
		return nil
	}
	key, err := r.fs.ReadFile(keyPath)
	defer clear(key)
	if errors.Is(err, fs.ErrNotExist) {
		return fs.ErrNotExist
	} else if err != nil {
		return nil //nolint:nilerr // Its owner may well be able to read what we cannot.
	}
	if err := pki.MatchKey(content.Certificates[0], key); !errors.Is(err, pki.ErrKeyEncrypted) {
		return err
	}
	return nil
}

// isSigningKey tells, without opening it, a key that was named for a leaf by
// mistake: the file beside it is a CA, or the token signer's public key.
func (r *Reader) isSigningKey(keyPath string) bool {
	stem := strings.TrimSuffix(strings.TrimSuffix(keyPath, path.Ext(keyPath)), "-key")
	if _, err := r.fs.Stat(stem + ".pub"); err == nil {
		return true
	}
	return slices.ContainsFunc([]string{stem + ".crt", stem + ".pem"}, func(beside string) bool {
		if beside == keyPath {
			return false
		}
		certs := r.file(beside).Certificates
		return len(certs) > 0 && pki.IsCA(certs[0])
	})
}
