//go:build e2e

package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func (r *caRotation) inSecrets(t *testing.T) {
	c := r.cluster
	r.reach(t, serversTrustBoth, -1)
	both, agent := slices.Concat(r.old, r.next.PEM()), c.userKubeconfig(t, "agent")
	source := func(name string) string { return "secret/kube-system/" + name + "#config" }
	store := func(name, server string, cas []byte, issuer *pkitest.Cert) {
		path := editedKubeconfig(t, agent, func(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
			cluster.Server, cluster.CertificateAuthority, cluster.CertificateAuthorityData = server, "", cas
			if issuer != nil {
				leaf := issuer.Issue(t, "agent")
				user.ClientCertificateData, user.ClientKeyData = leaf.PEM(), leaf.KeyPEM(t)
			}
		})
		c.storeSecret(t, "kube-system", name, "labels: {}", "Opaque", map[string][]byte{"config": host{}.read(t, path)})
		c.mountSecret(t, name+"-1", name)
	}
	c.kubectl(t, "-n", "kube-system", "create", "serviceaccount", "default")
	foreign := pkitest.NewCA(t, "kubernetes")
	store("old", c.API.URL, both, nil)
	store("old-service", "https://kubernetes.default.svc", both, nil)
	store("old-trust", c.API.URL, r.old, r.next)
	store("new", c.API.URL, both, r.next)
	store("foreign", "https://kubernetes.default.svc", foreign.PEM(), foreign)
	store("sibling", "https://127.0.0.1:1", both, nil)
	// The API server's certificate names the node, which is no address that the exporter knows.
	store("old-by-name", "https://"+lab.NodeName+":6443", both, nil)

	eventually(t, "the API server publishes both CAs", func() error {
		published := c.kubectl(t, "-n", "kube-system", "get", "configmap", "extension-apiserver-authentication",
			"-o", "jsonpath={.data.client-ca-file}")
		if strings.Count(published, "BEGIN") < 2 {
			return errors.New("it has one")
		}
		return nil
	})
	got := c.check(t, withoutLeaders(t))
	got.requireSilent(t)
	cas := authoritiesOf(t, got)
	if len(cas) != 2 {
		t.Fatalf("want two CAs: %+v", cas)
	}
	for _, list := range [][2][]string{
		{cas[0].Credentials, {source("old"), source("old-by-name"), source("old-service")}},
		{cas[0].TrustedAloneBy, {source("old-trust")}},
		{cas[1].Credentials, {source("new"), source("old-trust")}},
	} {
		stored := slices.DeleteFunc(list[0], func(s string) bool { return !strings.HasPrefix(s, "secret/") })
		if !slices.Equal(stored, list[1]) {
			t.Errorf("got the dependents %q, want %q", stored, list[1])
		}
	}

	c.kubectl(t, "create", "clusterrole", "no-secrets", "--verb=get", "--resource=configmaps")
	c.kubectl(t, "create", "clusterrolebinding", "no-secrets", "--clusterrole=no-secrets", "--user=no-secrets")
	const note = "Not counted: credentials in the Secrets of kube-system"
	if text := run(t, "check", withoutStock(t), "--kubeconfig", c.userKubeconfig(t, "no-secrets")).stdout; !strings.Contains(text, note) {
		t.Errorf("the report lacks %q:\n%s", note, text)
	}

	r.reach(t, oldDropped, -1)
	got = c.check(t, withoutLeaders(t))
	got.requireExit(t, 2)
	for name, status := range map[string]report.Status{
		"old": report.Failing, "old-service": report.Failing, "old-trust": report.Failing, "old-by-name": report.Warning,
	} {
		got.require(t, want{target: source(name) + "/trust", status: status, reason: report.ReasonUnknownAuthority})
	}
	got.require(t, want{target: source("new") + "/trust", status: report.OK})
	got.require(t, want{target: source("sibling") + "/trust", status: report.Skipped})
	if found := got.matching(want{target: source("foreign") + "/trust"}); len(found) > 0 {
		t.Errorf("another cluster's kubeconfig is judged: %+v", found)
	}
}
