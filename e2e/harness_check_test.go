//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// invocation is a finished run of the binary.
type invocation struct {
	exitCode       int
	stdout, stderr string
}

// run runs the binary without our environment, so that it finds no cluster but the lab.
func run(t *testing.T, args ...string) invocation {
	t.Helper()
	return runWith(t, "", args...)
}

func runWith(t *testing.T, stdin string, args ...string) invocation {
	t.Helper()
	done := runProgram(t, stdin, binary, args...)
	pinRun(t, args, done)
	return done
}

func runProgram(t *testing.T, stdin, program string, args ...string) invocation {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(t.Context(), program, args...)
	command.Env = append(lab.Thrift(), "HOME="+t.TempDir())
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := command.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must(t, err)
	}
	requireNoPanic(t, stdout.String()+stderr.String())
	return invocation{exitCode: command.ProcessState.ExitCode(), stdout: stdout.String(), stderr: stderr.String()}
}

// requireNoPanic fails on a panic that the exporter has survived, whatever the scenario is about.
func requireNoPanic(t *testing.T, output string) {
	t.Helper()
	if _, rest, found := strings.Cut(output, "A bug in the exporter"); found {
		t.Errorf("the exporter panicked%.4000s", rest)
	}
}

// outcome is what `check --output=json` said.
type outcome struct {
	invocation
	results []report.Result
}

func runCheck(t *testing.T, args ...string) outcome {
	t.Helper()
	return outcomeOf(t, run(t, append([]string{"check", "--output=json"}, args...)...))
}

func outcomeOf(t *testing.T, done invocation) outcome {
	t.Helper()
	var document struct{ Results []report.Result }
	if err := json.Unmarshal([]byte(done.stdout), &document); err != nil {
		t.Fatalf("exited %d without JSON: %v\n%s%s", done.exitCode, err, done.stdout, done.stderr)
	}
	return outcome{invocation: done, results: document.Results}
}

// check runs the cluster scope as the admin.
func (c cluster) check(t *testing.T, args ...string) outcome {
	t.Helper()
	return runCheck(t, append([]string{"--kubeconfig", c.Kubeconfig}, args...)...)
}

// want describes results. An empty field matches anything, target matches a
// part, and each of says is somewhere in the message, impact or fix.
type want struct {
	check, component, target string
	status                   report.Status
	reason                   report.Reason
	says                     []string
}

func (w want) matches(r report.Result) bool {
	for _, words := range w.says {
		if !strings.Contains(r.Message+"\n"+r.Impact+"\n"+r.Fix.String(), words) {
			return false
		}
	}
	return (w.check == "" || w.check == r.Check) &&
		(w.component == "" || w.component == r.Component) &&
		strings.Contains(r.Target, w.target) &&
		(w.status == "" || w.status == r.Status) &&
		(w.reason == "" || w.reason == r.Reason)
}

func (o outcome) matching(w want) []report.Result {
	var found []report.Result
	for _, result := range o.results {
		if w.matches(result) {
			found = append(found, result)
		}
	}
	return found
}

func (o outcome) require(t *testing.T, w want) {
	t.Helper()
	if len(o.matching(w)) == 0 {
		t.Fatalf("no result like %+v among:\n%s", w, o)
	}
}

// requireProblems asserts that the root problems are these, one each, and no others.
func (o outcome) requireProblems(t *testing.T, wants ...want) {
	t.Helper()
	roots := outcome{invocation: o.invocation}
	for _, result := range o.results {
		if result.IsRootProblem() {
			roots.results = append(roots.results, result)
		}
	}
	for _, w := range wants {
		if len(roots.matching(w)) == 0 {
			t.Fatalf("no root problem like %+v among:\n%s", w, o)
		}
	}
	if len(roots.results) != len(wants) {
		t.Fatalf("want %d root problems, got %d:\n%s", len(wants), len(roots.results), roots)
	}
}

func (o outcome) requireExit(t *testing.T, code int) {
	t.Helper()
	if o.exitCode != code {
		t.Fatalf("want exit status %d, got:\n%s", code, o)
	}
}

func (o outcome) requireSilent(t *testing.T) {
	t.Helper()
	o.requireProblems(t)
	o.requireExit(t, 0)
}

// String lists what is not OK, for a failing test.
func (o outcome) String() string {
	var text strings.Builder
	for _, r := range o.results {
		if r.Status != report.OK {
			fmt.Fprintf(&text, "%s %s [%s] caused by %v\n\t%s\n\timpact: %s\n\tfix: %s\n", r.Status, r.Reason, r.Key, r.CausedBy, r.Message, r.Impact, r.Fix)
		}
	}
	return fmt.Sprintf("%s%d results, exit status %d\n%s", &text, len(o.results), o.exitCode, o.stderr)
}
