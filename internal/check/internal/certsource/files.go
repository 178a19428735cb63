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

// Digest stands for a glob, a path that it matched, and that file's bytes.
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
			if found = true; !yield(content) {
				return
			}
		}
		if err == nil && !found && r.fs.IsNotMounted(pattern) {
			err = fmt.Errorf("match %s: %w", pattern, host.ErrNotMounted)
		}
		if err != nil {
			yield(fileFailure(pattern, err))
		} else if !found {
			yield(absent(pattern, "No certificate file matches "+pattern+".", "Restore the files, or correct the pattern and the exporter's mounts."))
		}
	}
}

func (r *Reader) match(pattern, path string, known func(Digest) bool) (content Content, isKnown bool) {
	if kept, isKept := r.keptFile(path); isKept {
		return kept, false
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
	if kept, isKept := r.keptFile(path); isKept {
		return kept
	}
	return r.freshFile(path)
}

// keptFile does not take a glob's contents for those of a file that is named like it.
func (r *Reader) keptFile(path string) (Content, bool) {
	if kept, isKept := r.kept[config.Source{File: path}]; isKept && !host.IsPattern(path) {
		return kept[0], true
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
	switch reason := host.ReasonFor(err); {
	case errors.Is(err, host.ErrDangling):
		return failed(label, report.Failing, reason, label+" is a symlink to a file that does not exist.",
			"Restore the file, or point the link at the current one. If the host has it, mount its directory into the exporter.")
	case reason == report.ReasonNotVisible:
		return skipped(label, err.Error()+".")
	case reason == report.ReasonMissing:
		return absent(label, label+" does not exist.", "Restore the file, or correct the path and the exporter's mounts.")
	case errors.Is(err, host.ErrReplaced):
		return failed(label, report.Unknown, reason, err.Error()+".", host.ReplacedFix)
	case reason == report.ReasonUnreadable:
		return failed(label, report.Unknown, reason, err.Error()+".", "Check that it is a regular file, and let the exporter's user read it and its directories.")
	case reason == report.ReasonTimeout:
		return failed(label, report.Unknown, reason, err.Error()+".", host.StuckFix)
	case reason == report.ReasonTooLarge:
		return failed(label, report.Unknown, reason, err.Error()+".", tooLargeFix)
	default:
		return failed(label, report.Failing, reason, err.Error()+".", restore)
	}
}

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
