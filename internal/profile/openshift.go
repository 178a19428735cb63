package profile

import (
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

// Operand is a part of OpenShift's control plane, which an operator runs as static pods.
type Operand struct {
	// Name is that of the component, and of its ClusterOperator.
	Name string `yaml:"name"`
	// Resource is the API resource that holds its operator's settings.
	Resource string          `yaml:"resource"`
	Objects  []OperandObject `yaml:"objects"`
}

// Namespace is where the operand runs.
func (o Operand) Namespace() string { return "openshift-" + o.Name }

// OperatorNamespace is where its operator runs.
func (o Operand) OperatorNamespace() string { return o.Namespace() + "-operator" }

// OperandObject is an object that an operand needs. Objects are written as
// secret/namespace/name or configmap/namespace/name.
type OperandObject struct {
	Object string  `yaml:"object"`
	Holds  Content `yaml:"holds"`
	// Revisioned is set when each revision has a copy, named <name>-<revision>.
	Revisioned bool `yaml:"revisioned"`
	// CopyOf is the object that an operator keeps this one equal to.
	CopyOf string `yaml:"copyOf"`
	// TrustedBy is the bundle that its certificate must chain to, and Via the
	// object through which the CA gets into that bundle.
	TrustedBy string       `yaml:"trustedBy"`
	Via       string       `yaml:"via"`
	Usage     config.Usage `yaml:"usage"`
	Impact    string       `yaml:"impact"`
}

// Content is what an object must hold. An object with no Content only has to exist.
type Content string

// The kinds of content. OpenShift's monthly signers stay in a Bundle until they expire, so only the CA that
// expires last is checked.
const (
	KeyPair  Content = "keyPair"
	TokenKey Content = "tokenKey"
	Bundle   Content = "bundle"
)

// Keys returns the keys that must not be empty.
func (c Content) Keys() []string {
	return map[Content][]string{
		KeyPair: {"tls.crt", "tls.key"}, TokenKey: {"service-account.key"}, Bundle: {"ca-bundle.crt"},
	}[c]
}

// CertificateKey is the one key that is parsed, if there is any.
func (c Content) CertificateKey() string {
	if c == KeyPair || c == Bundle {
		return c.Keys()[0]
	}
	return ""
}

// Operands lists OpenShift's control plane.
func Operands() ([]Operand, error) { return load[[]Operand]("openshift.yaml") }

// OpenShiftSecrets lists the Secrets of Operands, for a role's resourceNames. It
// leaves out the copies of each revision: resourceNames has no wildcards.
func OpenShiftSecrets() ([]config.Object, error) {
	operands, err := Operands()
	var secrets []config.Object
	for _, operand := range operands {
		for _, object := range operand.Objects {
			if path, isSecret := strings.CutPrefix(object.Object, "secret/"); isSecret {
				namespace, name, _ := strings.Cut(path, "/")
				secrets = append(secrets, config.Object{Namespace: namespace, Name: name})
			}
		}
	}
	return secrets, err
}
