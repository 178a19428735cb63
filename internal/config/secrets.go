package config

import (
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// SecretSelector chooses Secrets whose credentials are checked. All of its fields must match.
type SecretSelector struct {
	// Namespace is a name in which * matches any text. It is required, since a
	// tenant can give a Secret any label or type.
	Namespace string `yaml:"namespace"`
	// Labels is a label selector, as kubectl takes it.
	Labels string `yaml:"labels"`
	Type   string `yaml:"type"`
	// Login lets a credential be sent to the server that its Secret names.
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
