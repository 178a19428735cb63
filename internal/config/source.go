package config

import (
	"net"
	"net/netip"
	"path"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
)

func (s *Source) validate(p place) {
	p.exactlyOne("source",
		alternative{"file", s.File != ""},
		alternative{"kubeconfig", s.Kubeconfig != ""},
		alternative{"secret", s.Secret != nil},
		alternative{"configMap", s.ConfigMap != nil},
		alternative{"endpoint", s.Endpoint != ""},
		alternative{"connection", s.Connection != ""},
	)
	checkGlob(p.field("file"), s.File)
	checkPath(p.field("kubeconfig"), s.Kubeconfig)
	if s.Endpoint != "" && !isEndpoint(s.Endpoint) {
		p.field("endpoint").errorf("expected host:port with no scheme or path, such as etcd.example.com:2379")
	}
	oneOf(p.field("connection"), s.Connection, ConnectionServer, ConnectionService, ConnectionCA)
}

func (s *Source) isServed() bool {
	return s.Endpoint != "" || s.Connection == ConnectionServer || s.Connection == ConnectionService
}

func (c *Certificate) validate(p place) {
	c.Source.validate(p)
	if c.TrustedBy != nil && c.TrustedBy.isServed() {
		p.field("trustedBy").errorf("what a server presents is no source of trust; " +
			"expected file, kubeconfig, secret, configMap or connection: ca")
	}
	oneOf(p.field("usage"), c.Usage, UsageServer, UsageClient, UsagePeer)
	p.field("names").each(c.Names, checkHost)
	if c.ServerName != "" {
		if c.Endpoint == "" && !p.hasFailed("endpoint") {
			p.field("serverName").errorf("expected only with endpoint; names lists what a certificate must be valid for")
		}
		checkHost(p.field("serverName"), c.ServerName)
	}
	p.field("commonNames").each(c.CommonNames)
	if c.Key != "" {
		c.needsOneFile(p, "key")
		checkPath(p.field("key"), c.Key)
		if host.IsPattern(c.Key) {
			p.field("key").errorf("expected the path of one file, not a glob")
		}
	}
	if c.ServedAt != "" {
		c.needsOneFile(p, "servedAt")
		if !isEndpoint(c.ServedAt) {
			p.field("servedAt").errorf("expected host:port with no scheme or path, such as 127.0.0.1:6443")
		}
	}
}

// needsOneFile refuses a field that can be true of only one stored leaf.
func (c *Certificate) needsOneFile(p place, field string) {
	if (c.File == "" || host.IsPattern(c.File)) && !p.hasFailed("file") {
		p.field(field).errorf("expected only with a file that is not a glob")
	}
}

func (r *Required) validate(p place) {
	p.exactlyOne("object or file",
		alternative{"secret", r.Secret != nil},
		alternative{"configMap", r.ConfigMap != nil},
		alternative{"serviceAccount", r.ServiceAccount != nil},
		alternative{"file", r.File != ""},
	)
	checkPath(p.field("file"), r.File)
	if len(r.Keys) > 0 && (r.ServiceAccount != nil || r.File != "") {
		p.field("keys").errorf("expected only with secret or configMap")
	}
	p.field("keys").each(r.Keys, checkKey)
}

func (o *Object) validate(p place) {
	p.field("namespace").require(o.Namespace != "", "the object's namespace")
	if !isNamespace(o.Namespace) {
		p.field("namespace").errorf("expected the name of one namespace, such as kube-system")
	}
	p.field("name").require(o.Name != "", "the object's name")
	if !isObjectName(o.Name) {
		p.field("name").errorf("expected an object's name: lower-case letters, digits, - and .")
	}
}

func (o *ObjectKey) validate(p place) {
	o.Object.validate(p)
	p.field("key").require(o.Key != "", "the key that holds the certificates, such as tls.crt")
	checkKey(p.field("key"), o.Key)
}

func checkEndpoint(p place, text string) {
	if !isEndpoint(text) {
		p.errorf("expected host:port with no scheme or path, such as 192.0.2.10:6443")
	}
}

func checkKey(p place, key string) {
	if len(validation.IsConfigMapKey(key)) > 0 {
		p.errorf("expected a key's name, such as tls.crt")
	}
}

// checkPath refuses relative paths, which could mean the working directory,
// the file's own or the host root. It lets an unset path pass.
func checkPath(p place, text string) {
	if text != "" && !path.IsAbs(text) {
		p.errorf("expected an absolute path")
	}
}

func checkGlob(p place, pattern string) {
	checkPath(p, pattern)
	if _, err := path.Match(pattern, ""); err != nil {
		p.errorf(`expected a path or a glob; this one has an unfinished [range] or \ escape`)
	}
	if strings.Contains(pattern, "**") {
		p.errorf("** does not descend into directories; expected one * for each level")
	}
}

func checkHost(p place, text string) {
	if !isHost(strings.TrimPrefix(text, "*.")) {
		p.errorf("expected a DNS name or an IP address, with no port")
	}
}

func isHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || isObjectName(strings.ToLower(strings.TrimSuffix(text, ".")))
}

func isEndpoint(text string) bool {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		return false
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number > 0 && isHost(host)
}
