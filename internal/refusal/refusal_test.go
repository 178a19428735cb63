package refusal

import (
	"slices"
	"strconv"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestFind(t *testing.T) {
	const calico = `connection is unauthorized: clusterinformations.crd.projectcalico.org "default" is forbidden: ` +
		`User "system:node" cannot get resource "clusterinformations" in API group "crd.projectcalico.org" at the cluster scope`
	const status = `pods "a-1" is forbidden: User "jane doe" cannot patch resource "pods/status" in API group "" in the namespace "n": RBAC: role "r" not found`
	first := Refusal{"system:node", report.Request{Verb: "get", APIGroup: "crd.projectcalico.org", Resource: "clusterinformations", Name: "default"}}
	second := Refusal{"jane doe", report.Request{Verb: "patch", Resource: "pods/status", Namespace: "n", Name: "a-1"}}
	for text, want := range map[string][]Refusal{
		calico:                               {first},
		strconv.Quote(status):                {second},
		strconv.Quote(strconv.Quote(calico)): {first},
		calico + "\n" + status:               {first, second},
		`plugin "x" failed: nodes is forbidden: User "u" cannot list resource "nodes" in API group "" at the cluster scope`: {{"u", report.Request{Verb: "list", Resource: "nodes"}}},
		`forbidden: User "u" cannot get path "/healthz"`:                                                                    {{"u", report.Request{Verb: "get", Resource: "/healthz"}}},

		`User "u" cannot get resource "pods" in API group "" in the namespace "kube-sy`: nil,
		`User "u" cannot get resource "*" in API group "*" at the cluster scope`:        nil,
		`pods "a" is forbidden: exceeded quota`:                                         nil,
	} {
		if got := Find(text); !slices.Equal(got, want) {
			t.Errorf("Find(%s) = %v, want %v", text, got, want)
		}
	}
}

func TestSubject(t *testing.T) {
	for user, want := range map[string][]string{
		"system:node":                  {"system:nodes"},
		"system:node:a":                {"system:nodes"},
		"system:node-problem-detector": nil,
	} {
		if got := (Refusal{User: user}).Subject().Groups; !slices.Equal(got, want) {
			t.Errorf("groups of %s = %v, want %v", user, got, want)
		}
	}
}
