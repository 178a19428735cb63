package credential

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
)

// Stored is a client's settings as an API object holds them. Files and plugins that they name are ignored.
type Stored struct {
	Endpoint
	Certificate, Key []byte
	Token            string
}

// ParseKubeconfig reads the current context, or else the first by name. Unlike ReadKubeconfig, it accepts
// exactly what client-go can load. It returns no error, since a parser's error may quote a secret.
func ParseKubeconfig(source string, data []byte) (_ Stored, ok bool) {
	file, err := clientcmd.Load(data)
	if err != nil || len(file.Contexts) == 0 {
		return Stored{}, false
	}
	current := file.Contexts[cmp.Or(file.CurrentContext, firstKey(file.Contexts))]
	if current == nil || file.Clusters[current.Cluster] == nil {
		return Stored{}, false
	}
	c := file.Clusters[current.Cluster]
	s := Stored{Endpoint: cluster{
		Server: strings.TrimSpace(c.Server), ServerName: c.TLSServerName,
		Insecure: c.InsecureSkipTLSVerify, ProxyURL: c.ProxyURL,
	}.endpoint(source, Part{Source: source, Data: c.CertificateAuthorityData})}
	if c.CertificateAuthority != "" {
		s.unsafe = source + " has its CA in a file"
	}
	if user := file.AuthInfos[current.AuthInfo]; user != nil {
		s.Certificate, s.Key, s.Token = user.ClientCertificateData, user.ClientKeyData, user.Token
	}
	return s, true
}

// DiscoveryCA returns the CA of a kubeconfig that has a cluster and no context, as cluster-info's does, or nil.
func DiscoveryCA(kubeconfig []byte) []byte {
	file, err := clientcmd.Load(kubeconfig)
	if err != nil || len(file.Clusters) == 0 {
		return nil
	}
	return file.Clusters[firstKey(file.Clusters)].CertificateAuthorityData
}

func firstKey[T any](entries map[string]T) string {
	return slices.Min(slices.Collect(maps.Keys(entries)))
}

// ParseArgoCluster reads the values of an Argo CD cluster's Secret.
func ParseArgoCluster(source string, values map[string][]byte) (_ Stored, ok bool) {
	var settings struct {
		BearerToken, ProxyURL string
		TLSClientConfig       struct {
			Insecure                  bool
			ServerName                string
			CAData, CertData, KeyData []byte
		}
	}
	if len(values["config"]) > 0 && json.Unmarshal(values["config"], &settings) != nil {
		return Stored{}, false
	}
	client := settings.TLSClientConfig
	e := cluster{
		Server: strings.TrimSpace(string(values["server"])), ServerName: client.ServerName,
		Insecure: client.Insecure, ProxyURL: settings.ProxyURL,
	}.endpoint(source, Part{Source: source, Data: client.CAData})
	return Stored{Endpoint: e, Certificate: client.CertData, Key: client.KeyData, Token: settings.BearerToken}, true
}

// Credentials returns those of s, in the order in which the API server tries
// them. There are none if a client could not load its certificate.
func (s Stored) Credentials(source string) []Credential {
	var all []Credential
	if len(s.Certificate) > 0 && len(s.Key) > 0 {
		pair, err := FromKeyPair(Part{Source: source, Data: s.Certificate}, Part{Source: source, Data: s.Key})
		if err != nil {
			return nil
		}
		all = append(all, pair)
	}
	// A client with only a key is anonymous, as is an empty token.
	if s.Token != "" || (len(s.Key) > 0 && all == nil) {
		all = append(all, FromToken(source, s.Token))
	}
	return all
}
