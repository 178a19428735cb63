//go:build e2e

package browser

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

type tab struct {
	t       *testing.T
	session string
	width   int
}

// atBothSizes runs test in a new tab of each size. Its last picture is kept in
// $SCREENSHOTS, if that is set.
func atBothSizes(t *testing.T, test func(*testing.T, tab)) {
	for _, size := range []struct {
		name          string
		width, height int
	}{{"laptop", 1280, 800}, {"phone", 375, 740}} {
		t.Run(size.name, func(t *testing.T) { inTab(t, size.width, size.height, size.name == "phone", test) })
	}
}

func inTab(t *testing.T, width, height int, mobile bool, test func(*testing.T, tab)) {
	var opened struct{ TargetID, SessionID string }
	must(t, shared.call("", "Target.createTarget", params{"url": "about:blank"}, &opened))
	defer func() { must(t, shared.call("", "Target.closeTarget", params{"targetId": opened.TargetID}, nil)) }()
	must(t, shared.call("", "Target.attachToTarget", params{"targetId": opened.TargetID, "flatten": true}, &opened))
	b := tab{t, opened.SessionID, width}
	b.do("Emulation.setDeviceMetricsOverride",
		params{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": mobile})
	b.do("Emulation.setFocusEmulationEnabled", params{"enabled": true})
	defer b.keepPicture("last")
	test(t, b)
}

func (b tab) do(method string, arguments params) {
	b.t.Helper()
	must(b.t, shared.call(b.session, method, arguments, nil))
}

func (b tab) keepPicture(name string) {
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		var picture struct{ Data []byte }
		must(b.t, shared.call(b.session, "Page.captureScreenshot", nil, &picture))
		must(b.t, os.WriteFile(filepath.Join(dir, strings.ReplaceAll(b.t.Name(), "/", "-")+"-"+name+".png"), picture.Data, 0o600))
	}
}

func (b tab) open(url string) {
	b.t.Helper()
	b.do("Page.navigate", params{"url": url})
	b.await(`location.protocol == "http:" && document.readyState == "complete"`)
}

// evaluate returns the zero value for an expression that throws, as one may
// while a page loads.
func evaluate[T any](b tab, expression string) T {
	var answer struct{ Result struct{ Value T } }
	if err := shared.call(b.session, "Runtime.evaluate", params{"expression": expression, "returnByValue": true, "awaitPromise": true}, &answer); err != nil {
		b.t.Log(err)
	}
	return answer.Result.Value
}

func (b tab) await(condition string) {
	b.t.Helper()
	for began := time.Now(); !evaluate[bool](b, condition); time.Sleep(50 * time.Millisecond) {
		if time.Since(began) > patience {
			b.t.Fatalf("waiting until %s, the page says:\n%.2000s", condition, evaluate[string](b, "document.body.innerText"))
		}
	}
}

func (b tab) require(condition string) {
	b.t.Helper()
	if !evaluate[bool](b, condition) {
		b.t.Errorf("not so: %s", condition)
	}
}

func element(selector string) string { return fmt.Sprintf("document.querySelector(%q)", selector) }

// says is the condition that an element is drawn, with all these texts.
func says(selector string, texts ...string) string {
	condition := element(selector) + ".checkVisibility()"
	for _, text := range texts {
		condition += fmt.Sprintf(" && %s.innerText.includes(%q)", element(selector), text)
	}
	return "(" + condition + ")"
}

// onScreen is the condition that an element can be seen without scrolling.
func onScreen(selector string) string {
	return fmt.Sprintf("%s && (r => r.top >= 0 && r.bottom <= innerHeight)(%s.getBoundingClientRect())", says(selector), element(selector))
}

func (b tab) click(selector string) {
	b.t.Helper()
	at := evaluate[[2]float64](b, fmt.Sprintf(
		`(e => { e.scrollIntoView({block: "center"}); const r = e.getBoundingClientRect(); return [r.x + r.width/2, r.y + r.height/2] })(%s)`, element(selector)))
	for _, event := range []string{"mousePressed", "mouseReleased"} {
		b.do("Input.dispatchMouseEvent", params{"type": event, "x": at[0], "y": at[1], "button": "left", "clickCount": 1})
	}
}

// comeBack returns to the tab, which spares the wait for its next update.
func (b tab) comeBack() {
	evaluate[bool](b, `document.dispatchEvent(new Event("visibilitychange"))`)
}

func (b tab) requireNoSidewaysScrolling() {
	b.t.Helper()
	b.require(fmt.Sprintf(`document.documentElement.scrollWidth <= %[1]d && [...document.querySelectorAll("td")].every(e => e.getBoundingClientRect().right <= %[1]d)`, b.width))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
