//go:build e2e

package browser

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func onPhone(t *testing.T, test func(*testing.T, tab)) { inTab(t, 390, 844, true, test) }

// onEveryPhone runs test in light with JavaScript, and in dark without.
func onEveryPhone(t *testing.T, test func(b tab, scripted bool)) {
	for _, phone := range []struct {
		name, scheme string
		scripted     bool
	}{{"light-script", "light", true}, {"dark-noscript", "dark", false}} {
		t.Run(phone.name, func(t *testing.T) {
			onPhone(t, func(_ *testing.T, b tab) {
				b.setScheme(phone.scheme)
				b.do("Emulation.setScriptExecutionDisabled", params{"value": !phone.scripted})
				test(b, phone.scripted)
			})
		})
	}
}

func (b tab) setScheme(scheme string) {
	b.do("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": scheme}}})
}

// manyDenials has a cause of 120 denials in six components, and another problem.
func manyDenials() (r *report.Report, cause, other report.Result) {
	cause, other = lostBinding(), lostBinding()
	cause.Key = report.Key{Check: "binding", Component: "rbac", Target: "ClusterRole platform"}
	cause.Message, other.Status = "The role is gone.", report.Warning
	r = reportOf(cause)
	for _, hurt := range []struct {
		component string
		status    report.Status
		denials   int
	}{
		{"calico", report.Failing, 5},
		{"coredns", report.Failing, 30},
		{"ingress", report.Failing, 12},
		{"argocd", report.Warning, 60},
		{"velero", report.Warning, 3},
		{"system:serviceaccount:monitoring:kube_prometheus_stack_operator", report.Warning, 10},
	} {
		for i := range hurt.denials {
			target := fmt.Sprintf("watch widget%02d.example.com", i)
			r.Results = append(r.Results, report.Result{
				Key:    report.Key{Check: report.CheckPermission, Component: hurt.component, Target: target},
				Status: hurt.status, Reason: report.ReasonDenied, Message: "No rule allows it.", CausedBy: &cause.Key,
			})
		}
	}
	r.Results = append(r.Results, other)
	return r, cause, other
}

func (b tab) typeFilter(text string) {
	b.click("#filter input")
	b.do("Input.insertText", params{"text": text})
}

func counts(selector string, n int) string {
	return fmt.Sprintf("document.querySelectorAll(%q).length == %d", selector, n)
}

func TestCauseListsComponentsBeforeRequests(t *testing.T) {
	onEveryPhone(t, func(b tab, _ bool) {
		r, cause, _ := manyDenials()
		b.open(serve(b.t, r))
		b.require(says(".hurts", "Affects coredns (30), ingress (12), calico (5), argocd (60)", "and 1 more"))
		b.click(byID(cause) + " summary b")
		b.await(says(".hurt", "coredns", "30 requests"))
		b.require(counts(".hurt", 6) + " && !" + says("#problems", "widget"))
		b.keepPicture("folded")
		b.click(".hurt summary")
		b.await(says(".hurt", "widget29"))
		b.requireNoSidewaysScrolling()
	})
}

func TestFilterIsKeptInTheAddress(t *testing.T) {
	const prefix = "/api/v1/namespaces/ns/pods/p:10078/proxy"
	onEveryPhone(t, func(b tab, scripted bool) {
		r, _, _ := manyDenials()
		handler := routes(b.t, func() *report.Report { return r }, nil)
		page := listen(b.t, http.StripPrefix(prefix, handler)).URL + prefix + "/status"
		b.open(page)
		b.require(onScreen("#filter"))
		// A select's menu is not part of the page, so it cannot be clicked.
		b.require(element("#filter select") + `.value = "warning", true`)
		b.typeFilter("WIDGET0 Argo")
		if !scripted {
			b.click("#filter button")
		}
		filtered := says("#filtered", "1 of 2 problems", "110 consequences") + " && " +
			says(".hurt", "argocd", "10 requests") + " && " + counts(".hurt, #permissions details", 2)
		b.await(filtered)
		link := page + "?q=WIDGET0+Argo&status=warning"
		b.require(fmt.Sprintf("location.href == %q", link))

		b.open("http://" + insecureHost + link[len("http://127.0.0.1"):])
		b.await(fmt.Sprintf("location.hostname == %q && %s", insecureHost, filtered))
		b.require(says("h1", "failing") + " && " + element("#filter input") + `.value == "WIDGET0 Argo" && ` +
			element("#filter select") + `.value == "warning"`)
		b.requireNoSidewaysScrolling()
		b.keepPicture("filtered")
		b.click("#filtered a")
		b.await(counts(".problem", 2) + ` && location.search == "" && !` + says("#filtered", "hides"))
	})
}

func TestHiddenProblemHasNotEnded(t *testing.T) {
	onEveryPhone(t, func(b tab, _ bool) {
		r, cause, other := manyDenials()
		b.open(serve(b.t, r) + "?q=" + url.QueryEscape(`"><img src=x>`) + "#" + other.ID())
		b.await(says(byID(other), "The filter hides"))
		b.require("!" + says("#gone") + " && !" + says(byID(cause)) + " && document.images.length == 0")
		b.require(says("h1", "failing") + " && " + says("#filtered", "2 of 2") + " && !" + says("main", "None"))
		b.click(byID(other) + " a")
		b.await(says(byID(other) + " pre"))
	})
}

func TestUpdateKeepsFilterAndFocus(t *testing.T) {
	onPhone(t, func(t *testing.T, b tab) {
		var current atomic.Pointer[report.Report]
		r, cause, _ := manyDenials()
		current.Store(r)
		b.open(listen(t, routes(t, current.Load, nil)).URL + "/status")
		b.typeFilter("velero")
		b.await(says(".hurt", "3 requests"))
		b.require(`document.activeElement.name == "q"`)

		b.click(".hurt summary")
		current.Store(reportOf(slices.DeleteFunc(slices.Clone(r.Results), func(r report.Result) bool {
			return r.Target == "watch widget00.example.com"
		})...))
		b.comeBack()
		b.await(says("#problems", "2 requests"))
		b.require(counts(".hurt[open]", 1) + ` && document.activeElement.matches(".hurt summary")`)

		b.click(byID(cause) + " summary a")
		b.typeFilter(" absent")
		b.await(says(byID(cause), "The filter hides the linked") + " && !" + says("#gone"))
		b.require("history.back(), true")
		b.await(says(".hurt", "velero") + " && " + element("#filter input") + `.value == "velero"`)
	})
}

func TestSlowAnswerDoesNotUndoALaterOne(t *testing.T) {
	onPhone(t, func(t *testing.T, b tab) {
		r, _, _ := manyDenials()
		handler := routes(t, func() *report.Report { return r }, nil)
		release := make(chan struct{})
		b.open(listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Get("q") == "c" {
				select {
				case <-release:
				case <-r.Context().Done():
				}
			}
			handler.ServeHTTP(w, r)
		})).URL + "/status")
		b.typeFilter("c")
		b.await(`location.search == "?q=c"`)
		// The test needs an update whose end it can wait for.
		b.require("window.slow = refresh(), true")
		b.typeFilter("alico")
		b.await(counts(".hurt", 1))
		close(release)
		b.require("slow.then(() => " + counts(".hurt", 1) + " && !" + says("#lost") + ")")
	})
}
