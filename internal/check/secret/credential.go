package secret

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// credential is what one key of a Secret holds. Files and plugins that it names are ignored.
type credential struct {
	key       string
	malformed bool
	// server is empty where the exporter cannot log in as the holder does.
	server, serverName          string
	ca, certificate, privateKey []byte
	token                       string
}

func isArgoCluster(s stored) bool { return s.Labels["argocd.argoproj.io/secret-type"] == "cluster" }

func isClusterAPIKubeconfig(s stored) bool {
	return s.Name == s.Labels["cluster.x-k8s.io/cluster-name"]+"-kubeconfig"
}

func credentialsIn(s stored) []credential {
	if isArgoCluster(s) {
		return []credential{fromArgo(s.Data)}
	}
	var found []credential
	for _, key := range slices.Sorted(maps.Keys(s.Data)) {
		switch value := s.Data[key]; {
		// An empty tls.crt is a placeholder that its issuer has yet to fill.
		case key == corev1.TLSCertKey && len(value) > 0:
			found = append(found, credential{key: key, certificate: value, privateKey: s.Data[corev1.TLSPrivateKeyKey]})
		case key == "value" && isClusterAPIKubeconfig(s):
			found = append(found, fromKubeconfig(key, value))
		// Anything else counts as a kubeconfig only if it reads as one.
		case bytes.Contains(value, []byte("contexts")):
			if c := fromKubeconfig(key, value); !c.malformed {
				found = append(found, c)
			}
		}
	}
	return found
}

func fromArgo(data map[string][]byte) credential {
	var settings struct {
		BearerToken, ProxyURL string
		TLSClientConfig       struct {
			Insecure                  bool
			ServerName                string
			CAData, CertData, KeyData []byte
		}
	}
	if len(data["config"]) > 0 && json.Unmarshal(data["config"], &settings) != nil {
		return credential{key: "config", malformed: true}
	}
	client := settings.TLSClientConfig
	c := credential{key: "config", serverName: client.ServerName, ca: client.CAData, certificate: client.CertData, privateKey: client.KeyData, token: settings.BearerToken}
	if !client.Insecure && settings.ProxyURL == "" {
		c.server = string(data["server"])
	}
	return c
}

func fromKubeconfig(key string, data []byte) credential {
	file, err := clientcmd.Load(data)
	if err != nil || len(file.Contexts) == 0 {
		return credential{key: key, malformed: true}
	}
	current := file.Contexts[cmp.Or(file.CurrentContext, slices.Min(slices.Collect(maps.Keys(file.Contexts))))]
	if current == nil || file.Clusters[current.Cluster] == nil {
		return credential{key: key, malformed: true}
	}
	cluster := file.Clusters[current.Cluster]
	c := credential{key: key, serverName: cluster.TLSServerName, ca: cluster.CertificateAuthorityData}
	if user := file.AuthInfos[current.AuthInfo]; user != nil {
		c.certificate, c.privateKey, c.token = user.ClientCertificateData, user.ClientKeyData, user.Token
	}
	if !cluster.InsecureSkipTLSVerify && cluster.ProxyURL == "" && cluster.CertificateAuthority == "" {
		c.server = cluster.Server
	}
	return c
}

func failing(source string, reason report.Reason, problem string) report.Result {
	return report.Result{
		Key: keyOf(source), Status: report.Failing, Reason: reason, Source: source,
		Message: source + " " + problem + ".", Fix: report.Advise("Have whatever keeps the Secret write it again, and restart what has read it."),
	}
}

func (r *run) judgeCredential(ctx context.Context, s stored, c credential) {
	source, policy := s.source(c.key), r.plan.At(r.now())
	var findings report.Findings
	if c.malformed {
		findings.Results = append(findings.Results, failing(source, report.ReasonMalformed, "cannot be parsed"))
	}
	certificates := func(source string, data, privateKey []byte) {
		if len(data) == 0 {
			return
		}
		bundle, err := pki.Parse(data)
		if err != nil {
			findings.Results = append(findings.Results, failing(source, pki.ReasonFor(err), "holds no certificate that can be used"))
			return
		}
		subject := pki.Subject{Component: component, Source: source, Bundle: bundle}
		// A CA's key is never opened.
		if len(privateKey) > 0 && len(bundle.Certificates) > 0 && !pki.IsCA(bundle.Certificates[0]) {
			subject.KeyFile, subject.KeyErr = "in "+s.ref().String(), pki.MatchKey(bundle.Certificates[0], privateKey)
		}
		findings.Add(policy.Certificates(keyOf(source), subject))
	}
	certificates(source, c.certificate, c.privateKey)
	certificates(source+"/ca", c.ca, nil)
	if claims, _ := pki.ParseToken(c.token); !claims.Expires.IsZero() {
		life := pki.Life{Validity: report.Validity{NotBefore: claims.IssuedAt, NotAfter: claims.Expires}}
		result := failing(source+"/token", "", pki.Lifetime(life, policy.Now))
		result.Status, result.Reason = policy.Judge(life)
		if result.Status == report.OK {
			result.Fix = report.Fix{}
		}
		findings.Results = append(findings.Results, result)
		findings.Tokens = append(findings.Tokens, report.Token{Component: component, Source: result.Source, Expires: claims.Expires})
	}

	sendable := s.login && c.key != corev1.TLSCertKey
	for i, result := range findings.Results {
		if result.Status.IsFault() {
			findings.Results[i].Impact = s.impact()
			sendable = sendable && result.Reason == report.ReasonExpiring
		}
	}
	r.findings.Add(findings)
	if sendable {
		r.logins = append(r.logins, func() report.Result { return r.logIn(ctx, s, c) })
	}
}

// logIn sends c to the server that it names, over verified TLS. Nothing of the answer is quoted.
func (r *run) logIn(ctx context.Context, s stored, c credential) report.Result {
	source := s.source(c.key) + "/login"
	unseen := report.Result{Key: keyOf(source), Status: report.Skipped, Reason: report.ReasonNotVisible, Message: "It has no embedded credential, or no server that can be reached directly and verified."}
	server, err := url.Parse(strings.TrimSpace(c.server))
	if err != nil || server.Scheme != "https" || (c.token == "" && len(c.privateKey) == 0) {
		return unseen
	}
	address := (&url.URL{Scheme: server.Scheme, Host: server.Host, Path: server.Path}).String()
	visit, err := kube.NewIsolatedClient(&rest.Config{
		Host: address, BearerToken: c.token,
		TLSClientConfig: rest.TLSClientConfig{ServerName: c.serverName, CAData: c.ca, CertData: c.certificate, KeyData: c.privateKey},
	}, r.now)
	if err != nil {
		return unseen
	}
	defer visit.Close()
	login := access.LogIn(ctx, visit, func() error {
		_, err := visit.GetPath(ctx, "/api")
		return err
	})
	var result report.Result
	switch _, unverified := errors.AsType[*tls.CertificateVerificationError](login.Err); {
	case login.Refused || login.User == rbac.Anonymous:
		result = failing(source, report.ReasonUnauthenticated, "is refused by "+server.Host)
	case login.Accepted:
		return report.Result{Key: unseen.Key, Status: report.OK, Message: server.Host + " accepts it."}
	case unverified:
		result = failing(source, kube.ReasonFor(login.Err), "cannot verify "+server.Host+", so it was not sent")
	default:
		return report.Result{
			Key: unseen.Key, Status: report.Unknown, Reason: kube.ReasonFor(login.Err),
			Message: fmt.Sprintf("%s gave no verdict on the credential in %s.", server.Host, s.ref()),
			Fix:     report.Advise("Check that it is up, and reachable from the exporter."),
		}
	}
	result.Impact = s.impact()
	return result
}
