package credential

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// maxKubeconfigSize is enough for about 700 contexts with embedded certificates.
const maxKubeconfigSize = 4 << 20

// credentialPattern matches PEM, PEM in base64, a JWT and a bootstrap token.
var credentialPattern = regexp.MustCompile(`-----BEGIN|^LS0tLS1|^eyJ|^[a-z0-9]{6}\.[a-z0-9]{16}$`)

// Kubeconfig is the current context of a kubeconfig. The files that it refers
// to are read only when asked for, and again on each call.
type Kubeconfig struct {
	Path string
	// Server is the API server's URL, without any user name or password.
	Server string
	// Plugin is "exec" or "auth-provider" when the user has one.
	Plugin string
	// Password is set when the user has a name and password for basic authentication.
	Password bool

	fs      *host.FS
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

// ReadKubeconfig reads the kubeconfig at path. If it has no current-context, it must have exactly one context.
func ReadKubeconfig(fs *host.FS, path string) (*Kubeconfig, error) {
	data, err := fs.ReadAtMost(path, maxKubeconfigSize, "a kubeconfig")
	if err == nil {
		err = newPart(path, data).Err
	}
	if err != nil {
		return nil, err
	}
	fs.ParseLock().Lock()
	defer fs.ParseLock().Unlock()
	cluster, user, err := parseKubeconfig(data)
	if err != nil {
		return nil, fmt.Errorf("%s %w: %w", path, host.ErrMalformed, err)
	}
	return &Kubeconfig{
		Path: path, Server: cluster.Server, Plugin: user.plugin(), Password: user.Username != "",
		fs: fs, cluster: cluster, user: user,
	}, nil
}

// Endpoint returns the server of the current context, with its CA.
func (k *Kubeconfig) Endpoint() Endpoint {
	e := k.cluster.endpoint(k.Path, k.CA())
	e.ActAs = rbac.Subject{User: k.user.As, Groups: k.user.AsGroups}
	return e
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
		token = k.readFile("tokenFile", k.user.TokenFile)
	}
	if k.user.Token != "" && token.Data == nil {
		token = newPart(k.Path+"#token", []byte(k.user.Token))
	}
	token.Data = bytes.TrimSpace(token.Data)
	return token
}

// part reads the file that field names, or the content that the matching "-data" field embeds.
func (k *Kubeconfig) part(field, file, embedded string) Part {
	source := k.Path + "#" + field + "-data"
	switch {
	case file != "" && embedded != "":
		err := fmt.Errorf("%s %w: it has both %s and %[3]s-data, which clients refuse",
			k.Path, host.ErrMalformed, field)
		return Part{Source: source, Err: err}
	case file != "":
		return k.readFile(field, file)
	case embedded == "":
		return Part{}
	}
	data, err := base64.StdEncoding.DecodeString(embedded)
	if err != nil {
		return Part{Source: source, Err: fmt.Errorf("%s %w: %w", source, host.ErrMalformed, err)}
	}
	return newPart(source, data)
}

// readFile reads the file that field names. If field holds a key or a token
// where a path belongs, the error does not quote it.
func (k *Kubeconfig) readFile(field, file string) Part {
	path := k.resolve(file)
	data, err := k.fs.ReadFile(path)
	part := Part{Source: path, Err: err}
	if err == nil {
		part = newPart(path, data)
	}
	if part.Err != nil && credentialPattern.MatchString(file) {
		source := k.Path + "#" + field
		err := fmt.Errorf("%s %w: it holds a file's content, where its path belongs", source, host.ErrMalformed)
		return Part{Source: source, Err: err}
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

func newPart(source string, data []byte) Part {
	if len(bytes.TrimSpace(data)) == 0 {
		return Part{Source: source, Err: fmt.Errorf("%s %w", source, host.ErrEmpty)}
	}
	return Part{Source: source, Data: data}
}

// KeyPair joins certificate, as ClientCertificate returned it, to its private key.
// No other method reads the key.
func (k *Kubeconfig) KeyPair(certificate Part) (Credential, error) {
	// A file that holds both is read once, so that a rotation cannot fall
	// between two reads.
	key := certificate
	if k.user.KeyData != "" || k.resolve(k.user.KeyFile) != certificate.Source {
		key = k.part("client-key", k.user.KeyFile, k.user.KeyData)
	}
	if !key.IsSet() {
		key.Err = fmt.Errorf("%s %w: it has a client certificate and no client key", k.Path, host.ErrMalformed)
	}
	if key.Err != nil {
		return Credential{}, key.Err
	}
	return FromKeyPair(certificate, key)
}
