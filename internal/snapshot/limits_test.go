package snapshot

import (
	"strings"
	"testing"
)

const maxListLength = 500_000

func TestLongListsAreRefusedBeforeTheyAreDecoded(t *testing.T) {
	list := func(entry string, n int) string { return "[" + strings.Repeat(entry+",", n-1) + entry + "]" }
	const tooLong = "too large a snapshot: a list has more than the limit of 500000 entries"
	for name, c := range map[string]struct{ fields, want string }{
		"empty results":           {`"results":` + list("{}", maxListLength+1), tooLong},
		"entries of another type": {`"needs":` + list("0", maxListLength+1), tooLong},
		"an inner list":           {`"subjects":[{"rules":` + list("{}", maxListLength+1) + "}]", tooLong},
		"many shorter lists":      {`"subjects":` + list(`{"rules":`+list("0", maxListLength)+"}", 9), "4000000 entries in all"},
		"a list at the limit":     {`"namespaces":` + list(`""`, maxListLength), ""},
		"a list within a string":  {`"node":"\\\"` + list("0", maxListLength+1) + `"`, ""},
	} {
		_, err := Read(strings.NewReader(`{"kind":"kube-auth-exporter snapshot","version":1,` + c.fields + "}"))
		if (err == nil) != (c.want == "") || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestReadSaysWhyNot(t *testing.T) {
	for content, want := range map[string]string{
		`{"kind": "kube-auth-exporter snapshot", "version": 2, "subjects": 5}`: "upgrade the exporter",
		`{"kind": "kube-auth-exporter snapshot", "version": 1, "subjects": 5}`: "damaged",
		`{"kind": "kube-auth-exporter snapshot", "vers`:                        "not a complete snapshot",
		`{"version": 1, "results": []}`:                                        "not a snapshot",
	} {
		if _, err := Read(strings.NewReader(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}
