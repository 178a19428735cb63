package openshift

import (
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/object"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/openshiftapi"
)

const (
	apiServer         = "openshift-kube-apiserver"
	apiServerOperator = apiServer + "-operator"
	manager           = "openshift-kube-controller-manager"
	managerOperator   = manager + "-operator"
	scheduler         = "openshift-kube-scheduler"
	managed           = "openshift-config-managed"
)

// content is what an object holds.
type content int

const (
	// opaque has only to exist.
	opaque content = iota
	keyPair
	tokenKey
	// bundle holds CAs. Monthly signers stay in it until they expire, so only
	// the CA that ends last is judged.
	bundle
)

// keys are those that must hold something.
func (c content) keys() []string {
	return map[content][]string{
		keyPair:  {"tls.crt", "tls.key"},
		tokenKey: {"service-account.key"},
		bundle:   {"ca-bundle.crt"},
	}[c]
}

// certificateKey is the one key that is parsed, if there is any.
func (c content) certificateKey() string {
	if c == keyPair || c == bundle {
		return c.keys()[0]
	}
	return ""
}

// entry is an object that an operand needs.
type entry struct {
	ref   object.Ref
	holds content
	// revisioned is set when each revision has a copy, named <name>-<revision>.
	revisioned bool
	// copyOf is the object that an operator keeps this one equal to.
	copyOf object.Ref
	// trustedBy is the bundle that its certificate must chain to, and via the
	// object through which the CA gets into that bundle.
	trustedBy, via object.Ref
	usage          config.Usage
	impact         string
}

func secret(namespace, name string) object.Ref {
	return object.Ref{Kind: object.Secret, Namespace: namespace, Name: name}
}

func configMap(namespace, name string) object.Ref {
	return object.Ref{Kind: object.ConfigMap, Namespace: namespace, Name: name}
}

// catalog lists what each operand needs, as of OpenShift 4.20.
func catalog() map[string][]entry {
	const (
		unsigned    = "Certificate requests are not signed, so nodes cannot join or renew."
		nodesOut    = "The API server stops trusting the kubelets' signer, so kubelets get 401."
		clientsOut  = "Client certificates are refused, so kubelets and the control plane cannot log in."
		unrenewed   = "The certificates that it signs cannot be renewed."
		unverified  = "Clients cannot verify the API server, and refuse to talk to it."
		noKubelets  = "The API server cannot reach kubelets, so logs and exec fail."
		noAggregate = "Aggregated APIs, OpenShift's own among them, refuse the API server."
		noEtcd      = "The API server cannot reach etcd."
		noTokens    = "Service account tokens cannot be signed or verified."
		noManager   = "The controller-manager cannot log in, so every controller stops."
		noScheduler = "The scheduler cannot log in, so new pods stay pending."
	)
	var (
		clientCA       = configMap(apiServer, "client-ca")
		serverCA       = configMap(apiServer, "kube-apiserver-server-ca")
		aggregatorCA   = configMap(apiServer, "aggregator-client-ca")
		csrCA          = configMap(managed, "csr-controller-ca")
		controlPlaneCA = configMap(apiServerOperator, "kube-control-plane-signer-ca")
		csrSignerCA    = configMap(managerOperator, "csr-controller-signer-ca")
		managerCert    = secret(managed, "kube-controller-manager-client-cert-key")
		schedulerCert  = secret(managed, "kube-scheduler-client-cert-key")
	)
	signer := func(namespace, name string) entry {
		return entry{ref: secret(namespace, name), holds: keyPair, impact: unrenewed}
	}
	serving := func(name string) entry {
		return entry{ref: secret(apiServer, name), holds: keyPair, trustedBy: serverCA, usage: config.UsageServer, impact: unverified}
	}
	login := func(namespace string, source object.Ref, impact string) entry {
		return entry{ref: secret(namespace, source.Name), holds: keyPair, copyOf: source, trustedBy: clientCA, via: controlPlaneCA, usage: config.UsageClient, impact: impact}
	}
	return map[string][]entry{
		"kube-apiserver": {
			signer(apiServerOperator, "kube-control-plane-signer"),
			signer(apiServerOperator, "kube-apiserver-to-kubelet-signer"),
			signer(apiServerOperator, "aggregator-client-signer"),
			signer(apiServerOperator, "loadbalancer-serving-signer"),
			signer(apiServerOperator, "service-network-serving-signer"),
			signer(apiServerOperator, "localhost-serving-signer"),
			serving("external-loadbalancer-serving-certkey"),
			serving("internal-loadbalancer-serving-certkey"),
			serving("service-network-serving-certkey"),
			serving("localhost-serving-cert-certkey"),
			{ref: secret(apiServer, "kubelet-client"), holds: keyPair, usage: config.UsageClient, impact: noKubelets},
			{ref: secret(apiServer, "aggregator-client"), holds: keyPair, trustedBy: aggregatorCA, usage: config.UsageClient, impact: noAggregate},
			{ref: secret(apiServer, "etcd-client"), holds: keyPair, revisioned: true, usage: config.UsageClient, impact: noEtcd},
			{ref: secret(apiServer, "bound-service-account-signing-key"), holds: tokenKey, impact: noTokens},
			{ref: clientCA, holds: bundle, impact: clientsOut},
			{ref: controlPlaneCA, holds: bundle, impact: clientsOut},
			{ref: serverCA, holds: bundle, impact: unverified},
			{ref: configMap(managed, "kube-apiserver-client-ca"), holds: bundle, copyOf: clientCA, impact: clientsOut},
			{ref: configMap(managed, "kube-apiserver-aggregator-client-ca"), holds: bundle, impact: noAggregate},
			{ref: aggregatorCA, holds: bundle, copyOf: configMap(managed, "kube-apiserver-aggregator-client-ca"), impact: noAggregate},
			{ref: configMap(apiServer, "etcd-serving-ca"), holds: bundle, revisioned: true, impact: noEtcd},
			{ref: configMap(apiServer, "kubelet-serving-ca"), holds: bundle, revisioned: true, copyOf: csrCA, impact: noKubelets},
			{ref: configMap(apiServer, "sa-token-signing-certs"), revisioned: true, impact: noTokens},
			{ref: configMap(apiServer, "bound-sa-token-signing-certs"), revisioned: true, impact: noTokens},
		},
		"kube-controller-manager": {
			signer(managerOperator, "csr-signer-signer"),
			{ref: secret(managerOperator, "csr-signer"), holds: keyPair, impact: unsigned},
			// This copy lags by minutes, so that the client CAs know a new signer before it signs.
			{ref: secret(manager, "csr-signer"), holds: keyPair, copyOf: secret(managerOperator, "csr-signer"), trustedBy: clientCA, via: csrCA, impact: unsigned},
			// The signer's certificate again, where it takes no Secret to read it.
			{ref: configMap(managerOperator, "csr-signer-ca"), holds: bundle, trustedBy: clientCA, via: csrCA, impact: nodesOut},
			{ref: csrSignerCA, holds: bundle, impact: nodesOut},
			{ref: configMap(managerOperator, "csr-controller-ca"), holds: bundle, impact: nodesOut},
			{ref: csrCA, holds: bundle, copyOf: configMap(managerOperator, "csr-controller-ca"), impact: nodesOut},
			{ref: managerCert, holds: keyPair, usage: config.UsageClient, impact: noManager},
			login(manager, managerCert, noManager),
			{ref: secret(manager, "service-account-private-key"), holds: tokenKey, revisioned: true, impact: noTokens},
			{ref: configMap(manager, "client-ca"), holds: bundle, copyOf: configMap(managed, "kube-apiserver-client-ca"), impact: noRollOut},
			{ref: configMap(manager, "serviceaccount-ca"), holds: bundle, revisioned: true, impact: "Pods cannot verify the API server."},
			{ref: configMap(manager, "controller-manager-kubeconfig"), revisioned: true, impact: noManager},
		},
		"kube-scheduler": {
			{ref: schedulerCert, holds: keyPair, usage: config.UsageClient, impact: noScheduler},
			login(scheduler, schedulerCert, noScheduler),
		},
	}
}

// Secrets lists the Secrets that the check reads where it may, for a role's
// resourceNames. It leaves out the copies of each revision: resourceNames has
// no wildcards, so those are skipped unless their whole namespace may be read.
func Secrets() []config.Object {
	var names []config.Object
	entries := catalog()
	for _, operand := range openshiftapi.Operands() {
		for _, e := range entries[operand.Name] {
			if e.ref.Kind == object.Secret {
				names = append(names, config.Object{Namespace: e.ref.Namespace, Name: e.ref.Name})
			}
		}
	}
	return names
}
