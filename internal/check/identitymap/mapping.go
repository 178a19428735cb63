package identitymap

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const nodesImpact = "Nodes without an access entry cannot log in, and their pods are evicted."

// ConfigMap refers to the aws-auth ConfigMap.
func ConfigMap() kube.Ref {
	return kube.Ref{Kind: kube.ConfigMap, Namespace: "kube-system", Name: "aws-auth"}
}

// mapping is an entry of mapRoles or mapUsers.
type mapping struct {
	RoleARN  string   `json:"rolearn,omitempty"`
	UserARN  string   `json:"userarn,omitempty"`
	Username string   `json:"username"`
	Groups   []string `json:"groups"`
}

// arn is in lower case, as the authenticator compares it.
func (m mapping) arn() string { return strings.ToLower(cmp.Or(m.RoleARN, m.UserARN)) }

func (m mapping) isNode() bool {
	return m.RoleARN != "" && rbac.Subject{User: m.Username, Groups: m.Groups}.IsNode()
}

// parse reads a list as the authenticator does, by way of JSON.
func parse(list []byte) (mappings []mapping, parses bool) {
	text, err := yaml.ToJSON(list)
	if err != nil || json.Unmarshal(text, &mappings) != nil {
		return nil, false
	}
	return mappings, true
}

// Compare says who would be locked out if the ConfigMap's data went from before to after.
// administrators are the subjects that the cluster's bindings make administrators, before or after the change.
func Compare(before, after map[string]string, administrators []rbac.Subject) []report.Result {
	var results []report.Result
	var old, kept []mapping
	for _, key := range []string{"mapRoles", "mapUsers"} {
		was, _ := parse([]byte(before[key]))
		now, parses := parse([]byte(after[key]))
		if !parses && after[key] != before[key] {
			now, results = was, append(results, report.Result{
				Key: keyOf(key), Status: report.Failing, Reason: report.ReasonMalformed,
				Message: fmt.Sprintf("%s in %s would not be a YAML list of mappings, so it would map no one.", key, ConfigMap()),
				Impact:  "Every node and person that it maps is locked out, unless they have an access entry.",
				Fix: report.Advise("Check its indentation. " +
					"Each entry starts with a dash, and has a rolearn or userarn, a username, and a list of groups."),
			})
		}
		old, kept = append(old, was...), append(kept, now...)
	}

	isAdministrator := func(m mapping) bool {
		names := &rbac.Binding{Users: []string{m.Username}, Groups: m.Groups}
		isMaster := slices.Contains(m.Groups, "system:masters")
		return m.arn() != "" && (isMaster || slices.ContainsFunc(administrators, names.Names))
	}
	if lost := dropped(old, kept, mapping.isNode); len(lost) > 0 {
		results = append(results, lostResult("nodes", report.Failing, nodesImpact, lost))
	}
	const lockedOut = "They can no longer administer the cluster, unless they have an access entry."
	switch lost := dropped(old, kept, isAdministrator); {
	case len(lost) == 0:
	case !slices.ContainsFunc(kept, isAdministrator):
		results = append(results, lostResult("administrators", report.Failing, lockedOut+" No other is mapped.", lost))
	case slices.ContainsFunc(lost, func(m mapping) bool { return m.RoleARN != "" }):
		results = append(results, lostResult("administrators", report.Warning, lockedOut, lost))
	default: // An IAM user is one person, and people leave.
		left := lostResult("administrators", report.OK, "", lost)
		results = append(results, report.Result{Key: left.Key, Status: report.OK, Message: left.Message})
	}
	return results
}

// dropped returns the mappings in old that are of a kind, and whose ARN is not of that kind in kept.
func dropped(old, kept []mapping, isOfKind func(mapping) bool) []mapping {
	stays := map[string]bool{}
	for _, m := range kept {
		stays[m.arn()] = isOfKind(m) // Of two entries for one ARN, the later counts.
	}
	return slices.DeleteFunc(slices.Clone(old), func(m mapping) bool { return !isOfKind(m) || stays[m.arn()] })
}

func listARNs(mappings []mapping) string {
	return report.List(mappings, func(m mapping) string { return cmp.Or(m.RoleARN, m.UserARN) })
}

func lostResult(kind string, status report.Status, impact string, lost []mapping) report.Result {
	entries, _ := json.Marshal(lost) // They hold only strings.
	return report.Result{
		Key: keyOf(kind), Status: status, Reason: report.ReasonMissing, Impact: impact,
		Message: fmt.Sprintf("%s would no longer map these to %s: %s.", ConfigMap(), kind, listARNs(lost)),
		Fix: report.Advise("Keep these entries: " + string(entries)).
			And(report.Advise("If they are no longer in use, or have access entries, accept this.")),
	}
}
