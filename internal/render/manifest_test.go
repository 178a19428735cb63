package render

import (
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestANodesRoutineRefusalIsFlagged(t *testing.T) {
	request := report.Request{Verb: "get", Resource: "configmaps", Namespace: "shop", Name: "web"}
	for user, flagged := range map[string]bool{"system:node:a": true, "jane": false} {
		cautions := Cautions(&report.Report{Grants: []report.Grant{{User: user, Request: request}}})
		if strings.Contains(strings.Join(cautions, ""), "may be correct") != flagged {
			t.Errorf("for %s, got %q", user, cautions)
		}
	}
}
