package credential

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// Endpoint is the one server that a credential may be sent to.
type Endpoint struct {
	// Server is its URL, without any user name or password.
	Server string
	// CA verifies it. If that is not set, the system's roots do.
	CA Part
	// ActAs is whom the client impersonates, if anyone.
	ActAs rbac.Subject

	// serverName, when set, replaces the URL's host in the TLS handshake.
	serverName string
	// proxy is set only by the exporter's own configuration.
	proxy func(*http.Request) (*url.URL, error)
	// unsafe names the setting that makes it unsafe to send a credential, if any.
	unsafe string
}

// endpoint returns where the client of c connects. source names c in messages.
func (c cluster) endpoint(source string, ca Part) Endpoint {
	e := Endpoint{Server: cleanURL(c.Server), CA: ca, serverName: c.ServerName}
	switch {
	case c.Insecure:
		e.unsafe = source + " sets insecure-skip-tls-verify"
	case c.ProxyURL != "":
		e.unsafe = source + " sets proxy-url"
	}
	return e
}

// OwnEndpoint returns the server of the exporter's own config, with its proxy if it has one.
func OwnEndpoint(config *rest.Config) Endpoint {
	own := cluster{ServerName: config.ServerName, Insecure: config.Insecure}
	if server, _, err := rest.DefaultServerUrlFor(config); err == nil {
		own.Server = server.String()
	}
	const source = "the exporter's kubeconfig"
	e := own.endpoint(source, Part{Source: source, Data: config.CAData})
	e.proxy = config.Proxy
	return e
}

// Via returns e with the address and proxy of own, which must be the same server.
// The server is still verified by the name and the CA of e.
func (e Endpoint) Via(own Endpoint) Endpoint {
	if target, err := e.Target(); err == nil {
		e.Server, e.serverName, e.proxy = own.Server, target.ServerName, own.proxy
	}
	return e
}

// cleanURL drops the parts of a URL that may hold a secret. It returns "" if server names no host.
func cleanURL(server string) string {
	if !strings.Contains(server, "://") {
		server = "http://" + server // client-go assumes the same.
	}
	parsed, err := url.Parse(server)
	if err != nil || parsed.Host == "" {
		return ""
	}
	return (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}).String()
}

// IsTLS reports whether the server is reached over TLS, verified or not.
func (e Endpoint) IsTLS() bool { return strings.HasPrefix(e.Server, "https://") }

// Target returns how to reach e, or why no credential may be sent to it.
func (e Endpoint) Target() (kube.Target, error) {
	switch {
	case !e.IsTLS():
		return kube.Target{}, errors.New(e.Server + " does not use TLS")
	case e.unsafe != "":
		return kube.Target{}, errors.New(e.unsafe)
	}
	return kube.TargetOf(e.config())
}

// config returns the config of an anonymous client. It is built by hand, since a kubeconfig is untrusted.
func (e Endpoint) config() *rest.Config {
	config := &rest.Config{Host: e.Server, Proxy: e.proxy}
	config.CAData, config.ServerName = e.CA.Data, e.serverName
	if e.proxy == nil {
		config.Proxy = http.ProxyURL(nil) // Ignore any proxy in the exporter's environment.
	}
	return config
}
