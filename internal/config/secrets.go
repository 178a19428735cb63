package config

import (
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// SecretSelector chooses Secrets whose credentials are checked. All of its fields must match.
type SecretSelector struct {
	// Namespace is a required pattern. Anyone who may write a Secret there can raise an alert.
	Namespace string `yaml:"namespace"`
	// Labels is a label selector.
	Labels string `yaml:"labels"`
	// Type is the Secret's type.
	Type string `yaml:"type"`
	// Login sends each kubeconfig's credential to the server that it names.
	// Whoever writes the Secret then chooses an address that the exporter connects to.
	Login bool `yaml:"login"`
}

func (s *SecretSelector) validate(p place) {
	p.field("namespace").require(s.Namespace != "", "the Secrets' namespace")
	if !workloadPattern.MatchString(s.Namespace) || strings.Contains(s.Namespace, "/") {
		p.field("namespace").errorf("expected a namespace, such as argocd or clusters-*")
	}
	if _, err := labels.Parse(s.Labels); err != nil {
		p.field("labels").errorf("expected a label selector, such as app=web,tier!=test")
	}
}
