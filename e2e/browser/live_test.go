//go:build e2e

package browser

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/server"
)

func TestHeaderSaysWhereAndWhen(t *testing.T) {
	atBothSizes(t, func(t *testing.T, b tab) {
		r := reportOf(lostBinding())
		b.open(serve(t, r))
		b.require(says("header", "production", "cluster scope") + ` && document.title.startsWith("failing · production")`)
		first := evaluate[string](b, element("#age")+".innerText")
		b.await("!" + says("#age", first))

		r = reportOf(lostBinding(), report.Result{
			Key:    report.Key{Check: report.CheckCertificate, Component: "exporter", Target: "last run"},
			Status: report.Unknown, Reason: report.ReasonStale, Faults: report.Faults(report.Overdue{}),
		})
		r.Scope, r.Runs = "node cp-1", []report.Run{{Finished: r.Time}, {Finished: r.Time.Add(-10 * time.Minute)}}
		b.open(serve(t, r))
		b.require(says("header", "production, node cp-1", "node scope", "10 minutes ago", "out of date") + " && " + onScreen("header"))
	})
}

func TestOpenTabUpdatesAndNoticesSilence(t *testing.T) {
	atBothSizes(t, func(t *testing.T, b tab) {
		var current atomic.Pointer[report.Report]
		var gatewayFails atomic.Bool
		first, second := lostBinding(), lostBinding()
		second.Component = "coredns"
		current.Store(reportOf(first))
		handler := routes(t, current.Load, nil)
		s := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if gatewayFails.Load() {
				http.Error(w, "Bad gateway", http.StatusBadGateway)
				return
			}
			handler.ServeHTTP(w, r)
		}))
		b.open(s.URL + "/status")
		current.Store(reportOf(first, second))
		b.await(says("#problems", "coredns"))
		b.require(says(byID(first)+" pre") + " && !" + says("#lost"))

		for _, fails := range []bool{true, false} {
			gatewayFails.Store(fails)
			b.comeBack()
			b.await(fmt.Sprint(says("#lost"), " == ", fails))
		}
		s.Close()
		b.comeBack()
		b.await(says("#lost", "does not answer"))
		b.require(onScreen("#lost") + ` && document.title.startsWith("no answer") && ` + says("#problems", "coredns"))
	})
}

func TestFailedReloadIsShownUntilOneWorks(t *testing.T) {
	atBothSizes(t, func(t *testing.T, b tab) {
		failure := errors.New("config.yaml:3: unknown field <b>")
		reloader := server.NewReloader(func() error { return failure }, time.Now, quiet)
		_ = reloader.Reload()
		b.open(listen(t, routes(t, func() *report.Report { return reportOf(lostBinding()) }, reloader.Err)).URL + "/status")
		b.require(says("header .banner", "old config", failure.Error()) + " && " + onScreen("header .banner"))
		failure = nil
		must(t, reloader.Reload())
		b.comeBack()
		b.await("!" + says("header", "old config"))
	})
}

func TestEpisodeEndsSoonAfterAnOutage(t *testing.T) {
	atBothSizes(t, func(t *testing.T, b tab) {
		broken := lostBinding()
		s, e := startEngine(t, broken)
		b.open(listen(t, routes(t, e.Report, nil)).URL + "/status")
		b.require(says("#history", "list nodes", "Not ended"))

		s.result.Store(&report.Result{Key: broken.Key, Status: report.Unknown, Reason: report.ReasonUnreachable, Faults: report.Faults(report.RequestFailed{})})
		s.changed <- struct{}{}
		awaitVerdict(t, e, report.Unknown)
		b.comeBack()
		b.await(says("h1", "unknown"))
		b.require(says("#history", "failing", "Not ended"))

		// Nothing tells the engine that the server is back.
		s.result.Store(&report.Result{Key: broken.Key, Status: report.OK})
		awaitVerdict(t, e, report.OK)
		b.comeBack()
		b.await(says("h1", "ok"))
		b.require(says("#history", "failing", "list nodes", "Ended after", "from 2", "to 2") + " && !" + says("#history", "Not ended"))
		b.require(`document.querySelector("#history").innerText.split("list nodes").length == 2`)
		b.requireNoSidewaysScrolling()
	})
}

func TestLinksWorkUnderAPrefix(t *testing.T) {
	const prefix = "/api/v1/namespaces/ns/pods/p:10078/proxy"
	atBothSizes(t, func(t *testing.T, b tab) {
		handler := routes(t, func() *report.Report { return reportOf(lostBinding()) }, nil)
		stripping := listen(t, http.StripPrefix(prefix, handler)).URL + prefix
		b.open(stripping + "/")
		b.click("li a")
		b.await(says("h1", "production"))
		for _, root := range []string{stripping, listen(t, handler).URL + prefix, listen(t, handler).URL} {
			b.open(root + "/status/")
			b.require(`location.href == "` + root + `/status" && ` + says("h1", "production"))
			b.require(`Promise.all([...document.links].map(a => fetch(a.href))).then(all => all.every(r => r.ok))`)
		}
	})
}
