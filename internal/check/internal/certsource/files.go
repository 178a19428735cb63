package certsource

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Digest is a hash of a glob, a path that it matched, and that file's bytes.
type Digest [16]byte

func (r *Reader) files(pattern string, known func(Digest) bool) iter.Seq[Content] {
	return func(yield func(Content) bool) {
		if !host.IsPattern(pattern) {
			yield(r.file(pattern))
			return
		}
		paths, err := r.fs.Glob(pattern)
		found := false
		for _, path := range paths {
			content, isKnown := r.match(pattern, path, known)
			if isKnown {
				found = true
				continue
			}
			if failure := content.Failure; failure != nil && (failure.Absent || failure.otherPEM) {
				continue // Rotated away since it was listed, or a key that *.pem also matches.
			}
			found = true
			if !yield(content) {
				return
			}
		}
		if err == nil && !found && r.fs.IsNotMounted(pattern) {
			err = fmt.Errorf("match %s: %w", pattern, host.ErrNotMounted)
		}
		if err != nil {
			yield(fileFailure(pattern, err))
		} else if !found {
			yield(absent(pattern, "No certificate file matches "+pattern+".",
				"Restore the files, or correct the pattern and the exporter's mounts."))
		}
	}
}

// match reads one file of a glob. It returns no content if known accepts the file's digest.
func (r *Reader) match(pattern, path string, known func(Digest) bool) (content Content, isKnown bool) {
	if cached, isCached := r.cachedFile(path); isCached {
		return cached, false
	}
	data, err := r.fs.ReadFile(path)
	if err != nil {
		return fileFailure(path, err), false
	}
	sum := sha256.Sum256(slices.Concat([]byte(pattern+"\x00"+path+"\x00"), data))
	digest := Digest(sum[:])
	if known(digest) {
		return Content{}, true
	}
	if content = parse(path, data); content.Failure == nil {
		content.Digest = digest
	}
	return content, false
}

func (r *Reader) file(path string) Content {
	if cached, isCached := r.cachedFile(path); isCached {
		return cached
	}
	return r.freshFile(path)
}

// cachedFile returns the cached content of path. If path looks like a glob, the cached entry is the glob's.
func (r *Reader) cachedFile(path string) (Content, bool) {
	if cached, isCached := r.cached[config.Source{File: path}]; isCached && !host.IsPattern(path) {
		return cached[0], true
	}
	return Content{}, false
}

func (r *Reader) freshFile(path string) Content {
	data, err := r.fs.ReadFile(path)
	if err != nil {
		return fileFailure(path, err)
	}
	return parse(path, data)
}

// kubeconfig returns the client certificate and then the CA, or else why the
// file cannot be loaded.
func (r *Reader) kubeconfig(path string) []Content {
	loaded, err := credential.ReadKubeconfig(r.fs, path)
	if err != nil {
		return []Content{fileFailure(path, err)}
	}
	client := kubeconfigPart(path, "client-certificate", loaded.ClientCertificate())
	ca := kubeconfigPart(path, "certificate-authority", loaded.CA())
	ca.TrustOnly = true
	return []Content{client, ca}
}

func kubeconfigPart(path, field string, part credential.Part) Content {
	switch {
	case !part.IsSet():
		return skipped(path+"#"+field, fmt.Sprintf("The current context of %s has no %s.", path, field))
	case part.Err != nil:
		content := fileFailure(part.Source, part.Err)
		content.Failure.Message += fmt.Sprintf(" It is the %s of %s.", field, path)
		// The kubeconfig is there, so this is damage even where it is optional.
		content.Failure.Absent = false
		return content
	default:
		return parse(part.Source, part.Data)
	}
}

func fileFailure(label string, err error) Content {
	status, reason, message, fix := report.Unknown, host.ReasonFor(err), err.Error()+".", ""
	switch {
	case errors.Is(err, host.ErrDangling):
		status, message = report.Failing, label+" is a symlink to a file that does not exist."
		fix = "Restore the file, or point the link at the current file. " +
			"If the host has that file, mount its directory into the exporter."
	case reason == report.ReasonNotVisible:
		status = report.Skipped
	case reason == report.ReasonMissing:
		return absent(label, label+" does not exist.", "Restore the file, or correct the path and the exporter's mounts.")
	case errors.Is(err, host.ErrReplaced):
		fix = host.ReplacedFix
	case reason == report.ReasonUnreadable:
		fix = "Check that it is a regular file, and let the exporter's user read it and its directories."
	case reason == report.ReasonTimeout:
		fix = host.StuckFix
	case reason == report.ReasonTooLarge:
		fix = tooLargeFix
	default:
		status, fix = report.Failing, restore
	}
	return failed(label, status, reason, message, fix)
}

const (
	// rotationPause is how long a writer gets to finish replacing a pair.
	rotationPause = 500 * time.Millisecond
	maxRereads    = 3
)

// WithKey returns the content of a file, with KeyErr set if its leaf cannot be
// used with the key at keyPath. A key that the exporter may not read is not an error.
func (r *Reader) WithKey(ctx context.Context, content Content, keyPath string) Content {
	if r.keyError(content, keyPath) == nil {
		return content
	}
	// A rotation replaces the two files one after the other, so wait for it, but only once in a run.
	if !r.paused {
		r.paused = true
		select {
		case <-time.After(rotationPause):
		case <-ctx.Done():
		}
	}
	// Report the error only once the same certificate has caused it twice.
	for range maxRereads {
		last := content
		content = r.freshFile(content.Label)
		err := r.keyError(content, keyPath)
		if err == nil || slices.EqualFunc(last.Certificates, content.Certificates, (*x509.Certificate).Equal) {
			content.KeyErr = err
			break
		}
	}
	return content
}

func (r *Reader) keyError(content Content, keyPath string) error {
	// With a damaged block, the first good one need not be the leaf.
	certs := content.Certificates
	if len(certs) == 0 || len(content.Corrupt) > 0 || pki.IsCA(certs[0]) || r.isSigningKey(keyPath) {
		return nil
	}
	key, err := r.fs.ReadFile(keyPath)
	defer clear(key)
	if errors.Is(err, fs.ErrNotExist) {
		return fs.ErrNotExist
	} else if err != nil {
		return nil //nolint:nilerr // Its owner may well be able to read what we cannot.
	}
	if err := pki.MatchKey(certs[0], key); !errors.Is(err, pki.ErrKeyEncrypted) {
		return err
	}
	return nil
}

// isSigningKey reports whether keyPath is a CA's or the token signer's key, which must never be opened
// even if the configuration names it for a leaf. It decides by the certificate or public key beside it.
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
