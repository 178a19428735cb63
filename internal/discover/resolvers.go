package discover

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

const (
	defaultAccount   = "default"
	calicoCNIAccount = "calico-cni-plugin"
)

// env returns a variable of the container. It is not known if it comes from
// another object.
func (in install) env(name string) (value string, known bool) {
	for _, variable := range slices.Backward(in.container.Env) {
		switch from := variable.ValueFrom; {
		case variable.Name != name:
		case from == nil:
			return variable.Value, true
		case from.FieldRef != nil && from.FieldRef.FieldPath == "spec.serviceAccountName":
			return in.account, true
		case from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace":
			return in.namespace, true
		default:
			return "", false
		}
	}
	return "", true
}

// flag returns the last value of a flag. It is not known if it takes a variable that is not.
func (in install) flag(name string) (value string, known bool) {
	args := in.container.Args
	for i, arg := range args {
		if rest, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			value = rest
		} else if arg == "--"+name && i+1 < len(args) {
			value = args[i+1]
		}
	}
	for _, variable := range in.container.Env {
		if text, known := in.env(variable.Name); known {
			value = strings.ReplaceAll(value, "$("+variable.Name+")", text)
		}
	}
	return value, !strings.Contains(value, "$(")
}

func isFalse(text string) bool {
	value, err := strconv.ParseBool(text)
	return err == nil && !value
}

// meets settles a condition that needs a workload.
func (in install) meets(condition config.Condition) bool {
	datastore, _ := in.env("DATASTORE_TYPE")
	crds := datastore == "kubernetes"
	switch condition {
	case config.WhenAllNamespaces:
		namespace, _ := in.flag("namespace")
		return namespace == ""
	case config.WhenClusterDNS:
		return in.clusterDNS
	case config.WhenCalicoCRDs:
		return crds
	case config.WhenCalicoWatches:
		typha, known := in.env("FELIX_TYPHAK8SSERVICENAME")
		return crds && known && (typha == "" || typha == "none")
	case config.WhenCalicoIPAM:
		podCIDR, _ := in.env("USE_POD_CIDR")
		backend, _ := in.env("CALICO_NETWORKING_BACKEND")
		// Canal's addresses are always host-local.
		return crds && podCIDR != "true" && backend != "none" && in.app != "canal"
	default:
		return false
	}
}

// namespaceFrom is not ok where the request is never made, or we cannot tell where.
func (in install) namespaceFrom(resolver config.NamespaceResolver) (namespace string, ok bool) {
	switch resolver {
	case config.NamespaceOfLeaderElection:
		elects, _ := in.flag("leader-elect")
		namespace, known := in.flag("leader-election-namespace")
		file, _ := in.flag("config")
		return cmp.Or(namespace, metav1.NamespaceSystem), known && !isFalse(elects) && (namespace != "" || file == "")
	case config.NamespaceWatched:
		return in.flag("namespace")
	default:
		return in.namespace, true
	}
}

// nameFrom is not ok where there is no such object, or we cannot tell which.
func (f facts) nameFrom(resolver config.NameResolver, in install) (name string, ok bool) {
	if resolver == config.NameOfWebhookCA {
		return in.webhookCA()
	}
	return f.calicoCNIAccount(in)
}

func (in install) webhookCA() (string, bool) {
	if name, known := in.flag("dynamic-serving-ca-secret-name"); name != "" {
		namespace, _ := in.flag("dynamic-serving-ca-secret-namespace")
		return name, known && cmp.Or(namespace, in.namespace) == in.namespace
	}
	certificate, _ := in.flag("tls-cert-file")
	file, _ := in.flag("config")
	return in.name + "-ca", certificate == "" && file == ""
}

func (f facts) calicoCNIAccount(in install) (string, bool) {
	// On RKE1 the plugin may log in as the node, which only the host can tell.
	if manages, _ := in.env("CALICO_MANAGE_CNI"); f.rke1 || isFalse(manages) {
		return "", false
	}
	if name, known := in.env("CALICO_CNI_SERVICE_ACCOUNT"); name != "" || !known {
		return name, known
	}
	if in.predates("3.26") || (in.version() == nil && !f.accounts[in.namespace+"/"+calicoCNIAccount]) {
		return in.account, true
	}
	return calicoCNIAccount, true
}
