package diagnose

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func faulty(target string, status report.Status, faults ...report.Fault) report.Result {
	return report.Result{Key: key(target), Source: target, Status: status, Faults: faults}
}

func TestJoins(t *testing.T) {
	now := time.Now()
	one, two := report.Fingerprint{1}, report.Fingerprint{2}
	early := report.Validity{NotBefore: now.Add(time.Minute)}
	fresh := report.Validity{NotBefore: now.Add(-time.Minute)}
	expired, damaged := report.OutOfDate{Certificate: one, Leaf: one}, report.Unusable{Source: "cause"}
	untrusted := report.Untrusted{Certificate: one, Issuer: "ca", Trust: "bundle"}
	pods := report.Request{Verb: "get", Resource: "pods"}
	denied := func(user string, request report.Request, fromLog bool) report.Denied {
		return report.Denied{Who: report.Subject{User: user}, Request: request, Nodes: []string{""}, Holder: &report.Holder{Source: "file"}, FromLog: fromLog}
	}
	for name, test := range map[string]struct {
		cause, effect report.Fault
		joined        bool
	}{
		"a question left unasked":     {damaged, report.Unchecked{Source: "cause"}, true},
		"a copy":                      {damaged, report.Unusable{Source: "copy", CopyOf: "cause"}, true},
		"another file":                {damaged, report.Unusable{Source: "other"}, false},
		"a damaged bundle":            {damaged, report.Untrusted{Damaged: "cause"}, true},
		"the source of a bundle's CA": {damaged, report.Untrusted{Via: "cause"}, true},
		"the front proxy's CAs":       {damaged, report.ProxyRejected{Trust: "cause"}, true},
		"401 after expiry":            {expired, report.Rejected{Certificate: one}, true},
		"401 of another certificate":  {expired, report.Rejected{Certificate: two}, false},
		"401 of a token":              {report.Untrusted{}, report.Rejected{}, false},
		"401 for a usage":             {report.Unsuitable{Certificate: one}, report.Rejected{Certificate: one}, true},
		"401 for a dropped CA":        {untrusted, report.Rejected{Certificate: one}, true},
		"401 by a fast clock":         {report.ClockSkew{Skew: time.Hour}, report.Rejected{Validity: fresh}, true},
		"401 despite a fast clock":    {report.ClockSkew{Skew: time.Second}, report.Rejected{Validity: fresh}, false},
		"early by a slow clock":       {report.ClockSkew{Skew: -time.Hour}, report.OutOfDate{Validity: early}, true},
		"still served":                {report.NotReloaded{Served: one, Stored: two}, expired, true},
		"a faulty file not loaded":    {expired, report.NotReloaded{Served: two, Stored: one}, true},
		"signing keys differ":         {report.Disagreement{Setting: report.SettingKeys}, report.TokenRejected{Differs: report.SettingKeys}, true},
		"something else differs":      {report.Disagreement{Setting: report.SettingClientCAs}, report.TokenRejected{Differs: report.SettingKeys}, false},
		"clocks differ":               {report.ClockSkew{AmongServers: true}, report.TokenRejected{Differs: report.SettingClock}, true},
		"everything is allowed":       {report.AllowsEverything{}, report.Allowed{}, true},
		"a kubelet's wrong group":     {report.WrongIdentity{Source: "file"}, denied("u", pods, false), true},
		"another node's own":          {report.WrongIdentity{Source: "file", OtherNode: true}, denied("u", report.Request{Name: report.NodeName}, false), true},
		"what any node may do":        {report.WrongIdentity{Source: "file", OtherNode: true}, denied("u", pods, false), false},
		"a known denial, from a log":  {denied("u", pods, false), denied("u", report.Request{Verb: "get", Resource: "pods", Namespace: "n"}, true), true},
		"another user, from a log":    {denied("u", pods, false), denied("v", pods, true), false},
		"work that a denial stalls":   {denied("u", pods, false), report.Stalled{Needs: []report.Need{{Component: "component", Request: pods}}}, true},
		"one bundle lacks one CA":     {untrusted, report.Untrusted{Certificate: two, Issuer: "ca", Trust: "bundle"}, true},
		"one bundle lacks two CAs":    {untrusted, report.Untrusted{Certificate: two, Issuer: "other", Trust: "bundle"}, false},
		"a call that failed":          {report.Uncallable{Server: "s", Bundle: one}, report.Uncallable{Server: "s"}, true},
		"another caBundle":            {report.Uncallable{Server: "s", Bundle: one}, report.Uncallable{Server: "s", Bundle: two}, false},
	} {
		want := []string{"cause failing", "effect failing"}
		if test.joined {
			want[1] += " from cause"
		}
		got := diagnosed([]report.Result{faulty("cause", report.Failing, test.cause), faulty("effect", report.Failing, test.effect)})
		if diff := cmp.Diff(want, summary(got)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestASecondFaultKeepsAResultARoot(t *testing.T) {
	shared, own := report.OutOfDate{Certificate: report.Fingerprint{1}}, report.Unsuitable{Demand: "name"}
	for _, faults := range [][]report.Fault{{shared, own}, {own, shared}} {
		got := diagnosed([]report.Result{faulty("a", report.Failing, shared), faulty("b", report.Failing, faults...)})
		if diff := cmp.Diff([]string{"a failing", "b failing"}, summary(got)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestADroppedCANamesAndRenewsBothCredentials(t *testing.T) {
	orphan := func(name string, id byte) report.Result {
		fault := report.Untrusted{Certificate: report.Fingerprint{id}, Issuer: "old", Trust: "ca.crt"}
		return faulty(name, report.Failing, fault).Renewable(report.Advise("Renew " + name + "."))
	}
	got := diagnosed([]report.Result{orphan("client.crt", 1), orphan("kubelet.pem", 2), faulty("login", report.Failing, report.Rejected{Certificate: report.Fingerprint{2}})})
	if diff := cmp.Diff([]string{"client.crt failing", "kubelet.pem failing from client.crt", "login failing from client.crt"}, summary(got)); diff != "" {
		t.Fatal(diff)
	}
	if root := got[0]; root.Fix.String() != "Renew client.crt.\nRenew kubelet.pem." || !strings.Contains(root.Message, "kubelet.pem") {
		t.Errorf("got %q with the fix %q", root.Message, root.Fix)
	}
}

func TestNoResponseIsTheExportersResult(t *testing.T) {
	noResponse := func(target string, everywhere bool) report.Result {
		return faulty(target, report.Unknown, report.NoResponse{Server: "https://s", Everywhere: everywhere})
	}
	for want, found := range map[string][]report.Result{
		"exporter discovery: Kubernetes API from this host": {noResponse("a", true)},
		"exporter discovery: API server https://s":          {noResponse("a", false), noResponse("b", false)},
		"exporter discovery: Kubernetes API":                {noResponse("a", true), faulty("b", report.Unknown, report.RequestFailed{})},
		// While other servers answer, the mistake may be this kubeconfig's.
		"component check: a": {noResponse("a", false)},
	} {
		if roots := rootsOf(diagnosed(found)); len(roots) != 1 || roots[0].String() != want {
			t.Errorf("want %s, got %v", want, roots)
		}
	}
}

func rootsOf(results []report.Result) []report.Result {
	return slices.DeleteFunc(slices.Clone(results), func(r report.Result) bool { return !r.IsRootProblem() })
}
