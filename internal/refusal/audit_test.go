package refusal

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"
)

// FuzzScan reaches only the refusals of an audit log, and not its other outcomes.
func FuzzReadAudited(f *testing.F) {
	const user = `{"auditID":"1","verb":"create","requestURI":"/x","userAgent":"a/1","sourceIPs":["fe80::1%a"],` +
		`"user":{"username":"jo","extra":{"authentication.kubernetes.io/pod-name":["p"]}},`
	for _, seed := range []string{
		audit, `{"log":` + strconv.Quote(audit) + "}",
		`{"auditID":"1","responseStatus":{"code":401}}`,
		`{"auditID":"1","impersonatedUser":{"username":"a\u001b","groups":["\u202e"]},"responseStatus":{"code":401}}`,
		user + `"annotations":{"authentication.k8s.io/stale-token":"x"}}`,
		`{"auditID":"1","user":{"username":"jo","groups":["a\u001b"]},"annotations":{"authentication.k8s.io/stale-token":"x"}}`,
		user + `"responseStatus":{"code":403,"message":"admission webhook \"a.b\" denied"},"annotations":{"authorization.k8s.io/decision":"allow"}}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		a, isEvent := ReadAudited(line)
		if !isEvent || a.Outcome == "" {
			return
		}
		text := fmt.Sprint(a.User, a.Groups, a.Request, a.Program, a.Source, a.Pod, a.RefusedBy)
		if !slices.Contains(Outcomes(), a.Outcome) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("unsafe to print: %#v", a)
		}
	})
}
