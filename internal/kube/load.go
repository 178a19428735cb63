package kube

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Open returns a client with the operator's own credential, which it finds as
// kubectl does, plugins included, and then a pod's. Both names may be empty.
func Open(kubeconfig, context string, qps float32) (*Client, error) {
	load := func() (*rest.Config, error) { return loadConfig(kubeconfig, context) }
	config, err := load()
	if err != nil {
		return nil, err
	}
	client, err := New(config, qps)
	client.load = load
	return client, err
}

// ContextNamespace is the one that kubectl would take. With no kubeconfig it is default.
func ContextNamespace(kubeconfig, context string) string {
	namespace, _, _ := clientConfig(kubeconfig, context).Namespace()
	return cmp.Or(namespace, "default")
}

// Contexts returns the names of a kubeconfig's contexts, sorted.
func Contexts(kubeconfig string) ([]string, error) {
	raw, err := clientConfig(kubeconfig, "").RawConfig()
	if err != nil {
		return nil, fmt.Errorf("load the kubeconfig: %w%s", err, syntaxHint(err, kubeconfig, ""))
	}
	return slices.Sorted(maps.Keys(raw.Contexts)), nil
}

// CheckUnambiguous fails if the files of $KUBECONFIG give one context two servers. The first
// file's entry of a name wins, and kubeadm calls every cluster kubernetes.
func CheckUnambiguous(kubeconfig, context, server string) error {
	for _, path := range clientConfig(kubeconfig, context).ConfigAccess().GetLoadingPrecedence() {
		file, err := clientcmd.LoadFromFile(path)
		if err != nil || file.Contexts[context] == nil {
			continue // Open has dealt with a file that cannot be read.
		}
		name := file.Contexts[context].Cluster
		if own := file.Clusters[name]; own != nil && own.Server != server {
			return fmt.Errorf("%s gives this context another server than an earlier file of KUBECONFIG does: "+
				"rename its context or its cluster %q there", path, name)
		}
	}
	return nil
}

func clientConfig(kubeconfig, context string) clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	rules.MigrationRules = nil // They would write to the home directory.
	overrides := &clientcmd.ConfigOverrides{CurrentContext: context}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
}

func loadConfig(kubeconfig, context string) (*rest.Config, error) {
	config, err := clientConfig(kubeconfig, context).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster to check: set --kubeconfig or KUBECONFIG to a file with a current context, run in a pod, or use --scope=node")
	}
	// With their content in hand, a file that has changed makes another configuration.
	if err == nil {
		err = rest.LoadTLSFiles(config)
	}
	if err == nil && (config.CAFile != "" && len(config.CAData) == 0 || config.CertFile != "" && len(config.CertData) == 0) {
		err = errors.New("its CA or certificate file is empty") // It would pass for one that was never named.
	}
	if err != nil {
		return nil, fmt.Errorf("load the kubeconfig: %w%s", err, syntaxHint(err, kubeconfig, context))
	}
	config.CAFile, config.CertFile, config.KeyFile = "", "", ""
	return config, nil
}

// syntaxHint looks at the file in which err says that there is bad YAML.
func syntaxHint(err error, kubeconfig, context string) string {
	for _, path := range clientConfig(kubeconfig, context).ConfigAccess().GetLoadingPrecedence() {
		// A pipe has been read already, and would block.
		if info, statErr := os.Stat(path); statErr == nil && info.Mode().IsRegular() && strings.Contains(err.Error(), path+`": yaml:`) {
			text, _ := os.ReadFile(path) // Without it there is only no hint.
			return report.YAMLHint(text, 1)
		}
	}
	return ""
}

// Reopen takes up a CA or a credential that has been replaced, and reports
// whether one was. Files that are half written, or that lead to another server,
// change nothing: `kubectl config use-context` must not move a running exporter.
func (c *Client) Reopen() bool {
	if c.load == nil {
		return false
	}
	old := c.current.Load()
	config, err := c.load()
	if err != nil || config.Host != old.config.Host || reflect.DeepEqual(credentialOf(config), credentialOf(old.config)) {
		return false
	}
	return c.connect(config, old.generation+1) == nil
}

// Generation counts how often Reopen has found a change.
func (c *Client) Generation() int { return c.current.Load().generation }

// credentialOf keeps what decides who we are, and whom we trust.
func credentialOf(config *rest.Config) rest.Config {
	kept := rest.Config{TLSClientConfig: config.TLSClientConfig, BearerTokenFile: config.BearerTokenFile, ExecProvider: config.ExecProvider, Impersonate: config.Impersonate}
	if config.BearerTokenFile == "" {
		kept.BearerToken = config.BearerToken // The transport itself follows a file.
	}
	return kept
}
