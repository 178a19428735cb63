package credential

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// tokenFor returns a service account's token, with times counted from now.
func tokenFor(now time.Time, start, end time.Duration, more string) Credential {
	return FromToken("file", unsigned(fmt.Sprintf(`{"sub":"system:serviceaccount:a:b","iat":%d,"exp":%d%s}`,
		now.Add(start).Unix(), now.Add(end).Unix(), more)))
}

func pairOf(t *testing.T, cert *pkitest.Cert) Credential {
	t.Helper()
	c, err := FromKeyPair(Part{Source: "file", Data: cert.PEM()}, Part{Source: "key", Data: cert.KeyPEM(t)})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestWho(t *testing.T) {
	node := pkitest.SelfSigned(t, "system:node:a", pkitest.Groups("system:nodes"))
	for want, c := range map[string]Credential{
		"system:node:a [system:nodes]": pairOf(t, node),
		"system:serviceaccount:a:b []": tokenFor(time.Now(), 0, time.Hour, ""),
		" []":                          FromToken("file", unsigned(`{"sub":"alice"}`)),
	} {
		if got := fmt.Sprint(c.Who.User, " ", c.Who.Groups); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestPrintingGivesNothingAway(t *testing.T) {
	c := FromToken("file", "s3cret")
	if got := fmt.Sprintf("%v %+v %s", c, &c, c.Details); strings.Contains(got, "s3cret") {
		t.Errorf("got %s", got)
	}
}

func TestJudgeDates(t *testing.T) {
	now := time.Now()
	stale := fmt.Sprintf(`,"kubernetes.io":{"warnafter":%d}`, now.Add(-time.Minute).Unix())
	ended := pkitest.SelfSigned(t, "a", pkitest.Life(-time.Hour, -time.Minute))
	for name, test := range map[string]struct {
		credential Credential
		status     report.Status
		reason     report.Reason
	}{
		"fresh":               {tokenFor(now, -time.Minute, time.Hour, ""), report.OK, ""},
		"opaque":              {FromToken("file", "s3cret"), report.OK, ""},
		"early within leeway": {tokenFor(now, 30*time.Second, time.Hour, ""), report.OK, ""},
		"early":               {tokenFor(now, 5*time.Minute, time.Hour, ""), report.Failing, report.ReasonNotYetValid},
		"nearly over":         {tokenFor(now, -19*time.Hour, time.Hour, ""), report.Warning, report.ReasonExpiring},
		"on its extension":    {tokenFor(now, -time.Hour, 999*time.Hour, stale), report.Warning, report.ReasonExpiring},
		"expired token":       {tokenFor(now, -time.Hour, -time.Minute, ""), report.Failing, report.ReasonExpired},
		"expired certificate": {pairOf(t, ended), report.Failing, report.ReasonExpired},
	} {
		got := test.credential.JudgeDates(pki.Policy{Now: now, Expiry: config.Default().Expiry})
		_, hasFault := report.FaultOf[report.OutOfDate](got)
		if got.Status != test.status || got.Reason != test.reason || hasFault != test.status.IsFault() {
			t.Errorf("%s: got %+v, want %s %s", name, got, test.status, test.reason)
		}
	}
}
