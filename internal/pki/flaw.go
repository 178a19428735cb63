package pki

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxFlaws bounds the flaws that one message spells out.
const maxFlaws = 3

// flaw is one thing that is wrong with a subject.
type flaw struct {
	faults  []report.Fault
	status  report.Status
	reason  report.Reason
	message string
	fix     string
	cure    cure
}

// cure is the least of the subject's Cures that mends a flaw. Each does what the earlier ones do.
type cure int

const (
	noCure cure = iota
	restart
	renew
	reissue
)

// verdict makes one result of flaws, which the worst leads. With none it is OK.
func verdict(key report.Key, s Subject, flaws []flaw) report.Result {
	result := report.Result{Key: key, Status: report.OK, Source: s.Source}
	if len(flaws) == 0 {
		return result
	}
	slices.SortStableFunc(flaws, func(a, b flaw) int { return cmp.Compare(a.rank(), b.rank()) })
	result.Status, result.Reason, result.Impact, result.Fix = flaws[0].status, flaws[0].reason, s.Impact, report.Advise(flaws[0].fix)
	if flaws[0].cure != noCure {
		most := slices.MaxFunc(flaws, func(a, b flaw) int { return cmp.Compare(a.cure, b.cure) }).cure
		result = result.Renewable([...]report.Fix{restart: s.Fixes.Restart, renew: s.Fixes.Renew, reissue: s.Fixes.Reissue}[most])
	}
	var lines []string
	for i, f := range flaws {
		result.Faults = append(result.Faults, f.faults...)
		if i < maxFlaws {
			lines = append(lines, f.message)
		}
	}
	if rest := len(flaws) - len(lines); rest > 0 {
		lines = append(lines, fmt.Sprintf("Problems not shown: %d.", rest))
	}
	result.Message = strings.Join(lines, "\n")
	return result
}

// rank puts the worst first, and what has broken before what is going to.
func (f flaw) rank() int {
	rank := 2 * slices.Index(report.Statuses(), f.status)
	if f.status == report.Failing && f.reason == report.ReasonExpiring {
		rank++
	}
	return rank
}

// lifeFlaws has the flaw of cert's lifetime, if there is one. leaf depends on it.
func (p Policy) lifeFlaws(s Subject, cert, leaf *x509.Certificate, place string) []flaw {
	status, reason := p.judgeCertificate(s, cert)
	if status == report.OK {
		return nil
	}
	f := flaw{status: status, reason: reason}
	fault := report.OutOfDate{Certificate: Fingerprint(cert), Leaf: Fingerprint(leaf), Validity: LifeOf(cert).Validity}
	f.message = fmt.Sprintf("%s %s %s.", title(cert), place, Lifetime(LifeOf(cert), p.Now))
	// Renewing a leaf does nothing for its CA.
	if reason != report.ReasonNotYetValid && IsCA(cert) == IsCA(s.Certificates[0]) {
		f.cure, fault.Batch = renew, s.Fixes.Batch
	}
	f.faults = report.Faults(fault)
	switch {
	case reason == report.ReasonNotYetValid:
		f.fix = "Check the clocks of this host and of the issuer. If the issuer's was wrong, issue the certificate again."
	case IsCA(cert):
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
	wanted := report.List(lacking, strconv.Quote)
	var faults []report.Fault
	for _, name := range lacking {
		faults = append(faults, report.Unsuitable{Certificate: Fingerprint(leaf), Demand: "name " + name})
	}
	return []flaw{{
		faults: faults,
		status: report.Failing, reason: report.ReasonNameMismatch, cure: reissue,
		message: fmt.Sprintf("%s %s is not valid for %s. Its names: %s.", title(leaf), s.place(), wanted, cmp.Or(report.List(Names(leaf), strconv.Quote), "none")),
		fix:     fmt.Sprintf("Issue it again with %s among its subject alternative names, or have clients use a name that it has.", wanted),
	}}
}

// commonNameFlaws has the flaw of leaf being none of those that its peer lets in.
func commonNameFlaws(s Subject, leaf *x509.Certificate) []flaw {
	if len(s.CommonNames) == 0 || slices.Contains(s.CommonNames, leaf.Subject.CommonName) {
		return nil
	}
	allowed := report.List(s.CommonNames, strconv.Quote)
	return []flaw{{
		faults: report.Faults(report.Unsuitable{Certificate: Fingerprint(leaf), Demand: "common name " + allowed}),
		status: report.Failing, reason: report.ReasonNameMismatch, cure: reissue,
		message: fmt.Sprintf("The certificate %s has the common name %.200q, but its peer allows only %s.", s.place(), leaf.Subject.CommonName, allowed),
		fix:     "Issue it again with an allowed common name, or add its name to the peer's list: for a front proxy, the API server's --requestheader-allowed-names.",
	}}
}

// keyFlaws has the flaw of the subject's private key, if there is one.
func keyFlaws(s Subject) []flaw {
	if s.KeyErr == nil || (errors.Is(s.KeyErr, ErrKeyUnloadable) && !s.LoadedByGo) {
		return nil
	}
	f := flaw{
		faults: report.Faults(report.Unusable{Source: s.KeyFile}), status: report.Failing, reason: ReasonFor(s.KeyErr), cure: renew,
		message: fmt.Sprintf("%s %s cannot be used with the key %s: %v.", title(s.Certificates[0]), s.place(), s.KeyFile, s.KeyErr),
		fix:     "Restore the certificate and its key as a pair, or issue both anew. Restart nothing that uses them until then: it would not start.",
	}
	switch {
	case errors.Is(s.KeyErr, ErrKeyMismatch):
		f.cure = reissue // It may be the certificate that is the stranger.
		f.faults = report.Faults(report.Unsuitable{Certificate: Fingerprint(s.Certificates[0]), Demand: "key " + s.KeyFile})
	case errors.Is(s.KeyErr, ErrKeyUnloadable):
		f.cure, f.fix = noCure, "Save the key as plain ASCII, with no byte-order mark. Restart nothing that uses it until then: it would not start."
	case errors.Is(s.KeyErr, fs.ErrNotExist):
		f.reason = report.ReasonMissing
	}
	return []flaw{f}
}

func usageFlaw(s Subject, leaf *x509.Certificate, err error) flaw {
	return flaw{
		faults: report.Faults(report.Unsuitable{Certificate: Fingerprint(leaf), Demand: err.Error()}),
		status: report.Failing, reason: report.ReasonWrongUsage, cure: reissue,
		message: fmt.Sprintf("%s %s may not be used here: %v.", title(leaf), s.place(), err),
		fix:     "Check that it is the right certificate for this place. If so, issue it again with the usage that it needs, from a CA that may sign it.",
	}
}

func corruptionFlaws(s Subject) []flaw {
	if len(s.Corrupt) == 0 {
		return nil
	}
	f := flaw{
		faults: report.Faults(report.Unusable{Source: s.Source}), status: report.Warning, reason: report.ReasonMalformed,
		message: fmt.Sprintf("%s has a certificate block that cannot be parsed, at line %s. Good blocks: %d.",
			s.path(), report.List(s.Corrupt, strconv.Itoa), len(s.Certificates)),
		fix: "Restore the damaged block, or remove it if nothing needs it. Some programs refuse the whole bundle over one.",
	}
	if len(s.Certificates) == 0 {
		f.status, f.cure, f.fix = report.Failing, reissue, "Restore it from a backup, or issue the certificate again."
	}
	return []flaw{f}
}

// loaderFlaws has the flaw of certificates that we can read and their component
// cannot. Where it only loses some CAs, the chains that need them say how bad that is.
func loaderFlaws(s Subject) []flaw {
	if !s.LoadedByGo || len(s.Unloadable) == 0 {
		return nil
	}
	f := flaw{
		faults: report.Faults(report.Unusable{Source: s.Source}), status: report.Warning, reason: report.ReasonMalformed,
		message: fmt.Sprintf("%s holds %s in a form that Go's loader, which Kubernetes and etcd use, passes over.", s.path(), report.List(s.Unloadable, Describe)),
		fix: "Write it again as plain PEM: no DER, byte-order mark or indentation, the label CERTIFICATE, and each BEGIN and END on a line of its own. " +
			"Then restart what loads it.",
	}
	if len(s.Unloadable) == len(s.Certificates) || !IsCA(s.Unloadable[0]) {
		f.status = report.Failing
	}
	return []flaw{f}
}

// staleFlaw is as severe as the flaws of what is still served.
func (p Policy) staleFlaw(s Subject, stored *x509.Certificate, flaws []flaw) flaw {
	leaf := s.Certificates[0]
	stale := flaw{
		faults: report.Faults(report.NotReloaded{Served: Fingerprint(leaf), Stored: Fingerprint(stored)}), status: report.Warning, reason: report.ReasonNotReloaded, cure: restart,
		message: fmt.Sprintf("%s still serves a certificate that %s no longer holds.\nServed: %s\nOn disk: %s",
			s.ServedBy, s.path(), Lifetime(LifeOf(leaf), p.Now), Lifetime(LifeOf(stored), p.Now)),
		fix: "Restart the server, so that it loads the file, which needs no renewal.",
	}
	for _, f := range flaws {
		if f.status.WorseThan(stale.status) {
			stale.status = f.status
		}
		if f.reason == report.ReasonNameMismatch {
			stale.message += "\n" + f.message
		}
	}
	return stale
}

// ReasonIn says which kind of failure an error of crypto/x509 is. It reads the
// text, since most reach us by way of a log or another server. It returns ""
// for one that it does not know.
func ReasonIn(text string) report.Reason {
	// What follows the first words may quote a certificate's names.
	_, text, _ = strings.Cut(text, "x509: ")
	starts := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
	}
	switch {
	case starts("certificate signed by unknown authority"):
		return report.ReasonUnknownAuthority
	case starts("certificate specifies an incompatible key usage"):
		return report.ReasonWrongUsage
	case starts("certificate is valid for", "certificate is not valid for any names", "certificate relies on legacy Common Name", "cannot validate certificate for"):
		return report.ReasonNameMismatch
	case !starts("certificate has expired or is not yet valid"):
		return ""
	case strings.Contains(text, " is before "):
		return report.ReasonNotYetValid
	default:
		return report.ReasonExpired
	}
}
