package profile

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// stockLines is written by make generate-stock. As a string it needs no init,
// and its pages stay on disk in a process that never calls StockOf.
//
//go:embed stock.jsonl
var stockLines string

// Stock is the RBAC that Kubernetes ships in one minor version.
type Stock struct {
	// Minor is the version that this was recorded from. If the one asked for was
	// not recorded, it is the nearest older one, or else the oldest.
	Minor    int
	IsNewest bool
	Roles    []StockRole
	Bindings []StockBinding
}

// StockRole is a ClusterRole, or a Role if it has a Namespace. Its Rules are those with the default feature
// gates. An aggregated role has none.
type StockRole struct {
	rbacv1.ClusterRole
	Kubeadm bool
	// Gated are exactly the requests of Rules that a feature gate can take
	// away: all of Rules if the whole role is gated.
	Gated []rbacv1.PolicyRule
	// Forms are its rules in each recorded minor up to this one.
	Forms map[int][]rbacv1.PolicyRule
}

// StockBinding is a ClusterRoleBinding, or a RoleBinding if it has a Namespace.
type StockBinding struct {
	rbacv1.ClusterRoleBinding
	Kubeadm, Gated bool
}

// stockLine is one version of one object, as tools/stockgen writes it.
type stockLine struct {
	Kind, Namespace, Name, By string
	Minors                    []int
	Gated                     bool
	Labels, Annotations       map[string]string
	AggregationRule           *rbacv1.AggregationRule
	Rules, GatedRules         []rbacv1.PolicyRule
	RoleRef                   rbacv1.RoleRef
	Subjects                  []rbacv1.Subject
}

// NewestMinor returns the newest version that was recorded.
func NewestMinor() (int, error) {
	stock, err := StockOf(math.MaxInt)
	return stock.Minor, err
}

// StockOf returns the RBAC of Kubernetes 1.minor. Each call decodes it anew,
// so the caller owns the result.
func StockOf(minor int) (Stock, error) {
	var lines []stockLine
	var recorded []int
	for text := range strings.Lines(stockLines) {
		var line stockLine
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			return Stock{}, fmt.Errorf("stock.jsonl:%d: %w", len(lines)+1, err)
		}
		lines, recorded = append(lines, line), append(recorded, line.Minors...)
	}
	stock := Stock{Minor: slices.Min(recorded)}
	for _, m := range recorded {
		if m <= minor {
			stock.Minor = max(stock.Minor, m)
		}
	}
	stock.IsNewest = stock.Minor == slices.Max(recorded)
	forms := map[[2]string]map[int][]rbacv1.PolicyRule{}
	for _, line := range lines {
		id := [2]string{line.Namespace, line.Name}
		if forms[id] == nil {
			forms[id] = map[int][]rbacv1.PolicyRule{}
		}
		for _, m := range line.Minors {
			if m <= stock.Minor && strings.HasSuffix(line.Kind, "Role") {
				forms[id][m] = line.Rules
			}
		}
		if slices.Contains(line.Minors, stock.Minor) {
			stock.add(line, forms[id])
		}
	}
	return stock, nil
}

func (s *Stock) add(line stockLine, forms map[int][]rbacv1.PolicyRule) {
	kind := metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: line.Kind}
	meta := metav1.ObjectMeta{
		Namespace: line.Namespace, Name: line.Name, Labels: line.Labels, Annotations: line.Annotations,
	}
	kubeadm := line.By == "kubeadm"
	if !kubeadm {
		// All of the API server's objects have these, so the file leaves them out.
		meta.Labels = map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"}
		meta.Annotations = map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"}
		maps.Copy(meta.Labels, line.Labels)
		maps.Copy(meta.Annotations, line.Annotations)
	}
	if strings.HasSuffix(line.Kind, "Binding") {
		binding := rbacv1.ClusterRoleBinding{TypeMeta: kind, ObjectMeta: meta, RoleRef: line.RoleRef, Subjects: line.Subjects}
		s.Bindings = append(s.Bindings, StockBinding{ClusterRoleBinding: binding, Kubeadm: kubeadm, Gated: line.Gated})
		return
	}
	role := rbacv1.ClusterRole{TypeMeta: kind, ObjectMeta: meta, Rules: line.Rules, AggregationRule: line.AggregationRule}
	if line.Gated {
		line.GatedRules = role.DeepCopy().Rules
	}
	s.Roles = append(s.Roles, StockRole{ClusterRole: role, Kubeadm: kubeadm, Gated: line.GatedRules, Forms: forms})
}
