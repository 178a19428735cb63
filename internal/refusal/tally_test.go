package refusal

import (
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	message = `pods "web" is forbidden: User "jo" cannot get resource "pods/log" in API group "" in the namespace "shop"`
	audit   = `{"kind":"Event","auditID":"1","stage":"ResponseComplete","requestURI":"/api/v1/pods?fieldSelector=a%3Db","verb":"watch",` +
		`"user":{"username":"admin"},"impersonatedUser":{"username":"jo","groups":["dev"]},"objectRef":{"resource":"pods"},` +
		`"annotations":{"authorization.k8s.io/decision":"forbid"}}`
	rejection = `verifying certificate SN=7, SKID=, AKID=AB failed: x509: certificate signed by unknown authority`
)

func scan(t testing.TB, lines ...string) *Tally {
	t.Helper()
	var tally Tally
	if err := tally.Scan(strings.NewReader(strings.Join(lines, "\n"))); err != nil {
		t.Fatal(err)
	}
	return &tally
}

func refusalOf(user, name string) string {
	return strings.NewReplacer(`"jo"`, strconv.Quote(user), `"web"`, strconv.Quote(name)).Replace(message)
}

func TestEveryWrappingIsOneRefusal(t *testing.T) {
	got := scan(t,
		"E0101 10:00:00.1 1 reflector.go:1] failed: "+message+"\r",
		`Jan 01 10:00:00 host kubelet[1]: "Failed" err=`+strconv.Quote("sync: "+strconv.Quote(message)),
		"  Warning  Failed  1s  kubelet  "+message+", and again: "+message,
		strings.Replace(message, "forbidden", "\x1b[01;31m\x1b[Kforbidden\x1b[m\x1b[K", 1),
		message+strings.Repeat(" ", MaxLine)+message,
		"all is well, and cannot be better",
		strings.Replace(audit, "ResponseComplete", "ResponseStarted", 1),
		audit,
		`{"log":`+strconv.Quote(audit)+`}`,
		rejection, rejection,
	)
	want := []*Refused{
		{Refusal: Refusal{User: "jo", Request: report.Request{Verb: "get", Resource: "pods/log", Namespace: "shop", Name: "web"}}, Count: 4},
		{Refusal: Refusal{User: "jo", Request: report.Request{Verb: "watch", Resource: "pods", FieldSelector: "a=b"}}, Groups: []string{"dev"}, Count: 2},
	}
	if diff := cmp.Diff(want, got.Refused); diff != "" {
		t.Error(diff)
	}
	if got.Lines != 11 || got.Skipped != 2 || len(got.Rejected) != 1 || got.Rejected[0].Count != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestCSVIsRead(t *testing.T) {
	for _, line := range []string{message, strconv.Quote(message), audit, strconv.Quote(audit)} {
		got, want := scan(t, `2026-01-01,"`+strings.ReplaceAll(line, `"`, `""`)+`",kubelet`), scan(t, line)
		if diff := cmp.Diff(want.Refused, got.Refused); diff != "" || len(got.Refused) != 1 || got.Unparsed > 0 {
			t.Errorf("%s: %d unparsed\n%s", line, got.Unparsed, diff)
		}
	}
}

func TestARefusalThatCannotBeReadIsNamed(t *testing.T) {
	const healthy = `pods "a" is forbidden: exceeded quota: cannot be helped`
	for _, unparsable := range []string{
		strings.Repeat(" ", MaxLine) + message, message[:len(message)-9], audit[:len(audit)-1], message + "; " + refusalOf("al", "x")[:80],
	} {
		if got := scan(t, message, healthy, unparsable, message); !slices.Equal(got.UnparsedAt, []int{3}) {
			t.Errorf("%.200q: got lines %v", strings.TrimSpace(unparsable), got.UnparsedAt)
		}
	}
	words := strings.Split(message, " ")
	for i := 1; i < len(words); i++ {
		if got := scan(t, strings.Join(words[:i], " "), "  "+strings.Join(words[i:], " ")); got.Unparsed == 0 && len(got.Refused) == 0 {
			t.Errorf("folded before %s, it is passed over", words[i])
		}
	}
}

func TestANoisyClientHidesNoOther(t *testing.T) {
	var lines []string
	for i := range 2 * MaxEntries {
		lines = append(lines, refusalOf(fmt.Sprint("system:node:", i), "web"))
	}
	got := scan(t, append(lines, message)...)
	if len(got.Refused) != MaxAlike+1 || got.Refused[MaxAlike].User != "jo" || got.Omitted != len(lines)-MaxAlike {
		t.Errorf("%d entries, %d omitted", len(got.Refused), got.Omitted)
	}
}

func TestEntriesDoNotHoldTheirLines(t *testing.T) {
	log, writer := io.Pipe()
	go func() {
		padding := strings.Repeat("-", 32<<10)
		for i := range MaxEntries + 1 {
			fmt.Fprintln(writer, refusalOf(fmt.Sprint(i), "web"), padding)
		}
		writer.Close()
	}()
	var tally Tally
	if err := tally.Scan(log); err != nil {
		t.Fatal(err)
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	if memory.HeapAlloc > 16<<20 || tally.Omitted != 1 {
		t.Errorf("%d entries hold %d MiB, with %d omitted", len(tally.Refused), memory.HeapAlloc>>20, tally.Omitted)
	}
}

func FuzzScan(f *testing.F) {
	for _, seed := range []string{
		message, strconv.Quote(message), audit, strconv.Quote(audit), rejection,
		`User "u" cannot get path "/x"`, `User "u" cannot list pods.a/b in project "p"`, `Forbidden (user=u, verb=get, resource=nodes, subresource=log)`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, log string) {
		for _, r := range scan(t, log).Refused {
			q := r.Request
			if strings.ContainsFunc(fmt.Sprint(r.User, r.Groups, q), func(r rune) bool { return !unicode.IsPrint(r) }) ||
				strings.Contains(q.Verb+q.APIGroup+q.Resource+q.Namespace, "*") || q.Verb == "" || q.Resource == "" || r.User == "" {
				t.Errorf("unsafe to print or grant: %#v", r)
			}
		}
	})
}

// FuzzRoundTrip formats a refusal as the API server does. It must be read as that
// very request, under any number of escapes, or not at all.
func FuzzRoundTrip(f *testing.F) {
	f.Add("jo", "web", uint8(0))
	f.Add(`A\b "c" <d>`, `x "y`, uint8(3))
	f.Fuzz(func(t *testing.T, user, name string, layers uint8) {
		if name == "" || strings.Contains(user+name, "cannot") || strings.Contains(user+name, "user=") {
			t.Skip("in a log this looks like a second refusal")
		}
		line := refusalOf(strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(user), name)
		for range layers % 4 {
			encoded, _ := json.Marshal(line)
			line = string(encoded)
		}
		for _, r := range scan(t, line).Refused {
			if r.User != user || r.Request.Name != name {
				t.Errorf("%s is read as %#v", line, r)
			}
		}
	})
}
