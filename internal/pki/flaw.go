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

// maxFlaws is the most flaws that one message describes.
const maxFlaws = 3

// flaw is one thing that is wrong with a subject.
type flaw struct {
	faults  []report.Fault
	status  report.Status
	reason  report.Reason
	message string
	advice  string
	// needs is the least of the subject's Fixes that repairs the flaw.
	needs fixKind
}

// fixKind selects one of a subject's Fixes. Each kind includes the effect of the earlier ones.
type fixKind int

const (
	adviceOnly fixKind = iota
	restart
	renew
	reissue
)

// verdict joins flaws into one result, with the status and advice of the worst. With no flaws the result is OK.
func verdict(key report.Key, s Subject, flaws []flaw) report.Result {
	result := report.Result{Key: key, Status: report.OK, Source: s.Source}
	if len(flaws) == 0 {
		return result
	}
	slices.SortStableFunc(flaws, func(a, b flaw) int { return cmp.Compare(a.rank(), b.rank()) })
	worst := flaws[0]
	result.Status, result.Reason = worst.status, worst.reason
	result.Impact, result.Fix = s.Impact, report.Advise(worst.advice)
	if worst.needs != adviceOnly {
		fixes := [...]report.Fix{restart: s.Fixes.Restart, renew: s.Fixes.Renew, reissue: s.Fixes.Reissue}
		largest := slices.MaxFunc(flaws, func(a, b flaw) int { return cmp.Compare(a.needs, b.needs) })
		result = result.Renewable(fixes[largest.needs])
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

// rank orders flaws by status, worst first. Among failing ones, a future expiry comes last.
func (f flaw) rank() int {
	rank := 2 * slices.Index(report.Statuses(), f.status)
	if f.status == report.Failing && f.reason == report.ReasonExpiring {
		rank++
	}
	return rank
}

// lifeFlaws returns the flaw in the validity period of cert, if any. leaf is cert or depends on it.
func (p Policy) lifeFlaws(s Subject, cert, leaf *x509.Certificate, place string) []flaw {
	status, reason := p.judgeCertificate(s, cert)
	if status == report.OK {
		return nil
	}
	f := flaw{status: status, reason: reason}
	life := LifeOf(cert)
	fault := report.OutOfDate{Certificate: Fingerprint(cert), Leaf: Fingerprint(leaf), Validity: life.Validity}
	f.message = fmt.Sprintf("%s %s %s.", title(cert), place, Lifetime(life, p.Now))
	// Renewing a leaf does nothing for its CA.
	if reason != report.ReasonNotYetValid && IsCA(cert) == IsCA(s.Certificates[0]) {
		f.needs, fault.Batch = renew, s.Fixes.Batch
	}
	f.faults = report.Faults(fault)
	switch {
	case reason == report.ReasonNotYetValid:
		f.advice = "Check the clocks of this host and of the issuer. " +
			"If the issuer's clock was wrong, issue the certificate again."
	case IsCA(cert):
		f.advice = "Renew the CA " + place + " and give it to everything that trusts it. " +
			"If its key changes, trust both CAs until every certificate is issued again."
	default:
		f.advice = "Renew the certificate " + place + ", then restart or reload what uses it. " +
			"If renewal is automatic, find out why it has stopped."
	}
	return []flaw{f}
}

// unsuitable returns the flaw of a leaf that does not meet demands, and so must be issued again.
func unsuitable(leaf *x509.Certificate, reason report.Reason, demands ...string) flaw {
	f := flaw{status: report.Failing, reason: reason, needs: reissue}
	for _, demand := range demands {
		f.faults = append(f.faults, report.Unsuitable{Certificate: Fingerprint(leaf), Demand: demand})
	}
	return f
}

// malformed returns a warning that source cannot be loaded in full.
func malformed(source string) flaw {
	faults := report.Faults(report.Unusable{Source: source})
	return flaw{status: report.Warning, reason: report.ReasonMalformed, faults: faults}
}

// nameFlaws returns a flaw if leaf is not valid for all of the subject's names.
func nameFlaws(s Subject, leaf *x509.Certificate) []flaw {
	var lacking, demands []string
	for _, name := range s.Names {
		if leaf.VerifyHostname(name) != nil {
			lacking, demands = append(lacking, name), append(demands, "name "+name)
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	wanted, actual := report.List(lacking, strconv.Quote), cmp.Or(report.List(Names(leaf), strconv.Quote), "none")
	f := unsuitable(leaf, report.ReasonNameMismatch, demands...)
	f.message = fmt.Sprintf("%s %s is not valid for %s. Its names: %s.", title(leaf), s.place(), wanted, actual)
	f.advice = "Issue the certificate again with " + wanted + " among its subject alternative names, " +
		"or have clients use a name that it has."
	return []flaw{f}
}

// commonNameFlaws returns a flaw if the peer does not allow the common name of leaf.
func commonNameFlaws(s Subject, leaf *x509.Certificate) []flaw {
	if len(s.CommonNames) == 0 || slices.Contains(s.CommonNames, leaf.Subject.CommonName) {
		return nil
	}
	allowed := report.List(s.CommonNames, strconv.Quote)
	f := unsuitable(leaf, report.ReasonNameMismatch, "common name "+allowed)
	f.message = fmt.Sprintf("The certificate %s has the common name %.200q, but its peer allows only %s.",
		s.place(), leaf.Subject.CommonName, allowed)
	f.advice = "Issue the certificate again with an allowed common name, or add its name to the peer's list: " +
		"for a front proxy, the API server's --requestheader-allowed-names."
	return []flaw{f}
}

// keyFlaws returns the flaw of the subject's private key, if any.
func keyFlaws(s Subject) []flaw {
	if s.KeyErr == nil || (errors.Is(s.KeyErr, ErrKeyUnloadable) && !s.LoadedByGo) {
		return nil
	}
	leaf, f := s.Certificates[0], malformed(s.KeyFile)
	f.status, f.reason, f.needs = report.Failing, ReasonFor(s.KeyErr), renew
	advice := "Restore the certificate and its key as a pair, or issue both anew. " +
		"Restart nothing that uses them until then: it would not start."
	switch {
	case errors.Is(s.KeyErr, ErrKeyMismatch):
		// A renewal is not enough, since the certificate may be the wrong half of the pair.
		f = unsuitable(leaf, f.reason, "key "+s.KeyFile)
	case errors.Is(s.KeyErr, ErrKeyUnloadable):
		f.needs = adviceOnly
		advice = "Save the key as plain ASCII, with no byte-order mark. " +
			"Restart nothing that uses it until then: it would not start."
	case errors.Is(s.KeyErr, fs.ErrNotExist):
		f.reason = report.ReasonMissing
	}
	f.message = fmt.Sprintf("%s %s cannot be used with the key %s: %v.", title(leaf), s.place(), s.KeyFile, s.KeyErr)
	f.advice = advice
	return []flaw{f}
}

func usageFlaw(s Subject, leaf *x509.Certificate, err error) flaw {
	f := unsuitable(leaf, report.ReasonWrongUsage, err.Error())
	f.message = fmt.Sprintf("%s %s may not be used here: %v.", title(leaf), s.place(), err)
	f.advice = "Check that this is the right certificate. " +
		"If so, issue it again with the usage that it needs, from a CA that may sign it."
	return f
}

func corruptionFlaws(s Subject) []flaw {
	if len(s.Corrupt) == 0 {
		return nil
	}
	f := malformed(s.Source)
	f.message = fmt.Sprintf("%s has a certificate block that cannot be parsed, at line %s. Good blocks: %d.",
		s.path(), report.List(s.Corrupt, strconv.Itoa), len(s.Certificates))
	f.advice = "Restore the damaged block, or remove it if nothing needs it. " +
		"Some programs refuse a whole bundle that has a damaged block."
	if len(s.Certificates) == 0 {
		f.status, f.needs = report.Failing, reissue
		f.advice = "Restore it from a backup, or issue the certificate again."
	}
	return []flaw{f}
}

// loaderFlaws returns a flaw if Parse finds certificates that the component's own loader skips.
// Skipping only some CAs is a warning: any chain that needs them fails in its own result.
func loaderFlaws(s Subject) []flaw {
	if !s.LoadedByGo || len(s.Unloadable) == 0 {
		return nil
	}
	f := malformed(s.Source)
	f.message = fmt.Sprintf("%s holds %s in a form that Go's loader, which Kubernetes and etcd use, skips.",
		s.path(), report.List(s.Unloadable, Describe))
	f.advice = "Write it again as plain PEM: no DER, byte-order mark or indentation, the label CERTIFICATE, " +
		"and each BEGIN and END on a line of its own. Then restart what loads it."
	if len(s.Unloadable) == len(s.Certificates) || !IsCA(s.Unloadable[0]) {
		f.status = report.Failing
	}
	return []flaw{f}
}

// staleFlaw returns the flaw of a server that has not loaded stored. It is a warning,
// or as severe as the worst of flaws, which are those of the served certificate.
func (p Policy) staleFlaw(s Subject, stored *x509.Certificate, flaws []flaw) flaw {
	leaf := s.Certificates[0]
	stale := flaw{
		faults: report.Faults(report.NotReloaded{Served: Fingerprint(leaf), Stored: Fingerprint(stored)}),
		status: report.Warning, reason: report.ReasonNotReloaded, needs: restart,
		message: fmt.Sprintf("%s still serves a certificate that %s no longer holds.\nServed: %s\nOn disk: %s",
			s.ServedBy, s.path(), Lifetime(LifeOf(leaf), p.Now), Lifetime(LifeOf(stored), p.Now)),
		advice: "Restart the server, so that it loads the file, which needs no renewal.",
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
