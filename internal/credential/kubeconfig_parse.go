package credential

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// document is a kubeconfig on a host. It is not loaded with clientcmd, which fails
// as a whole on one bad field, so that each Part can have an error of its own.
type document struct {
	CurrentContext string  `json:"current-context"`
	Contexts       []entry `json:"contexts"`
	Clusters       []entry `json:"clusters"`
	Users          []entry `json:"users"`
}

// entry is an item of any of the three lists.
type entry struct {
	Name    string `json:"name"`
	Context struct {
		Cluster string `json:"cluster"`
		User    string `json:"user"`
	} `json:"context"`
	Cluster *cluster `json:"cluster"`
	User    *user    `json:"user"`
}

type cluster struct {
	Server     string `json:"server"`
	ServerName string `json:"tls-server-name"`
	Insecure   bool   `json:"insecure-skip-tls-verify"`
	ProxyURL   string `json:"proxy-url"`
	CAFile     string `json:"certificate-authority"`
	CAData     string `json:"certificate-authority-data"`
}

type user struct {
	CertificateFile string    `json:"client-certificate"`
	CertificateData string    `json:"client-certificate-data"`
	KeyFile         string    `json:"client-key"`
	KeyData         string    `json:"client-key-data"`
	Token           string    `json:"token"`
	TokenFile       string    `json:"tokenFile"`
	Username        string    `json:"username"`
	As              string    `json:"as"`
	AsGroups        []string  `json:"as-groups"`
	Exec            *struct{} `json:"exec"`
	AuthProvider    *struct{} `json:"auth-provider"`
}

func (u user) plugin() string {
	switch {
	case u.Exec != nil:
		return "exec"
	case u.AuthProvider != nil:
		return "auth-provider"
	}
	return ""
}

// parseKubeconfig returns the cluster and the user of the current context.
func parseKubeconfig(data []byte) (cluster, user, error) {
	var doc document
	// Use Kubernetes' own YAML parser, so that the file means the same to us as to
	// its component. For example, the last value of a repeated key wins.
	if err := yaml.Unmarshal(data, &doc); err != nil {
		return cluster{}, user{}, withoutContent(err, data)
	}
	current, err := doc.current()
	if err != nil {
		return cluster{}, user{}, err
	}
	c, err := doc.cluster(current.Context.Cluster)
	if err != nil {
		return cluster{}, user{}, err
	}
	u, err := doc.user(current.Context.User)
	return c, u, err
}

// withoutContent keeps only the line number of a parser's error, since its text may quote a key or a token.
func withoutContent(err error, data []byte) error {
	problem := "invalid YAML or JSON"
	if _, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		problem = "not what a kubeconfig holds"
	}
	linePattern := regexp.MustCompile(`^error converting YAML to JSON: yaml: (line \d+):`)
	if line := linePattern.FindStringSubmatch(err.Error()); line != nil {
		problem += " near " + line[1] + report.YAMLHint(data, 1)
	}
	return errors.New(problem)
}

func (d document) current() (entry, error) {
	switch {
	case len(d.Contexts) == 0:
		return entry{}, errors.New("it has no contexts")
	case d.CurrentContext != "":
		return find(d.Contexts, d.CurrentContext, "contexts", "current-context")
	case len(d.Contexts) > 1:
		return entry{}, fmt.Errorf("it has %d contexts and no current-context", len(d.Contexts))
	}
	return d.Contexts[0], nil
}

func (d document) cluster(name string) (cluster, error) {
	found, err := find(d.Clusters, name, "clusters", "the current context")
	if err != nil {
		return cluster{}, err
	}
	if found.Cluster == nil || found.Cluster.Server == "" {
		return cluster{}, errors.New("the current cluster has no server")
	}
	c := *found.Cluster
	if c.Server = cleanURL(c.Server); c.Server == "" {
		return cluster{}, errors.New("the current cluster's server is not a URL")
	}
	return c, nil
}

func (d document) user(name string) (user, error) {
	found, err := find(d.Users, name, "users", "the current context")
	switch {
	case found.User != nil:
		return *found.User, nil
	case name == "":
		return user{}, nil // A context need not name a user.
	}
	return user{}, err
}

// find returns the one entry with name. list and referrer are for the error.
func find(entries []entry, name, list, referrer string) (entry, error) {
	var found entry
	count := 0
	for _, e := range entries {
		if e.Name == name {
			found = e
			count++
		}
	}
	if count != 1 {
		return entry{}, fmt.Errorf("%d of its %s have the name that %s gives", count, list, referrer)
	}
	return found, nil
}
