package certverdict

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxFlaws bounds the flaws that one message spells out.
const maxFlaws = 3

// flaw is one thing that is wrong with a subject.
type flaw struct {
	fault   fault
	status  report.Status
	reason  report.Reason
	message string
	fix     string
	// renewable is set when the subject's own Fix cures it.
	renewable bool
}

// record makes one result of flaws, which the worst leads.
func (l *Ledger) record(result report.Result, s Subject, flaws []flaw) {
	slices.SortStableFunc(flaws, func(a, b flaw) int { return cmp.Compare(a.rank(), b.rank()) })
	result.Status, result.Reason, result.Fix = flaws[0].status, flaws[0].reason, flaws[0].fix
	if flaws[0].renewable && s.Fix != "" {
		result.Fix += " " + s.Fix
	}
	result.Impact = s.Impact
	if result.Status.IsFault() {
		result.Explains = s.Explains
	}
	var lines []string
	var faults []fault
	for i, f := range flaws {
		faults = append(faults, f.fault)
		if i < maxFlaws {
			lines = append(lines, f.message)
		}
	}
	if rest := len(flaws) - len(lines); rest > 0 {
		lines = append(lines, fmt.Sprintf("Problems not shown: %d.", rest))
	}
	result.Message = strings.Join(lines, "\n")
	l.add(result, faults)
}

// rank puts the worst first, and what has broken before what is going to.
func (f flaw) rank() int {
	rank := 2 * slices.Index(report.Statuses(), f.status)
	if f.status == report.Failing && f.reason == report.ReasonExpiring {
		rank++
	}
	return rank
}

// lifeFlaws has the flaw of cert's lifetime, if there is one.
func lifeFlaws(policy pki.Policy, s Subject, cert *x509.Certificate, place string) []flaw {
	status, reason := policy.Judge(pki.LifeOf(cert))
	if status == report.OK {
		return nil
	}
	f := flaw{fault: lifeFault(cert), status: status, reason: reason}
	f.message = fmt.Sprintf("%s %s %s.", title(cert), place, Lifetime(pki.LifeOf(cert), policy.Now))
	// Renewing a leaf does nothing for its CA.
	f.renewable = reason != report.ReasonNotYetValid && pki.IsCA(cert) == pki.IsCA(s.Certificates[0])
	switch {
	case reason == report.ReasonNotYetValid:
		f.fix = "Check the clocks of this host and of the issuer. If the issuer's was wrong, issue the certificate again."
	case pki.IsCA(cert):
		f.fix = fmt.Sprintf("Renew the CA %s and give it to everything that trusts it. If its key changes, trust both CAs until every certificate is issued again.", place)
	default:
		f.fix = fmt.Sprintf("Renew the certificate %s, then restart or reload what uses it. If renewal is automatic, find out why it has stopped.", place)
	}
	return []flaw{f}
}

// nameFlaws has the flaw of leaf lacking any of the subject's names.
func nameFlaws(s Subject, leaf *x509.Certificate) []flaw {
	lacking := slices.DeleteFunc(slices.Clone(s.Names), func(name string) bool { return leaf.VerifyHostname(name) == nil })
	if len(lacking) == 0 {
		return nil
	}
	wanted := pki.List(lacking, strconv.Quote)
	return []flaw{{
		fault:  fault("name "+wanted) + lifeFault(leaf),
		status: report.Failing, reason: report.ReasonNameMismatch, renewable: true,
		message: fmt.Sprintf("%s %s is not valid for %s. Its names: %s.", title(leaf), s.place(), wanted, cmp.Or(pki.List(pki.Names(leaf), strconv.Quote), "none")),
		fix:     fmt.Sprintf("Issue it again with %s among its subject alternative names, or have clients use a name that it has.", wanted),
	}}
}

// commonNameFlaws has the flaw of leaf being none of those that its peer lets in.
func commonNameFlaws(s Subject, leaf *x509.Certificate) []flaw {
	if len(s.CommonNames) == 0 || slices.Contains(s.CommonNames, leaf.Subject.CommonName) {
		return nil
	}
	allowed := pki.List(s.CommonNames, strconv.Quote)
	return []flaw{{
		fault:  fault("common name "+allowed) + lifeFault(leaf),
		status: report.Failing, reason: report.ReasonNameMismatch, renewable: true,
		message: fmt.Sprintf("The certificate %s has the common name %.200q, but its peer allows only %s.", s.place(), leaf.Subject.CommonName, allowed),
		fix:     "Issue it again with an allowed common name, or add its name to the peer's list: for a front proxy, the API server's --requestheader-allowed-names.",
	}}
}

// keyFlaws has the flaw of the subject's private key, if there is one.
func keyFlaws(s Subject) []flaw {
	if s.KeyErr == nil {
		return nil
	}
	f := flaw{
		fault: sourceFault(s.KeyFile), status: report.Failing, reason: pki.ReasonFor(s.KeyErr), renewable: true,
		message: fmt.Sprintf("%s %s cannot be used with the key %s: %v.", title(s.Certificates[0]), s.place(), s.KeyFile, s.KeyErr),
		fix:     "Restore the certificate and its key as a pair, or issue both anew. Restart nothing that uses them until then: it would not start.",
	}
	switch {
	case errors.Is(s.KeyErr, pki.ErrKeyMismatch):
		f.fault += lifeFault(s.Certificates[0])
	case errors.Is(s.KeyErr, fs.ErrNotExist):
		f.reason = report.ReasonMissing
	}
	return []flaw{f}
}

func usageFlaw(s Subject, leaf *x509.Certificate, err error) flaw {
	return flaw{
		fault:  fault("usage "+err.Error()) + lifeFault(leaf),
		status: report.Failing, reason: report.ReasonWrongUsage, renewable: true,
		message: fmt.Sprintf("%s %s may not be used here: %v.", title(leaf), s.place(), err),
		fix:     "Check that it is the right certificate for this place. If so, issue it again with the usage that it needs, from a CA that may sign it.",
	}
}

func title(cert *x509.Certificate) string {
	if pki.IsCA(cert) {
		return fmt.Sprintf("CA %.200q", pki.Name(cert.Subject))
	}
	return fmt.Sprintf("Certificate %.200q", pki.Name(cert.Subject))
}

func (s Subject) place() string {
	if s.ServedBy != "" {
		return "served by " + s.ServedBy
	}
	return "in " + s.Source
}

// Lifetime says where now is in life, such as
// "expires in 12 days, at 2030-01-02 15:04 UTC".
func Lifetime(life pki.Life, now time.Time) string {
	switch {
	case now.After(life.NotAfter):
		return fmt.Sprintf("expired %s ago, at %s", Span(life.NotAfter, now), moment(life.NotAfter))
	case now.Before(life.NotBefore):
		return fmt.Sprintf("is not valid for another %s, until %s", Span(now, life.NotBefore), moment(life.NotBefore))
	default:
		return fmt.Sprintf("expires in %s, at %s", Span(now, life.NotAfter), moment(life.NotAfter))
	}
}

func moment(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }

// Span counts in seconds, since a Duration cannot reach the year 9999.
func Span(from, to time.Time) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	switch seconds := to.Unix() - from.Unix(); {
	case seconds >= 2*day:
		return fmt.Sprintf("%d days", seconds/day)
	case seconds >= 2*hour:
		return fmt.Sprintf("%d hours", seconds/hour)
	case seconds >= 2*minute:
		return fmt.Sprintf("%d minutes", seconds/minute)
	default:
		return fmt.Sprintf("%ds", seconds)
	}
}
