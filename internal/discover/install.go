package discover

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

const calicoCNIAccount = "calico-cni-plugin"

// env returns an environment variable of the container. known is false if its value comes from another object.
func (in install) env(name string) (value string, known bool) {
	for _, variable := range slices.Backward(in.container.Env) {
		switch from := variable.ValueFrom; {
		case variable.Name != name:
		case from == nil:
			return variable.Value, true
		case from.FieldRef != nil && from.FieldRef.FieldPath == "spec.serviceAccountName":
			return in.Account, true
		case from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace":
			return in.Namespace, true
		default:
			return "", false
		}
	}
	return "", true
}

// flag returns the last value of a flag. known is false if the value refers to a variable that is not known.
func (in install) flag(name string) (value string, known bool) {
	if values := in.flags(name); len(values) > 0 {
		value = values[len(values)-1]
	}
	return value, !strings.Contains(value, "$(")
}

// flags returns each value of a flag, with the variables that are known filled in.
func (in install) flags(name string) []string {
	var values []string
	args := in.container.Args
	for i, arg := range args {
		flag, value, hasValue := strings.Cut(arg, "=")
		switch {
		case flag != "--"+name && flag != "-"+name:
			continue
		case hasValue:
		case i+1 < len(args) && !strings.HasPrefix(args[i+1], "-"):
			value = args[i+1]
		default:
			value = "true"
		}
		for _, variable := range in.container.Env {
			if text, known := in.env(variable.Name); known {
				value = strings.ReplaceAll(value, "$("+variable.Name+")", text)
			}
		}
		values = append(values, value)
	}
	return values
}

func isFalse(text string) bool {
	value, err := strconv.ParseBool(text)
	return err == nil && !value
}

// meets reports whether a condition about a workload holds for an install.
func (s *Settings) meets(in install, condition config.Condition) bool {
	if condition == config.WhenClusterDNS {
		return in.clusterDNS
	}
	i := slices.IndexFunc(s.conditions, func(c profile.Condition) bool { return c.Name == condition })
	return i >= 0 && in.has(s.conditions[i].If)
}

// has reports whether the workload has all of settings.
func (in install) has(settings []config.Setting) bool {
	return !slices.ContainsFunc(settings, func(setting config.Setting) bool { return !in.hasSetting(setting) })
}

func (in install) hasSetting(setting config.Setting) bool {
	value, known := in.Pod.Labels[setting.Label], true
	if setting.Flag != "" {
		value, known = in.flag(setting.Flag)
	} else if setting.Env != "" {
		value, known = in.env(setting.Env)
	}
	list := strings.Split(strings.Join(append(in.flags(setting.Flag), value), ","), ",")
	if setting.Has != "" && !slices.Contains(list, setting.Has) {
		return false
	}
	if setting.Lacks != "" && (!known || mayHave(list, setting.Lacks)) {
		return false
	}
	if !known {
		return setting.Is == nil
	}
	return (setting.Is == nil || slices.Contains(setting.Is, value)) && !slices.Contains(setting.IsNot, value)
}

// mayHave reports whether list holds value, or an unknown variable that might. It ignores case and spaces,
// since a program reads "Gate = False" as "Gate=false".
func mayHave(list []string, value string) bool {
	plain := func(text string) string { return strings.ReplaceAll(text, " ", "") }
	return slices.ContainsFunc(list, func(item string) bool {
		return strings.Contains(item, "$(") || strings.EqualFold(plain(item), plain(value))
	})
}

// namespaceFrom reads a namespace from the workload. ok is false if the request is
// never made, or if its namespace is not known.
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
		return in.Namespace, true
	}
}

// nameFrom reads an object's name from the workload. ok is false if there is no
// such object, or if its name is not known.
func (f facts) nameFrom(resolver config.NameResolver, in install) (name string, ok bool) {
	switch {
	case slices.Contains(f.traits.HostDecides, resolver):
		return "", false
	case resolver == config.NameOfWebhookCA:
		return in.webhookCA()
	default:
		return f.calicoCNIAccount(in)
	}
}

// webhookCA returns the name of the Secret in which cert-manager's webhook keeps its CA.
func (in install) webhookCA() (string, bool) {
	if name, known := in.flag("dynamic-serving-ca-secret-name"); name != "" {
		namespace, _ := in.flag("dynamic-serving-ca-secret-namespace")
		return name, known && cmp.Or(namespace, in.Namespace) == in.Namespace
	}
	certificate, _ := in.flag("tls-cert-file")
	file, _ := in.flag("config")
	return in.Name + "-ca", certificate == "" && file == ""
}

// calicoCNIAccount returns the account whose token calico-node writes for the CNI plugin.
func (f facts) calicoCNIAccount(in install) (string, bool) {
	if manages, _ := in.env("CALICO_MANAGE_CNI"); isFalse(manages) {
		return "", false
	}
	if name, known := in.env("CALICO_CNI_SERVICE_ACCOUNT"); name != "" || !known {
		return name, known
	}
	hasAccount := f.accounts[rbac.Ref{Namespace: in.Namespace, Name: calicoCNIAccount}] != nil
	if in.predates("3.26") || (in.version() == nil && !hasAccount) {
		return in.Account, true
	}
	return calicoCNIAccount, true
}
