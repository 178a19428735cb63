package refusal

import (
	"slices"
	"strconv"
	"strings"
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
		`plugin "x" failed: nodes is forbidden: User "u" cannot list resource "nodes" in API group "" at the cluster scope`:      {{"u", report.Request{Verb: "list", Resource: "nodes"}}},
		`forbidden: User "u" cannot get path "/healthz"`:                                                                         {{"u", report.Request{Verb: "get", Resource: "/healthz"}}},
		`User "u" cannot update deployments.apps/scale in the namespace "n". (put x)`:                                            {{"u", report.Request{Verb: "update", APIGroup: "apps", Resource: "deployments/scale", Namespace: "n"}}},
		`User "u" cannot list all nodes in the cluster`:                                                                          {{"u", report.Request{Verb: "list", Resource: "nodes"}}},
		strconv.Quote(`User "R&amp;D\\jo" cannot list nodes at the cluster scope`):                                               {{`R&D\jo`, report.Request{Verb: "list", Resource: "nodes"}}},
		strconv.Quote(strings.ReplaceAll(calico, `"`, `\u0022`)):                                                                 {first},
		`Forbidden (user=u, verb=get, resource=nodes, subresource=proxy)`:                                                        {{"u", report.Request{Verb: "get", Resource: "nodes/proxy"}}},
		`Forbidden (user=u, verb=get, resource=nodes, subresource(s)=[pods proxy])`:                                              {{"u", report.Request{Verb: "get", Resource: "nodes/pods"}}},
		`"Forbidden" user="u" verb="get" resource="nodes" subresource="proxy"`:                                                   {{"u", report.Request{Verb: "get", Resource: "nodes/proxy"}}},
		strconv.Quote(`"Forbidden" user="u" verb="get" resource="nodes" subresource(s)=["pods","proxy"]`):                        {{"u", report.Request{Verb: "get", Resource: "nodes/pods"}}},
		`secrets "s" is forbidden: User "u" cannot get secrets in the namespace "n": User "u" cannot get secrets in project "n"`: {{"u", report.Request{Verb: "get", Resource: "secrets", Namespace: "n", Name: "s"}}},

		`ame" is forbidden: User "u" cannot get resource "secrets" in API group "" at the cluster scope`: nil,
		`User "\x1b[2J" cannot list nodes at the cluster scope`:                                          nil,
		`User "$(NODE_NAME)" cannot list nodes at the cluster scope`:                                     nil,
		`User "u" cannot get path "/*"`:                                                                  nil,
		`User "u" cannot get resource "pods" in API group "" in the namespace "kube-sy`:                  nil,
		`User "u" cannot get resource "*" in API group "*" at the cluster scope`:                         nil,
		`pods "a" is forbidden: exceeded quota`:                                                          nil,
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

func TestFindRejection(t *testing.T) {
	const prefix = `"Unable to authenticate the request" err="`
	id := report.CertificateID{Serial: "42", AuthorityKeyID: "0A:FF"}
	for line, want := range map[string]Rejection{
		prefix + `[x509: certificate signed by unknown authority, verifying certificate SN=42, SKID=, AKID=0A:FF failed: x509: certificate specifies an incompatible key usage]"`: {id, report.ReasonWrongUsage},
		prefix + `verifying certificate SN=42, SKID=, AKID=0A:FF failed: x509: certificate has expired or is not yet valid: current time A is before B"`:                          {id, report.ReasonNotYetValid},
		`Unable to authenticate the request due to an error: x509: certificate has expired or is not yet valid`:                                                                   {Reason: report.ReasonExpired},

		prefix + `verifying certificate SN=42, SKID=, AKID=0A:F`:                                                       {},
		prefix + `[invalid bearer token, Post https://tokens.example: x509: certificate signed by unknown authority]"`: {},
		`failed to list nodes: x509: certificate signed by unknown authority`:                                          {},
	} {
		if got, _ := findRejection(line); got != want {
			t.Errorf("findRejection(%s) = %v, want %v", line, got, want)
		}
	}
}

func TestReadAuditedInShippersThatSortKeys(t *testing.T) {
	const event = `{"annotations":{"authorization.k8s.io/decision":"forbid"},"auditID":"1","kind":"Event","requestURI":"/metrics","user":{"groups":["g"],"username":"u"},"verb":"get"}`
	for _, line := range []string{
		event, "node-1 audit {x}: " + event, strconv.Quote(strconv.Quote(event)), `{"log":` + strconv.Quote(event+"\n") + `}`,
		`{"@timestamp":"x","kubernetes":{"audit":` + event + `}}`,
	} {
		if got, ok := ReadAudited([]byte(line)); !ok || got.User != "u" || !slices.Equal(got.Groups, []string{"g"}) {
			t.Errorf("ReadAudited(%s) = %+v", line, got)
		}
	}
}
