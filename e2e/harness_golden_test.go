//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

// The harness writes down what the binary says in each test, and compares that
// with a golden file. A top-level test has one file, with a section for itself
// and for each subtest. The output is read here as a user's script reads it,
// without the product's types, so that a renamed field shows.

var update = flag.Bool("update", false, "rewrite the golden files of the scenarios that run and pass")

const goldenDir = "testdata/golden"

// transcript is what one test or subtest has seen.
type transcript struct {
	steps []step
	// awaited are the series that waits ended on. They are a set, since tests
	// wait for the same ones again, and in any order.
	awaited  []string
	inFull   bool
	unpinned bool
}

type step struct {
	title string
	lines []string
}

var goldens = struct {
	sync.Mutex
	open map[*testing.T]*transcript
	// passed are the sections of the tests that have passed, by test name.
	passed map[string][]string
}{open: map[*testing.T]*transcript{}, passed: map[string][]string{}}

func goldensApply() bool {
	version := os.Getenv("LAB_KUBERNETES_VERSION")
	return version == "" || version == lab.DefaultVersion
}

// withTranscript calls edit with t's transcript, which is judged when t ends.
func withTranscript(t *testing.T, edit func(*transcript)) {
	t.Helper()
	if !goldensApply() || strings.HasPrefix(t.Name(), "TestBench") || strings.HasPrefix(t.Name(), "TestSoak") {
		return
	}
	goldens.Lock()
	defer goldens.Unlock()
	if goldens.open[t] == nil {
		goldens.open[t] = &transcript{}
		t.Cleanup(func() { judgeTranscript(t) })
	}
	edit(goldens.open[t])
}

// pinInFull adds every key, field name and series to t's later steps.
func pinInFull(t *testing.T) {
	t.Helper()
	withTranscript(t, func(s *transcript) { s.inFull = true })
}

// unpinned leaves out what t sees from now on, where that depends on timing.
func unpinned(t *testing.T) {
	t.Helper()
	withTranscript(t, func(s *transcript) { s.unpinned = true })
}

// markTranscript returns a function that forgets the steps taken since.
func markTranscript(t *testing.T) (rewind func()) {
	t.Helper()
	var mark int
	withTranscript(t, func(s *transcript) { mark = len(s.steps) })
	return func() { withTranscript(t, func(s *transcript) { s.steps = s.steps[:mark] }) }
}

// pinRun records a finished run of the binary: its exit status, and its results if it gave JSON.
func pinRun(t *testing.T, args []string, done invocation) {
	t.Helper()
	withTranscript(t, func(s *transcript) {
		if !s.unpinned {
			s.steps = append(s.steps, step{fmt.Sprintf("%s: exit %d", commandLine(args), done.exitCode), resultLines(done.stdout, s.inFull)})
		}
	})
}

// pinFirstScrape records the metrics of an exporter that has just become
// ready. With a short interval, what they hold is a race against the next run.
func pinFirstScrape(t *testing.T, args []string, e exporter) {
	t.Helper()
	for _, arg := range args {
		if value, ok := strings.CutPrefix(arg, "--interval="); ok {
			if interval, err := time.ParseDuration(value); err != nil || interval < time.Minute {
				return
			}
		}
	}
	wanted := false
	withTranscript(t, func(s *transcript) { wanted = !s.unpinned })
	if !wanted {
		return
	}
	scraped := e.scrape(t)
	withTranscript(t, func(s *transcript) {
		s.steps = append(s.steps, step{commandLine(append([]string{"serve"}, args...)) + ": first scrape", metricLines(scraped, s.inFull)})
	})
}

// pinAwaited records the series that a wait ended on. The rest of that scrape may still be changing.
func pinAwaited(t *testing.T, found samples) {
	t.Helper()
	withTranscript(t, func(s *transcript) {
		for _, sample := range found {
			if !s.unpinned {
				s.awaited = append(s.awaited, seriesLine(sample))
			}
		}
	})
}

// commandLine leaves out the arguments that only say where things are.
func commandLine(args []string) string {
	return normalised(strings.TrimSpace(whereabouts.ReplaceAllString(" "+strings.Join(args, " "), "")))
}

var whereabouts = regexp.MustCompile(` (--(kubeconfig|host\.root|node\.name)[= ]\S+|--output=json|-o json)`)

type pinnedKey struct{ Check, Component, Target string }

func (k pinnedKey) String() string { return k.Check + " | " + k.Component + " | " + k.Target }

func resultLines(stdout string, inFull bool) []string {
	var document struct {
		Results []struct {
			pinnedKey
			Status, Reason string
			CausedBy       *pinnedKey
		}
	}
	if json.Unmarshal([]byte(stdout), &document) != nil || document.Results == nil {
		return nil
	}
	var lines []string
	ok := map[string]int{}
	for _, r := range document.Results {
		if r.Status == "ok" {
			ok[r.Check]++
			if !inFull {
				continue
			}
		}
		line := fmt.Sprintf("%s: %s", strings.TrimSpace(r.Status+" "+r.Reason), r.pinnedKey)
		if r.CausedBy != nil {
			line += fmt.Sprintf("  <- %s", r.CausedBy)
		}
		lines = append(lines, normalised(line))
	}
	slices.Sort(lines)
	lines = append(lines, "ok count:"+counts(ok))
	if inFull {
		var generic any
		_ = json.Unmarshal([]byte(stdout), &generic) // It has just been parsed.
		lines = append(lines, "fields: "+strings.Join(sortedSet(fieldNames("", generic)), " "))
	}
	return lines
}

func fieldNames(path string, value any) (names []string) {
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			names = append(append(names, path+"."+name), fieldNames(path+"."+name, field)...)
		}
	case []any:
		for _, item := range value {
			names = append(names, fieldNames(path+"[]", item)...)
		}
	}
	return names
}

// metricLines counts the series of each metric, and lists those that tell of a fault.
func metricLines(scraped samples, inFull bool) []string {
	var lines []string
	series := map[string]int{}
	for _, sample := range scraped {
		name, ours := strings.CutPrefix(string(sample.Metric[model.MetricNameLabel]), "kubeauth_")
		if !ours {
			continue
		}
		series[name]++
		fault := false
		switch name {
		case "problem", "broken_bindings", "forbidden_permission_allowed":
			fault = sample.Value != 0
		case "permission_allowed", "credential_accepted", "certificate_chain_valid":
			fault = sample.Value == 0
		}
		if fault || inFull {
			lines = append(lines, seriesLine(sample))
		}
	}
	slices.Sort(lines)
	return append(lines, "series count:"+counts(series))
}

func seriesLine(sample *model.Sample) string {
	name, value := string(sample.Metric[model.MetricNameLabel]), sample.Value.String()
	if strings.HasSuffix(name, "_seconds") {
		value = "<seconds>"
	}
	var labels []string
	for label, text := range sample.Metric {
		if name == "kubeauth_build_info" {
			text = "<build>"
		}
		if label != model.MetricNameLabel {
			labels = append(labels, fmt.Sprintf("%s=%q", label, text))
		}
	}
	slices.Sort(labels)
	return normalised(fmt.Sprintf("%s{%s} %s", name, strings.Join(labels, ","), value))
}

func counts(byName map[string]int) (text string) {
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		text += fmt.Sprintf(" %s=%d", name, byName[name])
	}
	return text
}

func sortedSet(lines []string) []string { return slices.Compact(slices.Sorted(slices.Values(lines))) }

// volatile is what differs from one run to the next, and what stands in for it.
var volatile = []struct {
	pattern *regexp.Regexp
	standIn string
}{
	{regexp.MustCompile(regexp.QuoteMeta(filepath.Clean(os.TempDir())) + `/Test[^/]*/\d+`), "<tmp>"},
	{regexp.MustCompile(regexp.QuoteMeta(filepath.Clean(os.TempDir())) + `/kubeauth-lab-\d+-\d+`), "<lab>"},
	{regexp.MustCompile(`\d+\.kubeconfig`), "<random>.kubeconfig"},
	{regexp.MustCompile(`(127\.0\.0\.1:|localhost:|\.svc:|kube-apiserver-)\d{5}\b`), "$1<port>"},
	{regexp.MustCompile(`([0-9A-F]{2}:){3,}[0-9A-F]{2}|\b[0-9a-f]{12,}\b`), "<id>"},
	{regexp.MustCompile(`\d{4}-\d\d-\d\d([-T ]\d\d[-:]\d\d[-:]\d\dZ?)?`), "<time>"},
	{regexp.MustCompile(`@\d{10}\b`), "@<time>"},
	{regexp.MustCompile(`\n`), `\n`},
}

func normalised(text string) string {
	for _, v := range volatile {
		text = v.pattern.ReplaceAllString(text, v.standIn)
	}
	return text
}

// lines gives each step's lines once: a later step that has the same refers to it.
func (s *transcript) lines() (lines []string) {
	add := func(title string, body []string) {
		lines = append(lines, title)
		for _, line := range body {
			lines = append(lines, "  "+line)
		}
	}
	for i, current := range s.steps {
		body := current.lines
		if first := slices.IndexFunc(s.steps, func(other step) bool { return slices.Equal(other.lines, body) }); first < i && len(body) > 1 {
			body = []string{fmt.Sprintf("as in step %d", first+1)}
		}
		add(fmt.Sprintf("%d. %s", i+1, current.title), body)
	}
	if len(s.awaited) > 0 {
		add("awaited series", sortedSet(s.awaited))
	}
	return lines
}

func judgeTranscript(t *testing.T) {
	goldens.Lock()
	defer goldens.Unlock()
	got := goldens.open[t].lines()
	delete(goldens.open, t)
	if t.Skipped() {
		return
	}
	if !*update {
		sections, err := readGolden(goldenPath(t.Name()))
		if err != nil {
			t.Errorf("read the golden file: %v", err)
		} else if want := sections[t.Name()]; !slices.Equal(want, got) {
			note := "If that is meant, run with -update."
			if t.Failed() {
				note = "The test has failed, so its last steps may be missing."
			}
			t.Errorf("the output differs from %s (-golden +got). %s\n%s", goldenPath(t.Name()), note, lineDiff(want, got))
		}
	}
	if !t.Failed() && len(got) > 0 {
		goldens.passed[t.Name()] = got
	}
}

// lineDiff lists the lines that differ, each run of them under its step's title.
func lineDiff(want, got []string) string {
	// common[i][j] is the length of the longest common subsequence of want[i:] and got[j:].
	common := make([][]int, len(want)+1)
	for i := len(want); i >= 0; i-- {
		common[i] = make([]int, len(got)+1)
		for j := len(got) - 1; j >= 0 && i < len(want); j-- {
			common[i][j] = max(common[i+1][j], common[i][j+1])
			if want[i] == got[j] {
				common[i][j] = common[i+1][j+1] + 1
			}
		}
	}
	var diff strings.Builder
	title := ""
	differs := func(sign, line string) {
		if title != "" && strings.HasPrefix(line, " ") {
			fmt.Fprintln(&diff, " ", title)
		}
		title = ""
		fmt.Fprintln(&diff, sign, line)
	}
	for i, j := 0, 0; i < len(want) || j < len(got); {
		switch {
		case i < len(want) && j < len(got) && want[i] == got[j]:
			if !strings.HasPrefix(want[i], " ") {
				title = want[i]
			}
			i, j = i+1, j+1
		case j == len(got) || i < len(want) && common[i+1][j] >= common[i][j+1]:
			differs("-", want[i])
			i++
		default:
			differs("+", got[j])
			j++
		}
	}
	return diff.String()
}

func goldenPath(test string) string {
	scenario, _, _ := strings.Cut(test, "/")
	return filepath.Join(goldenDir, scenario+".txt")
}

// readGolden returns a file's sections by test name. A file that is absent has none.
func readGolden(path string) (map[string][]string, error) {
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	sections, test := map[string][]string{}, ""
	for line := range strings.SplitSeq(string(content), "\n") {
		if name, ok := strings.CutPrefix(line, "== "); ok {
			test = name
		} else if line != "" {
			sections[test] = append(sections[test], line)
		}
	}
	return sections, nil
}

func writeGolden(path string, sections map[string][]string) error {
	if len(sections) == 0 {
		return os.Remove(path)
	}
	var texts []string
	for _, test := range slices.Sorted(maps.Keys(sections)) {
		texts = append(texts, "== "+test+"\n"+strings.Join(sections[test], "\n")+"\n")
	}
	return errors.Join(os.MkdirAll(goldenDir, 0o755), os.WriteFile(path, []byte(strings.Join(texts, "\n")), 0o644))
}

// finishGoldens writes the files under -update. When every test has run and
// passed, it also finds the sections whose test is gone.
func finishGoldens(allPassed bool) error {
	if !goldensApply() {
		if *update {
			return fmt.Errorf("golden files are recorded on Kubernetes %s only", lab.DefaultVersion)
		}
		return nil
	}
	complete := allPassed
	for _, filter := range []string{"test.run", "test.skip", "test.list"} {
		complete = complete && flag.Lookup(filter).Value.String() == ""
	}
	paths, err := filepath.Glob(filepath.Join(goldenDir, "*.txt"))
	if err != nil {
		return err
	}
	for test := range goldens.passed {
		paths = append(paths, goldenPath(test))
	}
	var problems []error
	for _, path := range sortedSet(paths) {
		sections, err := readGolden(path)
		if err != nil {
			return err
		}
		for test := range sections {
			if complete && goldens.passed[test] == nil {
				delete(sections, test)
				problems = append(problems, fmt.Errorf("%s pins %s, which recorded nothing; if that is meant, run with -update", path, test))
			}
		}
		if !*update {
			continue
		}
		for test, lines := range goldens.passed {
			if goldenPath(test) == path {
				sections[test] = lines
			}
		}
		if err := writeGolden(path, sections); err != nil {
			return err
		}
	}
	if *update {
		return nil
	}
	return errors.Join(problems...)
}
