//go:build e2e

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestCredentialOutagesInTheAPI(t *testing.T) {
	t.Parallel()
	auditLog := filepath.Join(t.TempDir(), "audit.log")
	policy := "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\n" +
		"rules: [{level: Metadata, verbs: [list], resources: [{group: apiextensions.k8s.io}]}]"
	// A CA that was once published stays, so the server must start without it.
	c := startCluster(t, lab.Options{APIServerFlags: []string{
		"--requestheader-client-ca-file=", "--anonymous-auth=false",
		"--audit-log-path=" + auditLog, "--audit-policy-file=" + writeFile(t, "audit.yaml", policy),
	}})
	run := func(name string, scenario func(*testing.T, cluster)) {
		t.Run(name, func(t *testing.T) { scenario(t, c) })
	}
	run("the API server's flags", serverFlagsScenario)
	// Endpoints may not hold a loopback address, but a name may lead to one.
	c.kubectl(t, "create", "service", "externalname", "backend", "--external-name=localhost")
	run("webhook", webhookScenarios)
	run("aggregated API", aggregatedAPIScenarios)
	run("conversion webhook", func(t *testing.T, c cluster) { conversionScenario(t, c, auditLog) })
	run("certificate requests", certificateRequestScenarios) // They leave a controller-manager running.
	run("certificates", certificateScenarios)
	run("join", joinScenario)
	run("token Secret", tokenSecretScenario)
	c.StopControllerManager() // It would judge the node's heartbeats too.
	run("stored credentials", storedCredentialScenario)
	run("aws-auth", awsAuthScenario)
}

func inBase64(data []byte) string { return base64.StdEncoding.EncodeToString(data) }

func serverFlagsScenario(t *testing.T, c cluster) {
	unpinned(t)
	anonymous := joinStopsAt("discovery", report.ReasonUnauthenticated, "--anonymous-auth=false")
	c.check(t).requireProblems(t, anonymous) // So far, nothing needs the aggregation layer.
	c.apply(t, `{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.demo.example.com},
  spec: {group: demo.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 1, insecureSkipTLSVerify: true, service: {namespace: default, name: absent}}}`)
	defer c.kubectl(t, "delete", "apiservice", "v1.demo.example.com")
	broken := want{target: "aggregation layer", status: report.Failing, reason: report.ReasonMissing, says: []string{"--requestheader-client-ca-file", "v1.demo.example.com"}}
	check := func() outcome { return c.check(t, withoutLeaders(t)) }
	check().requireProblems(t, anonymous, broken)

	must(t, c.API.Restart(t.Context(), "--anonymous-auth=true", "--requestheader-client-ca-file="+c.pkiFile("front-proxy-ca.crt")))
	awaitSilentCheck(t, check)
}

func conversionScenario(t *testing.T, c cluster, auditLog string) {
	unpinned(t)
	hook := startCalledServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct {
			Request struct {
				UID, DesiredAPIVersion string
				Objects                []map[string]any
			}
		}
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		for _, object := range review.Request.Objects {
			object["apiVersion"] = review.Request.DesiredAPIVersion
		}
		objects, _ := json.Marshal(review.Request.Objects)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": {"uid": %q, "result": {"status": "Success"}, "convertedObjects": %s}}`, review.Request.UID, objects)
	}))
	define := func(kind string, bundle []byte, servesTwo bool) {
		c.apply(t, fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]ss.example.com},
  spec: {group: example.com, scope: Cluster, names: {kind: %[1]s, plural: %[1]ss},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}, {name: v2, served: %[2]t, storage: false, schema: {openAPIV3Schema: {type: object}}}],
    conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: %[3]q, caBundle: %[4]q}}}}}`, kind, servesTwo, hook.URL, inBase64(bundle)))
	}
	const path = "/apis/example.com/v2/widgets/one"
	former := pkitest.NewCA(t, "former-ca").PEM()
	define("widget", hook.ca.PEM(), true)
	define("gadget", former, false) // With one version in use, its webhook is never called.
	defer c.kubectl(t, "delete", "crd", "widgets.example.com", "gadgets.example.com")
	c.kubectl(t, "wait", "--for=condition=Established", "crd/widgets.example.com")
	c.kubectl(t, "create", "--raw", "/apis/example.com/v1/widgets", "-f", writeFile(t, "one.json", `{"apiVersion": "example.com/v1", "kind": "widget", "metadata": {"name": "one"}}`))
	c.requireServed(t, c.Kubeconfig, path)

	e := c.serve(t, "--interval=1s", withoutStock(t))
	e.awaitSilence(t)
	downloads := func() int {
		e.awaitRuns(t, report.CheckWebhook, 2)
		log, err := os.ReadFile(auditLog)
		must(t, err)
		return strings.Count(string(log), "limit=10\\u0026") + strings.Count(string(log), "limit=10&")
	}
	if before, after := downloads(), downloads(); before == 0 || after != before {
		t.Errorf("want no download of definitions that have not changed, and the count went from %d to %d", before, after)
	}
	define("widget", former, true)
	c.requireRefused(t, c.Kubeconfig, path, "unknown authority")
	e.awaitProblem(t, want{component: "widgets.example.com", status: report.Failing, reason: report.ReasonUnknownAuthority})
	define("widget", hook.ca.PEM(), true)
	c.requireServed(t, c.Kubeconfig, path)
	e.awaitSilence(t)

	narrow := runCheck(t, "--kubeconfig", c.narrowExporter(t), withoutLeaders(t))
	narrow.requireSilent(t)
	narrow.require(t, want{target: "conversion webhooks", status: report.Skipped, says: []string{"may not list customresourcedefinitions"}})
	narrow.require(t, want{check: report.CheckSecret, status: report.Skipped, says: []string{"may not list secrets"}})
	narrow.require(t, want{check: report.CheckJoin, target: "cluster CA", status: report.OK})
}

// narrowExporter may read neither definitions nor Secrets.
func (c cluster) narrowExporter(t *testing.T) string {
	t.Helper()
	c.apply(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: narrow}, rules: [
  {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]},
  {apiGroups: [""], resources: [nodes, pods, serviceaccounts, events, services, endpoints], verbs: [get, list, watch]},
  {apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt, extension-apiserver-authentication], verbs: [get]},
  {apiGroups: [apps, batch, rbac.authorization.k8s.io, discovery.k8s.io, certificates.k8s.io, admissionregistration.k8s.io, apiregistration.k8s.io], resources: ["*"], verbs: [get, list, watch]}]}`)
	c.kubectl(t, "create", "clusterrolebinding", "narrow", "--clusterrole=narrow", "--user=narrow")
	return c.userKubeconfig(t, "narrow")
}

func joinStopsAt(target string, reason report.Reason, says ...string) want {
	return want{component: "node-join", target: target, status: report.Warning, reason: reason, says: says}
}

func joinScenario(t *testing.T, c cluster) {
	unpinned(t)
	light := withoutLeaders(t)
	stale := strings.ReplaceAll(c.kubectl(t, "-n", "kube-public", "get", "configmap", "cluster-info", "-o", "json"),
		inBase64(host{root: c.HostRoot}.read(t, hostClusterCA)), inBase64(pkitest.NewCA(t, "kubernetes").PEM()))
	c.apply(t, stale)
	got := c.check(t, light)
	got.requireProblems(t, joinStopsAt("cluster CA", report.ReasonUnknownAuthority))
	c.mend(t, got, joinStopsAt("cluster CA", report.ReasonUnknownAuthority), light)
	published := writeFile(t, "published", c.kubectl(t, "-n", "kube-public", "get", "configmap", "cluster-info", "-o", "jsonpath={.data.kubeconfig}"))
	ca := c.kubectl(t, "--kubeconfig", published, "config", "view", "--raw", "-o", "jsonpath={.clusters[0].cluster.certificate-authority-data}")
	if strings.TrimSpace(ca) != inBase64(host{root: c.HostRoot}.read(t, hostClusterCA)) {
		t.Errorf("the fix did not publish the cluster's CA")
	}

	e := c.serve(t, "--interval=1h", light) // Only the watch can tell it.
	e.awaitSilence(t)
	for says, object := range map[string][]string{
		"discovery":                 {"-n", "kube-public", "rolebinding", "kubeadm:bootstrap-signer-clusterinfo"},
		"the cluster's settings":    {"-n", "kube-system", "rolebinding", "kubeadm:nodes-kubeadm-config"},
		"request for a certificate": {"clusterrolebinding", "kubeadm:kubelet-bootstrap"},
		"approval":                  {"clusterrolebinding", "kubeadm:node-autoapprove-bootstrap"},
	} {
		c.kubectl(t, append([]string{"delete"}, object...)...)
		got = c.check(t, light)
		got.require(t, joinStopsAt("", report.ReasonDenied, says))
		// Nodes need the settings too. The rest may have gone as hardening, and come back only if they were seen.
		if fix := got.root(t, want{}).Fix.String(); strings.Contains(fix, "kubectl") != (says == "the cluster's settings") {
			t.Errorf("without %v and with no history, got:\n%s", object, fix)
		}
		c.paste(t, e.awaitProblem(t, want{reason: report.ReasonDenied}).Fix)
		e.awaitSilence(t)
		c.kubectl(t, append([]string{"get"}, object...)...)
	}

	c.kubectl(t, "delete", "clusterrolebinding", "kubeadm:get-nodes")
	c.paste(t, e.awaitProblem(t, joinStopsAt("get nodes", report.ReasonDenied)).Fix)
	e.awaitSilence(t)

	c.kubectl(t, "-n", "kube-system", "delete", "secrets", "--field-selector=type=bootstrap.kubernetes.io/token")
	c.check(t, light, "--config.file="+writeFile(t, "config.yaml", "csrGracePeriod: 0s")).requireSilent(t)
}

func (c cluster) storeSecret(t *testing.T, namespace, name, metadata, kind string, data map[string][]byte) {
	t.Helper()
	content, err := json.Marshal(data)
	must(t, err)
	c.apply(t, fmt.Sprintf("{apiVersion: v1, kind: Secret, type: %s, metadata: {namespace: %s, name: %s, %s}, data: %s}", kind, namespace, name, metadata, content))
}

func (c cluster) mountSecret(t *testing.T, pod, secret string) {
	t.Helper()
	c.apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: kube-system, name: %s},
  spec: {containers: [{name: main, image: none}], volumes: [{name: held, secret: {secretName: %s}}]}}`, pod, secret))
}

func tokenSecretScenario(t *testing.T, c cluster) {
	unpinned(t)
	c.requireServed(t, c.Kubeconfig, "/api/v1/namespaces/kube-system/serviceaccounts/default")
	const kind, owner = "kubernetes.io/service-account-token", "annotations: {kubernetes.io/service-account.name: default}"
	stored := func() (token []byte, kubeconfig string) {
		eventually(t, "the Secret has a token", func() (err error) {
			token, err = base64.StdEncoding.DecodeString(c.kubectl(t, "-n", "kube-system", "get", "secret", "dns-token", "-o", "jsonpath={.data.token}"))
			if len(token) == 0 {
				return errors.New("it has none")
			}
			return err
		})
		kubeconfig, err := c.WriteKubeconfig(lab.Identity{Token: string(token)})
		must(t, err)
		return token, kubeconfig
	}
	c.storeSecret(t, "kube-system", "dns-token", owner, kind, nil)
	c.mountSecret(t, "dns-1", "dns-token")
	good, _ := stored()
	got := c.checkWithoutStock(t)
	got.requireSilent(t)
	got.require(t, want{target: "dns-token", status: report.OK})

	// The same claims under another key are what a restore of etcd leaves.
	parsed, err := jose.ParseSignedCompact(string(good), []jose.SignatureAlgorithm{jose.RS256})
	must(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	must(t, err)
	signed, err := signer.Sign(parsed.UnsafePayloadWithoutVerification())
	must(t, err)
	old, err := signed.CompactSerialize()
	must(t, err)
	// A tenant's is no fault, and neither is one that no pod mounts.
	c.storeSecret(t, "default", "tenant-token", owner, kind, map[string][]byte{"token": []byte(old)})
	c.storeSecret(t, "kube-system", "dns-token", owner, kind, map[string][]byte{"token": []byte(old)})
	c.storeSecret(t, "kube-system", "spare-token", owner, kind, map[string][]byte{"token": []byte(old)})
	_, kubeconfig := stored()
	c.requireRefused(t, kubeconfig, "/api", "logged in")
	refused := want{target: "secret/kube-system/dns-token", status: report.Failing, reason: report.ReasonUnauthenticated, says: []string{"dns-1"}}
	got = c.checkWithoutStock(t)
	got.requireProblems(t, refused)
	got.requireNoneOf(t, old)
	c.mend(t, got, refused, withoutStock(t))
	_, kubeconfig = stored()
	c.requireServed(t, kubeconfig, "/api")
}

func (o outcome) requireNoneOf(t *testing.T, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		if strings.Contains(o.stdout+o.stderr, secret) {
			t.Errorf("the output holds a secret:\n%s", o)
		}
	}
}

func storedCredentialScenario(t *testing.T, c cluster) {
	unpinned(t)
	const token = "a-stored-token"
	var requests atomic.Int32
	remote := startCalledServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if r.Header.Get("Authorization") == "Bearer "+token {
			http.Error(w, "no such token: "+token, http.StatusUnauthorized)
		}
	}))
	good, ended := remote.ca.Issue(t, "admin"), remote.ca.Issue(t, "admin", pkitest.Life(-pkitest.Year, -pkitest.Day))
	storeKubeconfig := func(client *pkitest.Cert) {
		c.storeSecret(t, "default", "prod-kubeconfig", "labels: {cluster.x-k8s.io/cluster-name: prod}", "cluster.x-k8s.io/secret", map[string][]byte{"value": fmt.Appendf(nil,
			`---
{apiVersion: v1, kind: Config, current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}],
  clusters: [{name: a, cluster: {server: %q, certificate-authority-data: %s}}], users: [{name: a, user: {client-certificate-data: %s, client-key-data: %s}}]}`,
			remote.URL, inBase64(remote.ca.PEM()), inBase64(client.PEM()), inBase64(client.KeyPEM(t)))})
	}
	storeCluster := func(config string) {
		c.storeSecret(t, "argocd", "prod", "labels: {argocd.argoproj.io/secret-type: cluster}", "Opaque", map[string][]byte{"server": []byte(remote.URL), "config": []byte(config)})
	}
	trusting := func(ca *pkitest.Cert) string {
		return fmt.Sprintf(`{"bearerToken": %q, "tlsClientConfig": {"caData": %q}}`, token, inBase64(ca.PEM()))
	}
	storePair := func(key *pkitest.Cert) {
		c.storeSecret(t, "kube-system", "serving", "labels: {}", "kubernetes.io/tls", map[string][]byte{"tls.crt": good.PEM(), "tls.key": key.KeyPEM(t)})
	}
	selecting := func(selectors string) string {
		return "--config.file=" + writeFile(t, "config.yaml", "secrets: ["+selectors+"]")
	}

	c.apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: argocd}}")
	storeKubeconfig(ended) // It is a tenant's until the configuration says otherwise.
	storePair(ended)       // Nothing uses it.
	storeCluster(`{"bearerToken": ` + token)
	got := c.checkWithoutStock(t)
	got.requireProblems(t, want{target: "secret/argocd/prod#config", reason: report.ReasonMalformed})
	got.requireNoneOf(t, token)

	c.mountSecret(t, "web-1", "serving")
	storeCluster(trusting(remote.ca))
	c.checkWithoutStock(t, selecting("{namespace: default, labels: cluster.x-k8s.io/cluster-name=test}, {namespace: argocd}")).
		requireProblems(t, want{target: "serving#tls.crt", status: report.Failing, reason: report.ReasonKeyMismatch, says: []string{"web-1"}})

	storePair(good)
	storeCluster(trusting(pkitest.NewCA(t, "former-ca")))
	logins := selecting("{namespace: def*, type: cluster.x-k8s.io/secret, login: true}, {namespace: argocd, login: true}")
	got = c.checkWithoutStock(t, logins)
	got.requireProblems(t,
		want{target: "prod-kubeconfig#value", status: report.Failing, reason: report.ReasonExpired},
		want{target: "prod#config/login", reason: report.ReasonUnknownAuthority})
	got.requireNoneOf(t, inBase64(ended.KeyPEM(t))[40:80], string(ended.KeyPEM(t)[40:80]))
	if sent := requests.Load(); sent > 0 {
		t.Errorf("the server got %d requests: without leave, unverified, or with an expired certificate", sent)
	}

	storeKubeconfig(good)
	storeCluster(trusting(remote.ca))
	got = c.checkWithoutStock(t, logins)
	got.requireProblems(t, want{target: "prod#config/login", status: report.Failing, reason: report.ReasonUnauthenticated})
	got.require(t, want{target: "prod-kubeconfig#value/login", status: report.OK})
	got.requireNoneOf(t, token)
}

func awsAuthScenario(t *testing.T, c cluster) {
	unpinned(t)
	light := disabling(t, "kube-scheduler", "kube-controller-manager", "anonymous", "node-join")
	const (
		role   = "arn:aws:iam::111122223333:role/workers"
		admins = "- {rolearn: 'arn:aws:iam::111122223333:role/admins', username: admin, groups: [admins]}\n"
		nodes  = "- {rolearn: '" + role + "', username: 'system:node:{{EC2PrivateDNSName}}', groups: ['system:bootstrappers', 'system:nodes']}\n"
	)
	mapRoles := func(text string) {
		c.apply(t, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-system, name: aws-auth}, data: {mapRoles: %q}}", text))
	}
	setReady := func(status string) {
		c.kubectl(t, "patch", "node", lab.NodeName, "--subresource=status", "--type=merge", "-p", fmt.Sprintf(
			`{"status": {"conditions": [{"type": "Ready", "status": %q, "lastTransitionTime": %q}]}}`, status, time.Now().UTC().Format(time.RFC3339)))
	}
	c.kubectl(t, "patch", "node", lab.NodeName, "-p", `{"metadata": {"labels": {"eks.amazonaws.com/nodegroup": "workers"}}}`)
	setReady("True")
	got := c.check(t, light)
	got.requireSilent(t)
	got.require(t, want{check: report.CheckIdentityMap, status: report.OK, says: []string{"access entries"}})
	mapRoles(admins + " " + nodes)
	c.check(t, light).requireProblems(t, want{target: "aws-auth", status: report.Warning, reason: report.ReasonMalformed})

	mapRoles(admins + nodes)
	e := c.serve(t, "--interval=1s", light)
	e.awaitRuns(t, report.CheckIdentityMap, 2)
	mapRoles(admins)
	e.awaitRuns(t, report.CheckIdentityMap, 2)
	e.awaitSilence(t) // So far, it is a move to access entries.
	setReady("Unknown")
	e.awaitProblem(t, want{target: "aws-auth", status: report.Failing, reason: report.ReasonMissing, says: []string{role}})
	c.check(t, light).requireProblems(t, want{target: "aws-auth", status: report.Failing, says: []string{"system:nodes", "workers"}})
	mapRoles(admins + nodes)
	e.awaitSilence(t)
}
