package join

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	publicBinding   = "kubeadm:bootstrap-signer-clusterinfo"
	signaturePrefix = "jws-kubeconfig-"
	maxTokens       = 5000
	republish       = "Run kubeadm init phase bootstrap-token on a control-plane node, " +
		"with the cluster's kubeadm configuration."
)

func clusterInfo() kube.Ref {
	return kube.Ref{Kind: kube.ConfigMap, Namespace: "kube-public", Name: "cluster-info"}
}

// discovery reads cluster-info as a new node does, and judges what it holds.
func (c *Check) discovery(ctx context.Context, p *plan.Plan, policy *rbac.Policy) []report.Result {
	key, ref := keyOf("discovery"), clusterInfo()
	certificates := certsource.NewReader(nil, c.client)
	// Nothing is judged through a proxy, which has its own certificate and may refuse anonymous clients.
	served := certificates.ReadRemote(ctx, config.Source{Connection: config.ConnectionService})
	if served.Failure != nil {
		result := served.Failure.Result
		result.Key = key
		return []report.Result{result}
	}

	info, refusal := c.readAnonymously(ctx)
	err := refusal
	if apierrors.IsUnauthorized(refusal) || apierrors.IsForbidden(refusal) {
		info, err = c.client.Values(ctx, ref)
	}
	result := c.judgeAccess(ctx, policy, refusal, info)
	if apierrors.IsNotFound(err) && result.Status != report.Skipped {
		result = warning(key, report.ReasonMissing, ref.String()+" does not exist.", report.Advise(republish))
	}
	if err != nil {
		return []report.Result{result}
	}
	podCA := certificates.ReadRemote(ctx, certsource.SystemConfigMap("kube-root-ca.crt", "ca.crt"))
	ownCA := certificates.ReadRemote(ctx, config.Source{Connection: config.ConnectionCA})
	results := []report.Result{result, c.judgeCA(info["kubeconfig"], served.Certificates, podCA, ownCA)}
	if podCA.Failure != nil && podCA.Failure.Absent {
		why := "No controller-manager has run yet, so nothing can have signed " + ref.String() + "."
		return append(results, skipped(keyOf("signature"), why))
	}
	return append(results, c.judgeSignatures(ctx, p, info))
}

func (c *Check) readAnonymously(ctx context.Context) (map[string][]byte, error) {
	anonymous := rest.AnonymousClientConfig(c.client.Config())
	target, err := kube.TargetOf(anonymous)
	if err != nil {
		return nil, err
	}
	anonymous.Proxy = http.ProxyURL(target.Proxy)
	client, err := kube.NewIsolatedClient(anonymous, c.now)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.Values(ctx, clusterInfo())
}

// judgeAccess judges the answer to the anonymous read. info is nil if the exporter may not read it either.
func (c *Check) judgeAccess(
	ctx context.Context, policy *rbac.Policy, refusal error, info map[string][]byte,
) report.Result {
	key, ref := keyOf("discovery"), clusterInfo()
	isSignature := func(name string) bool { return strings.HasPrefix(name, signaturePrefix) }
	isSigned := slices.ContainsFunc(slices.Collect(maps.Keys(info)), isSignature)
	switch {
	case refusal == nil, apierrors.IsNotFound(refusal):
		return passed(key, "A node with no credential can read "+ref.String()+".")
	case !apierrors.IsUnauthorized(refusal) && !apierrors.IsForbidden(refusal):
		return kube.RequestFailed(key, refusal)
	case !isSigned && policy.Binding(rbac.Ref{Namespace: ref.Namespace, Name: publicBinding}) == nil:
		// That is how kubeadm's manual turns discovery by token off.
		return skipped(key, "RoleBinding kube-public/"+publicBinding+" is gone, and no signed bootstrap token was found, "+
			"so nodes are taken to join with a discovery file.")
	case apierrors.IsUnauthorized(refusal):
		message := "A node with no credential gets 401 for " + ref.String() + ": the API server refuses anonymous requests."
		fix := report.Advise("Remove --anonymous-auth=false from the API servers, " +
			"or add the path /api/v1/namespaces/kube-public/configmaps/cluster-info " +
			"to anonymous.conditions in their --authentication-config. " +
			"If nodes join with --discovery-file, delete RoleBinding kube-public/" + publicBinding + ", or accept this result.")
		result := warning(key, report.ReasonUnauthenticated, message, fix)
		result.Faults = report.Faults(report.NoAnonymous{})
		return result
	}
	// A server that is starting answers 403 too. A review confirms the refusal, and lets it be diagnosed.
	anonymous := plan.Component{
		Name: component, Impact: stopsAt("discovery"), Identity: &plan.Identity{User: rbac.Anonymous},
		Permissions: []plan.Permission{{Request: ref.Request(), Severity: report.Warning}},
	}
	result := access.NewReview(anonymous, nil).Run(access.NewPass(c.client).Asker(ctx)).Results[0]
	result.Key = key
	if result.Status == report.OK || (result.Status == report.Unknown && result.Reason == report.ReasonDenied) {
		return skipped(key, "An anonymous request for "+ref.String()+" got 403, and no review confirms it.")
	}
	return result
}

// judgeCA verifies the served chain against the CA that new nodes are given.
// known are the cluster's other copies of its CA.
func (c *Check) judgeCA(kubeconfig []byte, served []*x509.Certificate, known ...certsource.Content) report.Result {
	key, ref := keyOf("cluster CA"), clusterInfo()
	stored := credential.DiscoveryCA(kubeconfig)
	bundle, err := pki.Parse(stored)
	if err != nil || len(bundle.Certificates) == 0 {
		return warning(key, report.ReasonMalformed, ref.String()+" holds no kubeconfig with a CA.", report.Advise(republish))
	}
	verifies := func(cas []*x509.Certificate) bool {
		_, err := pki.NewPool(cas).Verify(served[0], pki.NewPool(served[1:]), config.UsageServer, c.now())
		return err == nil
	}
	if verifies(bundle.Certificates) {
		return passed(key, "The CA in "+ref.String()+" verifies the API server.")
	}
	i := slices.IndexFunc(known, func(ca certsource.Content) bool {
		return ca.Failure == nil && verifies(ca.Certificates)
	})
	if i < 0 {
		return skipped(key, "No CA of the cluster verifies the API server, so the fault is not in "+ref.String()+".")
	}
	current, _ := cert.EncodeCertificates(known[i].Certificates...) // It writes to memory.
	encode := func(data []byte) []byte { return base64.StdEncoding.AppendEncode(nil, data) }
	fix := report.Advise("Put the CA of " + known[i].Label + " in that ConfigMap, " +
		"and give new nodes that CA's hash as --discovery-token-ca-cert-hash. " +
		"The controller-manager signs the ConfigMap again.")
	repaired := bytes.ReplaceAll(kubeconfig, encode(stored), encode(current))
	// The command quotes the kubeconfig, so it is left out if that may hold a credential.
	if !bytes.Equal(repaired, kubeconfig) && !bytes.Contains(kubeconfig, []byte("user:")) {
		data := map[string]string{"kubeconfig": string(repaired)}
		patch, _ := json.Marshal(map[string]any{"data": data}) // It holds only strings.
		fix.Commands = []report.Command{report.NewCommand("kubectl", "--namespace", ref.Namespace,
			"patch", "configmap", ref.Name, "--type=merge", "--patch", string(patch))}
	}
	message := fmt.Sprintf("%s gives new nodes %s, which does not verify the API server's certificate from %s.",
		ref, report.List(bundle.Certificates, pki.Describe), pki.DescribeIssuer(served[0]))
	return warning(key, report.ReasonUnknownAuthority, message, fix)
}

// judgeSignatures counts the live tokens for which cluster-info has no valid signature.
func (c *Check) judgeSignatures(ctx context.Context, p *plan.Plan, info map[string][]byte) report.Result {
	key := keyOf("signature")
	// Asking first avoids a refused request in the audit log at each interval.
	need := report.Request{Verb: "list", Resource: "secrets", Namespace: "kube-system"}
	if answer := access.NewPass(c.client).May(ctx, need); !answer.Allowed && answer.Err == nil {
		return kube.NotPermitted(key, need)
	}
	listing := kube.Listing{
		Resource: corev1.SchemeGroupVersion.WithResource("secrets"), Namespace: need.Namespace,
		FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken), Limit: maxTokens,
	}
	now, unsigned := c.now(), 0
	err := kube.Each(ctx, c.client, listing, &corev1.SecretList{}, func(token *corev1.Secret) {
		id := string(token.Data["token-id"])
		ends, err := time.Parse(time.RFC3339, string(token.Data["expiration"]))
		isLive := len(token.Data["expiration"]) == 0 || (err == nil && ends.After(now))
		isForSigning := token.Name == "bootstrap-token-"+id && string(token.Data["usage-bootstrap-signing"]) == "true"
		isDue := isForSigning && now.Sub(token.CreationTimestamp.Time) > p.CSRGracePeriod
		if isLive && isDue && !signs(token.Data["token-secret"], info["kubeconfig"], string(info[signaturePrefix+id])) {
			unsigned++
		}
	})
	switch {
	case err != nil:
		return kube.SkipIfForbidden(key, err)
	case unsigned == 0:
		return passed(key, "No live token has waited too long for its signature.")
	}
	message := fmt.Sprintf("%s has no valid signature for %s.", clusterInfo(), report.Count(unsigned, "live token"))
	result := warning(key, report.ReasonMissing, message, report.Advise("Check that the controller-manager runs, "+
		"with bootstrapsigner among its --controllers: * leaves it out."))
	update := clusterInfo().Request()
	update.Verb = "update"
	result.Faults = report.Faults(report.Stalled{Needs: []report.Need{{Request: update}}})
	return result
}

// signs reports whether signature, a JWS without its payload, is that of content by secret.
func signs(secret, content []byte, signature string) bool {
	header, sum, _ := strings.Cut(signature, "..")
	// go-jose refuses a key as short as a token's.
	mac := hmac.New(sha256.New, secret)
	mac.Write(base64.RawURLEncoding.AppendEncode([]byte(header+"."), content))
	return sum == base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}
