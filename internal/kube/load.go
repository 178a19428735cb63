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

// Open returns a client with the operator's own credential. It finds that as kubectl does, plugins
// included, and falls back to the pod's service account. kubeconfig and context may be empty.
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

// ContextNamespace returns the namespace that kubectl would use, or "default" without a kubeconfig.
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
		return nil, errors.New("no cluster to check: set --kubeconfig or KUBECONFIG to a kubeconfig " +
			"with a current context, run in a pod, or use --scope=node")
	}
	// Load the files' content now, so that Reopen notices when one has changed.
	if err == nil {
		err = rest.LoadTLSFiles(config)
	}
	isEmpty := func(file string, data []byte) bool { return file != "" && len(data) == 0 }
	if err == nil && (isEmpty(config.CAFile, config.CAData) || isEmpty(config.CertFile, config.CertData)) {
		err = errors.New("its CA or certificate file is empty") // It would be treated as if it were not set.
	}
	if err != nil {
		return nil, fmt.Errorf("load the kubeconfig: %w%s", err, syntaxHint(err, kubeconfig, context))
	}
	config.CAFile, config.CertFile, config.KeyFile = "", "", ""
	return config, nil
}

// syntaxHint returns a hint about the kubeconfig file in which err reports bad YAML, or "".
func syntaxHint(err error, kubeconfig, context string) string {
	for _, path := range clientConfig(kubeconfig, context).ConfigAccess().GetLoadingPrecedence() {
		// A pipe has been read already, and would block.
		info, statErr := os.Stat(path)
		if statErr == nil && info.Mode().IsRegular() && strings.Contains(err.Error(), path+`": yaml:`) {
			text, _ := os.ReadFile(path) // On failure there is no hint.
			return report.YAMLHint(text, 1)
		}
	}
	return ""
}

// Reopen loads the kubeconfig again, and reports whether it has switched to a new CA or credential. It
// ignores files that are half written, or that name another server: `kubectl config use-context` must not
// move a running exporter.
func (c *Client) Reopen() bool {
	if c.load == nil {
		return false
	}
	old := c.current.Load()
	config, err := c.load()
	if err != nil || config.Host != old.config.Host {
		return false
	}
	if reflect.DeepEqual(credentialOf(config), credentialOf(old.config)) {
		return false
	}
	return c.connect(config, old.generation+1) == nil
}

// Generation counts how often Reopen has found a change.
func (c *Client) Generation() int { return c.current.Load().generation }

// credentialOf returns the parts of config that hold the credential and the CA.
func credentialOf(config *rest.Config) rest.Config {
	kept := rest.Config{
		TLSClientConfig: config.TLSClientConfig, BearerTokenFile: config.BearerTokenFile,
		ExecProvider: config.ExecProvider, Impersonate: config.Impersonate,
	}
	if config.BearerTokenFile == "" {
		kept.BearerToken = config.BearerToken // A token in a file is left out, since the transport reloads it.
	}
	return kept
}
