//go:build e2e

package browser

import (
	"bytes"
	"fmt"
	"image/color"
	"image/png"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// byID selects a problem. Its id may start with a digit, which # does not allow.
func byID(r report.Result) string { return "[id='" + r.ID() + "']" }

func manyProblems() []report.Result {
	var results []report.Result
	for i := range 104 {
		result := lostBinding()
		result.Component = fmt.Sprint("operator-", i)
		if i >= 4 {
			result.Status = report.Warning
		}
		results = append(results, result)
	}
	return results
}

func TestIndexHasALineAndALinkForEachCause(t *testing.T) {
	atBothSizes(t, func(t *testing.T, b tab) {
		results := manyProblems()
		consequence := report.Result{Key: report.Key{Component: "bystander"}, Status: report.Failing, CausedBy: &results[0].Key}
		page := serve(t, reportOf(append(results, consequence)...))
		b.open(page)
		b.require(`document.querySelectorAll(".problem").length == 104 && ` + says(".hurts", "bystander (1)"))
		b.require(says(".problem", "failing", "operator-0", "list nodes") + " && " + onScreen(byID(results[4])))
		b.require(element("#problems") + ".offsetHeight < 12 * innerHeight")
		b.requireNoSidewaysScrolling()
		b.keepPicture("index")

		b.click(byID(results[1]) + " summary a")
		b.await(says(byID(results[1])+" pre") + ` && location.hash == "#` + results[1].ID() + `"`)
		b.open(page + "#0123456789")
		b.await(says("#gone", "not in the current list"))
		b.open(page + "?from=alert#" + results[70].ID())
		b.await(onScreen(byID(results[70])+" pre") + " && !" + says("#gone"))
	})
}

func TestFixIsCopiedWithAClick(t *testing.T) {
	atBothSizes(t, func(t *testing.T, b tab) {
		must(t, shared.call("", "Browser.grantPermissions", params{"permissions": []string{"clipboardReadWrite", "clipboardSanitizedWrite"}}, nil))
		for _, host := range []string{insecureHost, "127.0.0.1"} {
			commands, advice := lostBinding(), lostBinding()
			commands.Fix.Commands = append(commands.Fix.Commands, report.NewCommand("echo", host))
			advice.Fix = report.Advise("Ask " + host + ".")
			for want, problem := range map[string]report.Result{commands.Fix.Script(): commands, advice.Fix.Prose(): advice} {
				page := serve(t, reportOf(problem))
				b.open(strings.Replace(page, "127.0.0.1", host, 1))
				b.click(".fix button")
				b.await(says(".fix button", "Copied"))
				b.open(page) // Only a secure page may read the clipboard.
				if got := evaluate[string](b, "navigator.clipboard.readText()"); got != want {
					t.Errorf("%s: copied %q, want %q", host, got, want)
				}
			}
		}
	})
}

func TestPageWorksWithoutScript(t *testing.T) {
	atBothSizes(t, func(t *testing.T, b tab) {
		b.do("Emulation.setScriptExecutionDisabled", params{"value": true})
		results := manyProblems()
		b.open(serve(t, reportOf(results...)) + "#" + results[70].ID())
		b.await(onScreen(byID(results[70]) + " pre"))
		b.require(element("meta[http-equiv=refresh]") + " != null && !" + says(byID(results[70])+" button"))
		b.click(byID(results[71]) + " summary b")
		b.await(says(byID(results[71]) + " pre"))
	})
}

func TestOnlyThePagesOwnScriptRuns(t *testing.T) {
	atBothSizes(t, func(t *testing.T, b tab) {
		const markup = `"><img src=x>`
		odd := report.Result{
			Key: report.Key{Check: report.CheckPermission, Component: markup, Target: markup}, Status: report.Failing,
			Message: markup, Impact: markup, Fix: report.Advise(markup, report.Command{Line: markup}),
		}
		r := reportOf(odd)
		r.Cluster, r.Episodes = markup, []report.Episode{{Key: odd.Key, Status: odd.Status}}
		b.open(serve(t, r))
		b.require(says("h1", markup) + " && " + says("pre", markup) + " && document.images.length == 0")
		b.require(`document.body.append(Object.assign(document.createElement("script"), {text: "window.ran = true"})), !window.ran`)
	})
}

func TestTablesNameEachRowAndReadTheRightWayRound(t *testing.T) {
	atBothSizes(t, func(t *testing.T, b tab) {
		r := reportOf()
		for _, p := range []report.Permission{
			{Component: "anonymous", Request: report.Request{Verb: "list", Resource: "secrets"}, Forbidden: true},
			{Component: "coredns", Request: report.Request{Verb: "list", Resource: "services"}, Allowed: true},
		} {
			key := report.Key{Check: report.CheckPermission, Component: p.Component, Target: p.Request.String()}
			r.Permissions, r.Results = append(r.Permissions, p), append(r.Results, report.Result{Key: key, Status: report.OK})
		}
		const day, file = 24 * time.Hour, "/var/lib/kubelet/pki/kubelet-client-current.pem"
		r.Certificates = []*report.Certificate{
			{Component: "webhook", Source: "secret cert-manager/webhook-tls", NotAfter: r.Time.Add(90 * day), Lifetime: report.OK},
			{
				Component: "kubelet", Source: file, SubjectCN: "system:node:cp-1", IssuerCN: "kubernetes",
				NotBefore: r.Time.Add(3 * day), NotAfter: r.Time.Add(365 * day), Lifetime: report.Failing,
			},
		}
		r.Chains = []report.Chain{{Component: "kubelet", Source: file, Trust: "/etc/kubernetes/pki/ca.crt", NotAfter: r.Time.Add(365 * day)}}
		b.open(serve(t, r))
		b.click("#permissions-anonymous summary")
		b.click("#permissions-coredns summary")
		b.await(says("#permissions-coredns table", "√ allowed"))
		b.require(says("#permissions-anonymous summary", "√ refused") + " && " + says("#permissions-anonymous table", "√ refused", "list secrets"))
		b.require("!" + says("#permissions-anonymous", "ok"))
		b.require(says("#certificates tbody tr", "No common name", "webhook-tls", "90 days left"))
		const early = "#certificates tbody tr:last-child"
		b.require(says(early, "system:node:cp-1", "not valid yet", "starts in 3 days") + " && !" + says(early, "left"))
		b.requireNoSidewaysScrolling()
		b.require(element(early+" td") + ".offsetWidth > 250")
		b.click("#certificates h2")
	})
}

func TestPageIsDrawnInTheReadersTheme(t *testing.T) {
	onPhone(t, func(t *testing.T, b tab) {
		b.open(serve(t, reportOf(lostBinding())))
		for _, scheme := range []string{"light", "dark"} {
			b.setScheme(scheme)
			var picture struct{ Data []byte }
			must(t, shared.call(b.session, "Page.captureScreenshot", nil, &picture))
			drawn, err := png.Decode(bytes.NewReader(picture.Data))
			must(t, err)
			if shade := color.GrayModel.Convert(drawn.At(2, 2)).(color.Gray).Y; (shade < 128) != (scheme == "dark") {
				t.Errorf("the %s page has a background of shade %d", scheme, shade)
			}
		}
	})
}
