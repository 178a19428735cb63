package report

import "testing"

func TestMergedFixesRestartLastAndOnlyOnSuccess(t *testing.T) {
	fix := func(line string) Fix {
		return Fix{Commands: []Command{{Line: line, Stage: StageRepair}, {Line: "restart", Stage: StageRestart}}}
	}
	if got := fix("a").And(fix("b")).Script(); got != "a &&\nb &&\nrestart" {
		t.Errorf("got %q", got)
	}
}
