package host

import (
	"bytes"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

// maxKubeconfigSize is the size of the largest one that is parsed. It holds
// some 700 contexts with embedded certificates.
const maxKubeconfigSize = 4 << 20

// credentialPattern matches PEM, PEM in base64, a JWT and a bootstrap token.
var credentialPattern = regexp.MustCompile(`-----BEGIN|^LS0tLS1|^eyJ|^[a-z0-9]{6}\.[a-z0-9]{16}$`)

// Kubeconfig is the current context of a kubeconfig. The files that it refers
// to are read only when asked for, and again on each call.
type Kubeconfig struct {
	Path string
	// Server is the API server's URL, without any user name or password.
	Server string
	// ServerName, when set, replaces the URL's host in the TLS handshake.
	ServerName string
	// Insecure is insecure-skip-tls-verify.
	Insecure bool
	// Proxied is set when there is a proxy-url.
	Proxied bool
	// Plugin is "exec" or "auth-provider" when the user has one.
	Plugin string
	// Password is set when the user has a name and password for basic authentication.
	Password bool
	// ActAs and ActAsGroups are whom the client impersonates, if anyone.
	ActAs       string
	ActAsGroups []string

	fs      *FS
	cluster cluster
	user    user
}

// Part is a CA bundle, certificate or token that a kubeconfig holds or refers to.
type Part struct {
	// Source is "path#field", or the path of the file referred to. It is empty
	// when the kubeconfig has no such part.
	Source string
	// Data is not blank unless there is no such part, or Err is set.
	Data []byte
	Err  error
}

// IsSet reports whether the kubeconfig has the part, readable or not.
func (p Part) IsSet() bool { return p.Source != "" }

// Kubeconfig reads the kubeconfig at path. It runs no plugin, and its errors
// quote no content. Without a current context, a lone context is taken.
func (f *FS) Kubeconfig(path string) (*Kubeconfig, error) {
	file := read(f, path)
	if file.Err != nil {
		return nil, file.Err
	}
	if len(file.Data) > maxKubeconfigSize {
		return nil, fmt.Errorf("%s is %w: the limit for a kubeconfig is %d MiB", path, ErrTooLarge, maxKubeconfigSize>>20)
	}
	f.parsing.Lock()
	defer f.parsing.Unlock()
	cluster, user, err := parseKubeconfig(file.Data)
	if err != nil {
		return nil, fmt.Errorf("%s %w: %w", path, ErrMalformed, err)
	}
	return &Kubeconfig{
		Path:        path,
		Server:      cluster.Server,
		ServerName:  cluster.ServerName,
		Insecure:    cluster.Insecure,
		Proxied:     cluster.ProxyURL != "",
		Plugin:      user.plugin(),
		Password:    user.Username != "",
		ActAs:       user.As,
		ActAsGroups: user.AsGroups,
		fs:          f,
		cluster:     cluster,
		user:        user,
	}, nil
}

// CA returns the bundle that verifies the server.
func (k *Kubeconfig) CA() Part {
	return k.part("certificate-authority", k.cluster.CAFile, k.cluster.CAData)
}

// ClientCertificate returns the user's certificate. A kubelet keeps its key in
// the same file, so Data may hold that too.
func (k *Kubeconfig) ClientCertificate() Part {
	return k.part("client-certificate", k.user.CertificateFile, k.user.CertificateData)
}

// Token returns the user's bearer token. As in client-go, tokenFile outranks a
// token beside it for as long as the file can be read.
func (k *Kubeconfig) Token() Part {
	var token Part
	if k.user.TokenFile != "" {
		token = k.referred("tokenFile", k.user.TokenFile)
	}
	if k.user.Token != "" && token.Data == nil {
		token = newPart(k.Path+"#token", []byte(k.user.Token))
	}
	token.Data = bytes.TrimSpace(token.Data)
	return token
}

// part reads what field refers to, or what its twin field-data embeds.
func (k *Kubeconfig) part(field, file, embedded string) Part {
	source := k.Path + "#" + field + "-data"
	switch {
	case file != "" && embedded != "":
		return Part{Source: source, Err: fmt.Errorf("%s %w: it has both %s and %[3]s-data, which clients refuse", k.Path, ErrMalformed, field)}
	case file != "":
		return k.referred(field, file)
	case embedded == "":
		return Part{}
	}
	data, err := base64.StdEncoding.DecodeString(embedded)
	if err != nil {
		return Part{Source: source, Err: fmt.Errorf("%s %w: %w", source, ErrMalformed, err)}
	}
	return newPart(source, data)
}

// referred reads the file that field names. A key or token that was put in the
// place of its path must not be quoted as one.
func (k *Kubeconfig) referred(field, file string) Part {
	part := read(k.fs, k.resolve(file))
	if part.Err != nil && credentialPattern.MatchString(file) {
		source := k.Path + "#" + field
		return Part{Source: source, Err: fmt.Errorf("%s %w: it holds a file's content, where its path belongs", source, ErrMalformed)}
	}
	return part
}

func (k *Kubeconfig) resolve(file string) string {
	dir := filepath.Dir(k.Path)
	if !filepath.IsAbs(file) {
		return filepath.Join(dir, file)
	}
	// A kubeconfig that was written for a container names the files beside it as
	// the container sees them, without the prefix under which the host keeps them.
	if prefix, isBeside := strings.CutSuffix(dir, filepath.Dir(file)); isBeside {
		return prefix + file
	}
	return file
}

func read(fs *FS, path string) Part {
	data, err := fs.ReadFile(path)
	if err != nil {
		return Part{Source: path, Err: err}
	}
	return newPart(path, data)
}

func newPart(source string, data []byte) Part {
	if len(bytes.TrimSpace(data)) == 0 {
		return Part{Source: source, Err: fmt.Errorf("%s %w", source, ErrEmpty)}
	}
	return Part{Source: source, Data: data}
}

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
