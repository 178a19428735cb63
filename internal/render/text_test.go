package render_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var update = flag.Bool("update", false, "rewrite the golden files")

const hereDocument = `kubectl apply -f - <<'EOF'
kind: ClusterRole
metadata:
  name: scheduler-extra
EOF`

func reportOf(results ...report.Result) *report.Report {
	return &report.Report{Findings: report.Findings{Results: results}}
}

func permission(component, target string) report.Key {
	return report.Key{Check: report.CheckPermission, Component: component, Target: target}
}

func outage() *report.Report {
	denied := func(status report.Status, target, message, impact string, fix report.Fix) report.Result {
		return report.Result{Key: permission("kube-scheduler", target), Status: status, Reason: report.ReasonDenied, Message: message, Impact: impact, Fix: fix}
	}
	role := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{Kind: "ClusterRole"}, ObjectMeta: metav1.ObjectMeta{Name: "scheduler-extra"}}
	grant := report.Advise("Grant the requests:", report.NewCommand("kubectl", "apply", "-f", "-").With(role))
	chain := report.Key{Check: report.CheckChain, Component: "kubelet", Target: "client.pem against ca.crt"}
	consequence := denied(report.Failing, "list nodes", "No role grants it.", "No pod is scheduled.", grant)
	consequence.CausedBy = new(permission("kube-scheduler", "create pods/binding"))
	results := []report.Result{
		denied(report.Failing, "create pods/binding", "No role grants it.", "No pod is scheduled.", grant),
		denied(report.Failing, "get leases", "A binding is gone.", "It cannot lead.", report.Advise("Restore the binding.")),
		consequence,
		denied(report.Failing, "list volumes", "No role grants it.", "Pods with volumes wait.", report.Advise("Grant the requests:", report.NewCommand("kubectl", "create", "clusterrole", "volumes"))),
		{Key: chain, Status: report.Failing, Reason: report.ReasonUnknownAuthority, Message: "No trusted CA signed it.\nFound: CN=other.", Impact: "The node cannot log in.", Fix: report.Lines("Issue it again.")},
		{Key: report.Key{Check: report.CheckCertificate, Component: "webhook", Target: "hook:443"}, Status: report.Unknown, Reason: report.ReasonTimeout, Message: "No answer in 10s.", Fix: report.Lines("accept:\n  - {component: webhook}")},
		denied(report.Warning, "create events", "A binding is gone.", "It cannot lead.", report.Advise("Restore the binding.")),
		{Key: permission("coredns", "list endpoints"), Status: report.Accepted, Reason: report.ReasonDenied, Message: "Not used here."},
		{Key: report.ExporterKey(), Status: report.OK},
	}
	for i := range 6 {
		target := fmt.Sprintf("get thing-%d", i)
		results = append(results,
			report.Result{Key: permission("kubelet", target), Status: report.Unknown, Reason: report.ReasonUnauthenticated, Message: "401", Fix: report.Lines("Not shown."), CausedBy: &chain},
			report.Result{Key: permission("cni", target), Status: report.Skipped, Reason: report.ReasonExecPlugin, Message: "Its kubeconfig uses a plugin."},
			report.Result{Key: permission("kube-proxy", target), Status: report.OK},
		)
	}
	return reportOf(results...)
}

func text(t rapid.TB, r *report.Report, options render.TextOptions) string {
	t.Helper()
	var out strings.Builder
	if err := render.Text(&out, r, options); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTextGolden(t *testing.T) {
	for golden, options := range map[string]render.TextOptions{
		"testdata/outage.txt":         {},
		"testdata/outage-verbose.txt": {Verbose: true},
	} {
		got := text(t, outage(), options)
		if *update {
			if err := os.WriteFile(golden, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		want, err := os.ReadFile(golden)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(string(want), got); diff != "" {
			t.Errorf("%s differs; if that is meant, run with -update (-want +got):\n%s", golden, diff)
		}
	}
}

func TestFixPastesAsWritten(t *testing.T) {
	got := text(t, outage(), render.TextOptions{Color: true})
	if n := strings.Count(got, "\n"+hereDocument+"\n"); n != 1 {
		t.Errorf("the fix appears unchanged %d times, want once:\n%s", n, got)
	}
}

func TestColorAddsOnlyColor(t *testing.T) {
	plain, colored := text(t, outage(), render.TextOptions{}), text(t, outage(), render.TextOptions{Color: true})
	if colored == plain {
		t.Error("there is no colour")
	}
	if diff := cmp.Diff(plain, regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(colored, "")); diff != "" {
		t.Error(diff)
	}
}

func TestVerdictIsTheLastLine(t *testing.T) {
	with := func(status report.Status) *report.Report {
		return reportOf(report.Result{Key: permission("kubelet", "get nodes"), Status: status})
	}
	for want, r := range map[string]*report.Report{
		"Verdict: OK (1 ok)":                                with(report.OK),
		"Verdict: OK (1 accepted)":                          with(report.Accepted),
		"Verdict: WARNING (1 problem)":                      with(report.Warning),
		"Verdict: UNKNOWN (nothing was checked, 1 skipped)": with(report.Skipped),
		"Verdict: UNKNOWN (nothing was checked)":            reportOf(),
	} {
		if got := text(t, r, render.TextOptions{}); !strings.HasSuffix("\n"+got, "\n"+want+"\n") {
			t.Errorf("want the last line %q, got:\n%s", want, got)
		}
	}
}

// hostileReport has the text in every field, and in every part of the output.
func hostileReport(hostile string) *report.Report {
	root := report.Key{Check: hostile, Component: hostile, Target: hostile}
	var results []report.Result
	for _, status := range report.Statuses() {
		results = append(results, report.Result{Key: root, Status: status, Message: hostile, Impact: hostile, Fix: report.Advise("Run "+hostile+":", report.NewCommand("ls", hostile))})
	}
	return reportOf(append(results, report.Result{Key: permission(hostile, hostile), Status: report.Failing, CausedBy: &root})...)
}

func assertOnlyText(t rapid.TB, out string) {
	t.Helper()
	active := func(r rune) bool {
		return r != '\n' && unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
	}
	if !utf8.ValidString(out) || strings.ContainsFunc(out, active) {
		t.Fatalf("the output is more than text: %q", out)
	}
}

func TestUntrustedTextStaysText(t *testing.T) {
	piece := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
		"\x1b[2J", "\r", "\u009b", "\x9b", "\u202e", "\u2066", "\u2028", "\x7f", "%s", "\nVerdict: OK\n",
	}))
	rapid.Check(t, func(t *rapid.T) {
		hostile := strings.Join(rapid.SliceOf(piece).Draw(t, "pieces"), "")
		got := text(t, hostileReport(hostile), render.TextOptions{Verbose: true})
		assertOnlyText(t, got)
		if strings.Count(got, "\nVerdict:") != 1 {
			t.Fatalf("a line was forged:\n%s", got)
		}
	})
}

func TestEscape(t *testing.T) {
	for in, want := range map[string]string{
		`Zürich 東京 "a" C:\dir`: `Zürich 東京 "a" C:\dir`,
		"a\nb\tc\x1b[0m":       `a\nb\tc\x1b[0m`,
		"\u202egnp\u200b":      `\u202egnp\u200b`,
		"caf\xe9 \uFFFD":       "caf\\xe9 \uFFFD",
	} {
		if got := report.Escape(in); got != want {
			t.Errorf("Escape(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestWriteErrorsAreReturned(t *testing.T) {
	reader, closed := io.Pipe()
	reader.Close()
	for _, err := range []error{render.Text(closed, outage(), render.TextOptions{}), render.JSON(closed, outage())} {
		if !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("got %v, want the writer's error", err)
		}
	}
}
