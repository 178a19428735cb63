package openshift

import (
	"fmt"
	"strings"
	"testing"
)

func TestMissingIn(t *testing.T) {
	const installer = "InstallerControllerDegraded: missing required resources: "
	for message, want := range map[string]string{
		installer + "secrets: a": "[Secret n/a]",
		installer + "[configmaps: a,b, configmaps: c-1, secrets: d-1,d-1]":           "[ConfigMap n/a ConfigMap n/b ConfigMap n/c-1 Secret n/d-1]",
		installer + "secrets: a\nRevisionControllerDegraded: secret \"b\" not found": "[Secret n/a Secret n/b]",
		`RevisionControllerDegraded: configmaps "b" not found`:                       "[ConfigMap n/b]",
		installer + "secrets: ../x,$(id),<b>,ok":                                     "[Secret n/ok]",
		// Other controllers report on other namespaces.
		`ConfigObservationDegraded: secret "idp" not found`: "[]",
	} {
		if got := fmt.Sprint(missingIn(message, "n")); got != want {
			t.Errorf("missingIn(%q) = %s, want %s", message, got, want)
		}
	}

	var names []string
	for i := range 1000 {
		names = append(names, fmt.Sprint("s", i))
	}
	if got := len(missingIn(installer+"secrets: "+strings.Join(names, ","), "n")); got != maxMissing {
		t.Errorf("got %d objects, want %d", got, maxMissing)
	}
}
