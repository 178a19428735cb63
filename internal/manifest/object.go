package manifest

import (
	"cmp"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubejson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/extension"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Object is a manifest that affects access or trust. At most one of the fields from Role on is set.
type Object struct {
	ID
	At report.Position
	// Meta has its labels and annotations.
	Meta metav1.ObjectMeta
	// IsPartial is set for a role that has no field rules, a binding that has no field subjects,
	// or an account that has no field automountServiceAccountToken.
	IsPartial bool

	Role     *rbac.Role
	Binding  *rbac.Binding
	Workload *kube.Workload
	Account  *kube.Account
	// Data is the data of the ConfigMap aws-auth.
	Data map[string]string
	// Backends are those of a webhook configuration or an APIService, unless an injector fills in their caBundle.
	Backends []extension.Backend
	// Chains are the certificates under each key of a Secret.
	Chains [][]*x509.Certificate
}

// Kinds that are looked up by name.
const (
	Namespace      = "Namespace"
	ServiceAccount = "ServiceAccount"
)

// AWSAuth is the ConfigMap in which EKS maps IAM identities to users and groups.
func AWSAuth() ID { return ID{Kind: "ConfigMap", Namespace: metav1.NamespaceSystem, Name: "aws-auth"} }

// decode returns nil for a kind that does not matter, and for an object whose name is generated.
func decode(h head, namespace string, content []byte) (*Object, error) {
	o := &Object{ID: ID{Kind: h.Kind, Namespace: cmp.Or(h.Metadata.Namespace, namespace), Name: h.Metadata.Name}}
	var fill func([]byte, metav1.ObjectMeta) error
	switch h.GroupVersionKind().GroupKind().String() {
	case "ClusterRole.rbac.authorization.k8s.io", "Role.rbac.authorization.k8s.io":
		fill = o.fillRole
	case "ClusterRoleBinding.rbac.authorization.k8s.io", "RoleBinding.rbac.authorization.k8s.io":
		fill = o.fillBinding
	case "Deployment.apps", "DaemonSet.apps", "StatefulSet.apps", "CronJob.batch",
		"Deployment.extensions", "DaemonSet.extensions":
		fill = o.fillWorkload
	case "MutatingWebhookConfiguration.admissionregistration.k8s.io",
		"ValidatingWebhookConfiguration.admissionregistration.k8s.io",
		"APIService.apiregistration.k8s.io":
		fill, o.Namespace = o.fillBackends, ""
	case "Secret":
		fill = o.fillChains
	case ServiceAccount:
		fill = o.fillAccount
	case "ConfigMap":
		if o.ID != AWSAuth() {
			return nil, nil
		}
		fill = o.fillData
	case Namespace:
		fill = func([]byte, metav1.ObjectMeta) error { return nil }
	default:
		return nil, nil
	}
	if strings.HasPrefix(h.Kind, "Cluster") || h.Kind == Namespace {
		o.Namespace = ""
	}
	var partial metav1.PartialObjectMetadata
	if err := kubejson.Unmarshal(content, &partial); err != nil {
		return nil, err
	}
	meta := partial.ObjectMeta
	meta.Namespace = o.Namespace
	if meta.Name == "" && meta.GenerateName == "" {
		return nil, errors.New("it has no name")
	}
	if meta.Name == "" {
		return nil, nil
	}
	o.Meta = metav1.ObjectMeta{Labels: meta.Labels, Annotations: meta.Annotations}
	err := fill(content, meta)
	// Helm does not validate a hook that it does not run, such as a test.
	if l := Helm.LifecycleOf(meta); err != nil && !l.OnInstall && !l.OnUpgrade {
		return nil, nil
	}
	return o, err
}

func (o *Object) fillRole(content []byte, meta metav1.ObjectMeta) error {
	var role rbacv1.ClusterRole // A Role has the same fields, in every version.
	err := kubejson.Unmarshal(content, &role)
	if o.Namespace != "" {
		role.AggregationRule = nil
	}
	o.Role, o.IsPartial = rbac.NewRole(&meta, role.Rules, role.AggregationRule), role.Rules == nil
	return cmp.Or(err, checkRendered(fmt.Sprintf("%q", role.Rules)))
}

func (o *Object) fillBinding(content []byte, meta metav1.ObjectMeta) error {
	var binding rbacv1.RoleBinding
	if err := kubejson.Unmarshal(content, &binding); err != nil {
		return err
	}
	ref := binding.RoleRef
	if ref.Name == "" || (ref.Kind != "ClusterRole" && (ref.Kind != "Role" || o.Namespace == "")) {
		return errors.New("its roleRef names no role that it could bind")
	}
	lacksNamespace := func(s rbacv1.Subject) bool { return s.Kind == rbacv1.ServiceAccountKind && s.Namespace == "" }
	if o.Namespace == "" && slices.ContainsFunc(binding.Subjects, lacksNamespace) {
		return errors.New("a service account among its subjects has no namespace, which the API server refuses")
	}
	o.Binding, o.IsPartial = rbac.NewBinding(&meta, binding.RoleRef, binding.Subjects), binding.Subjects == nil
	return checkRendered(slices.Concat(o.Binding.Users, o.Binding.Groups, []string{ref.Name})...)
}

func (o *Object) fillWorkload(content []byte, _ metav1.ObjectMeta) error {
	object := map[string]runtime.Object{
		"Deployment": &appsv1.Deployment{}, "DaemonSet": &appsv1.DaemonSet{},
		"StatefulSet": &appsv1.StatefulSet{}, "CronJob": &batchv1.CronJob{},
	}[o.Kind]
	if err := kubejson.Unmarshal(content, object); err != nil {
		return err
	}
	object.(metav1.Object).SetNamespace(o.Namespace)
	if o.Workload = kube.WorkloadOf(object, kube.AnyImage); o.Workload.Pod == nil {
		return errors.New("it has no container")
	}
	return checkRendered(append([]string{o.Workload.Account}, o.Workload.Images...)...)
}

func (o *Object) fillAccount(content []byte, _ metav1.ObjectMeta) error {
	var account corev1.ServiceAccount
	err := kubejson.Unmarshal(content, &account)
	o.Account, o.IsPartial = kube.AccountOf(&account), account.AutomountServiceAccountToken == nil
	return err
}

func (o *Object) fillData(content []byte, _ metav1.ObjectMeta) error {
	configMap := corev1.ConfigMap{Data: map[string]string{}}
	err := kubejson.Unmarshal(content, &configMap)
	o.Data = configMap.Data
	return err
}

func (o *Object) fillBackends(content []byte, meta metav1.ObjectMeta) (err error) {
	for key := range meta.Annotations {
		if strings.HasPrefix(key, "cert-manager.io/inject-") || strings.HasSuffix(key, "/inject-cabundle") {
			return nil
		}
	}
	o.Backends, err = extension.Declared(o.Kind, content)
	return err
}

func (o *Object) fillChains(content []byte, _ metav1.ObjectMeta) error {
	var secret struct {
		Data       map[string]string `json:"data"`
		StringData map[string]string `json:"stringData"`
	}
	_ = kubejson.Unmarshal(content, &secret) // A value that does not decode is not a certificate.
	values := slices.Sorted(maps.Values(secret.StringData))
	for _, encoded := range slices.Sorted(maps.Values(secret.Data)) {
		value, _ := base64.StdEncoding.DecodeString(encoded)
		values = append(values, string(value))
	}
	for _, value := range values {
		if bundle, _ := pki.Parse([]byte(value)); len(bundle.Certificates) > 0 {
			o.Chains = append(o.Chains, bundle.Certificates)
		}
	}
	return nil
}

// checkRendered returns an error if any of names holds a template placeholder.
func checkRendered(names ...string) error {
	if slices.ContainsFunc(names, placeholder.MatchString) {
		return errors.New("a name in it has not been filled in")
	}
	return nil
}
