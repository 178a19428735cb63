package render

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// These types have the fields of the configuration's schema that can be filled in from a log.
type (
	configFile struct {
		Version    int                `yaml:"version"`
		Components []*configComponent `yaml:"components"`
	}
	configComponent struct {
		Name     string         `yaml:"name"`
		Identity configIdentity `yaml:"identity,flow"`
		Rules    []configRule   `yaml:"rules"`
	}
	configIdentity struct {
		User   string   `yaml:"user"`
		Groups []string `yaml:"groups,omitempty"`
	}
	configRule struct {
		APIGroups       []string `yaml:"apiGroups,flow,omitempty"`
		Resources       []string `yaml:"resources,flow,omitempty"`
		ResourceNames   []string `yaml:"resourceNames,flow,omitempty"`
		NonResourceURLs []string `yaml:"nonResourceURLs,flow,omitempty"`
		Namespace       string   `yaml:"namespace,omitempty"`
		FieldSelector   string   `yaml:"fieldSelector,omitempty"`
		Verbs           []string `yaml:"verbs,flow"`
	}
)

var notInName = regexp.MustCompile(`[^A-Za-z0-9._:@-]+`)

// Config writes a configuration that checks the requests in r's log, whether or not they are still refused.
func Config(w io.Writer, r *report.Report) error {
	file := configFile{Version: 1}
	var text strings.Builder
	bySubject, nameCounts := map[string]*configComponent{}, map[string]int{}
	for _, entry := range r.Log.Entries {
		if entry.User == "" {
			continue
		}
		own := &configComponent{
			Name:     fmt.Sprintf("logged/%.200s", notInName.ReplaceAllString(entry.User, "-")),
			Identity: configIdentity{entry.User, entry.Groups},
			Rules:    []configRule{ruleOf(entry.Request)},
		}
		if entry.User == rbac.Anonymous || !own.isValid() {
			fmt.Fprintf(&text, "# Left out, because the request is anonymous or invalid: %s\n", report.Escape(entry.String()))
		} else if known := bySubject[entry.Component]; known != nil {
			known.Rules = append(known.Rules, own.Rules...)
		} else {
			if nameCounts[own.Name]++; nameCounts[own.Name] > 1 {
				own.Name += fmt.Sprint("/", nameCounts[own.Name])
			}
			bySubject[entry.Component], file.Components = own, append(file.Components, own)
		}
	}
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(file); err != nil {
		return err
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func ruleOf(request report.Request) configRule {
	rule := configRule{Verbs: []string{request.Verb}, Namespace: request.Namespace, FieldSelector: request.FieldSelector}
	if request.IsNonResource() {
		rule.NonResourceURLs = []string{request.Resource}
		return rule
	}
	rule.APIGroups, rule.Resources = []string{request.APIGroup}, []string{request.Resource}
	if request.Name != "" {
		rule.ResourceNames = []string{request.Name}
	}
	return rule
}

// isValid is false for a request that the configuration would reject, such as one that names a Kind as its
// resource.
func (c *configComponent) isValid() bool {
	text, err := yaml.Marshal(configFile{Version: 1, Components: []*configComponent{c}})
	if err == nil {
		_, _, err = config.Parse("", text)
	}
	return err == nil
}
