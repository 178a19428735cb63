package openshift

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const noRollOut = "The operator cannot roll out a revision, " +
	"so this part of the control plane cannot be updated or replaced."

// item is an object to examine in this run: one that a profile names, or a revision's copy of it.
type item struct {
	profile.OperandObject
	ref kube.Ref
	key report.Key
	// role says which revision a copy belongs to, and is empty for others.
	role string
	// reportedMissing is set when the operator says that it is missing.
	reportedMissing bool
	// operatorErr is why the operator could not be asked.
	operatorErr error

	result report.Result
	// certificates is the only one of the object's values that is kept.
	certificates []byte
}

// itemsOf returns what an operand needs at these revisions, and whatever else
// its operator reports as missing.
func itemsOf(operand profile.Operand, revisions rollOut, missing []kube.Ref) []*item {
	var items []*item
	add := func(object profile.OperandObject, revision int) {
		key := report.Key{Check: report.CheckOpenShift, Component: operand.Name, Target: object.Object}
		it := &item{OperandObject: object, ref: kube.RefOf(object.Object), key: key}
		it.Impact = cmp.Or(it.Impact, noRollOut)
		if revision > 0 {
			it.role = "target revision"
			if revision == revisions.current {
				it.role = "current revision"
			}
			it.key.Target += " (" + it.role + ")"
			it.ref.Name = fmt.Sprintf("%s-%d", it.ref.Name, revision)
			// A revision's copy is made once, and outlives its source.
			it.CopyOf = ""
		}
		if !slices.ContainsFunc(items, func(other *item) bool { return other.ref == it.ref }) {
			it.reportedMissing = slices.Contains(missing, it.ref)
			items = append(items, it)
		}
	}
	for _, e := range operand.Objects {
		add(e, 0)
		if e.Revisioned {
			add(e, revisions.current)
			add(e, revisions.target)
		}
	}
	for _, ref := range missing {
		var revision int
		ref.Name, revision = cutRevision(ref.Name)
		if revision == 0 || revision == revisions.current || revision == revisions.target {
			add(profile.OperandObject{Object: ref.Target()}, revision)
		}
	}
	return items
}

// cutRevision splits the name of a revision's copy. Other names have revision zero.
func cutRevision(name string) (string, int) {
	if i := strings.LastIndex(name, "-"); i > 0 {
		if revision, err := strconv.Atoi(name[i+1:]); err == nil && revision > 0 {
			return name[:i], revision
		}
	}
	return name, 0
}

// source is the label of the item's certificates in keys and metrics.
func (it *item) source() string { return it.key.Target + "#" + it.Holds.CertificateKey() }

// propagation is how long a new signer may take to reach the bundles that must
// trust it. Its operator allows about five minutes before putting it to use.
const propagation = 10 * time.Minute

// judge returns the results of the examined items and of their certificates.
func judge(items []*item, policy pki.Policy) report.Findings {
	bundles := map[*item]pki.Bundle{}
	trusts := map[string]pki.Trust{}
	for _, it := range items {
		parsed, ok := it.parse()
		if !ok {
			continue
		}
		bundles[it] = parsed
		if it.Holds == profile.Bundle && len(parsed.Certificates) > 0 {
			trust := pki.Trust{Source: it.source(), Pool: pki.NewPool(parsed.Certificates)}
			if len(parsed.Corrupt) > 0 {
				trust.Damaged = it.source()
			}
			trusts[it.ref.Target()] = trust
		}
	}
	var findings report.Findings
	for _, it := range items {
		findings.Results = append(findings.Results, it.result)
		parsed, ok := bundles[it]
		if !ok {
			continue
		}
		subject := pki.Subject{
			Component: it.key.Component, Source: it.source(), Path: it.ref.Target() + "#" + it.Holds.CertificateKey(),
			Bundle: parsed, Usage: it.Usage, Impact: it.Impact,
			Renewer: report.Renewer{Name: "an OpenShift operator", Automatic: true}, RenewsAll: true,
			Fixes: report.SingleFix(report.Advise("An operator manages this, so see `oc get clusteroperators`.")),
		}
		chained := subject
		if it.Holds == profile.Bundle {
			subject.Certificates = lastToExpire(parsed.Certificates)
			chained.Certificates = lastToExpire(propagated(parsed.Certificates, policy.Now))
		}
		findings.Add(policy.Certificates(subject.Key(), subject))
		if trust, ok := trusts[it.TrustedBy]; ok && len(chained.Certificates) > 0 {
			trust.Via = it.Via
			findings.Add(policy.Chain(chained.ChainKey(trust.Source), chained, trust))
		}
	}
	return findings
}

// parse returns the item's certificates. If it should have some and has none,
// that becomes its result.
func (it *item) parse() (pki.Bundle, bool) {
	if it.result.Status != report.OK || it.Holds.CertificateKey() == "" {
		return pki.Bundle{}, false
	}
	parsed, err := pki.Parse(it.certificates)
	if err != nil {
		it.result = report.Result{
			Key: it.key, Status: report.Failing, Reason: pki.ReasonFor(err), Impact: it.Impact, Fix: it.restoreFix(),
			Source: it.ref.Target(), Faults: report.Faults(report.Unusable{Source: it.ref.Target(), CopyOf: it.CopyOf}),
			Message: fmt.Sprintf("Key %s of %s cannot be used: %v.", it.Holds.CertificateKey(), it.ref, err),
		}
	}
	return parsed, err == nil
}

func lastToExpire(certs []*x509.Certificate) []*x509.Certificate {
	if len(certs) == 0 {
		return nil
	}
	return []*x509.Certificate{slices.MaxFunc(certs, pki.CompareNotAfter)}
}

// propagated leaves out the certificates that are too new to be trusted
// everywhere, and the expired ones that they replace.
func propagated(certs []*x509.Certificate, now time.Time) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(certs), func(cert *x509.Certificate) bool {
		return now.Sub(cert.NotBefore) < propagation || now.After(cert.NotAfter)
	})
}
