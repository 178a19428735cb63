package pki

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Trust is the set of CAs that a chain is verified against.
type Trust struct {
	// Source is the label that results and metrics carry.
	Source string
	Pool   *Pool
	// Damaged names a part of the trust that could not be read or parsed, and so may hold a CA that seems missing.
	Damaged string
	// Via names an object from which CAs are copied into the trust.
	Via string
	// Unreadable is set if a damaged part may be intact, and only the exporter cannot read it.
	Unreadable bool
}

// Chain returns the verdict on verifying s, which has at least one certificate,
// against trust, under key.
func (p Policy) Chain(key report.Key, s Subject, trust Trust) report.Findings {
	intermediates := NewPool(s.Certificates)
	leaves := s.leaves(p.Now)

	var flaws []flaw
	var shortest Chain
	complete := true
	for _, leaf := range leaves {
		chain, err := trust.Pool.Verify(leaf, intermediates, s.Usage, p.Now)
		if unknown, ok := errors.AsType[*UnknownAuthorityError](err); ok {
			flaws = append(flaws, authorityFlaw(s, leaf, trust, unknown))
		} else if err != nil {
			flaws = append(flaws, usageFlaw(s, leaf, err))
		} else {
			flaws = append(flaws, p.chainLifeFlaws(s, trust, chain)...)
			if shortest == nil || chain.Life().NotAfter.Before(shortest.Life().NotAfter) {
				shortest = chain
			}
		}
		complete = complete && err == nil
	}
	flaws = append(flaws, nameFlaws(s, leaves[0])...)

	observation := report.Chain{Component: s.Component, Source: s.Source, Trust: trust.Source}
	observation.Valid = !slices.ContainsFunc(flaws, func(f flaw) bool { return f.reason != report.ReasonExpiring })
	if complete {
		observation.NotAfter = shortest.Life().NotAfter
	}
	result := verdict(key, s, flaws)
	if result.Status == report.OK {
		result.Message = fmt.Sprintf("%s chains to %s. The chain %s.",
			title(shortest[0]), Describe(shortest[len(shortest)-1]), Lifetime(shortest.Life(), p.Now))
	}
	findings := report.Findings{Results: []report.Result{result}}
	if !slices.ContainsFunc(flaws, func(f flaw) bool { return f.status == report.Unknown }) {
		findings.Chains = []report.Chain{observation}
	}
	return findings
}

// chainLifeFlaws judges the dates of every certificate in chain, even a superseded one, since there is
// no better chain. An expiring CA that outlasts the leaf is not a flaw: that is normal in a rotation.
func (p Policy) chainLifeFlaws(s Subject, trust Trust, chain Chain) []flaw {
	var flaws []flaw
	leaf := chain[0]
	for i, cert := range chain {
		place := s.place()
		if i > 0 && i == len(chain)-1 {
			place = "in " + trust.Source
		}
		for _, f := range p.lifeFlaws(s, cert, leaf, place) {
			if f.reason == report.ReasonExpiring && cert.NotAfter.After(leaf.NotAfter) {
				continue
			}
			if cert.NotAfter.Before(leaf.NotAfter) && f.reason != report.ReasonNotYetValid {
				f.message += fmt.Sprintf(" %s %s depends on it, so its own expiry, at %s, does not count.",
					title(leaf), s.place(), report.Minute(leaf.NotAfter))
			}
			flaws = append(flaws, f)
		}
	}
	return flaws
}

func authorityFlaw(s Subject, leaf *x509.Certificate, trust Trust, unknown *UnknownAuthorityError) flaw {
	unverified := unknown.Unverified
	issuer := DescribeIssuer(unverified)
	if len(s.Corrupt) > 0 {
		trust.Damaged = cmp.Or(trust.Damaged, s.Source)
	}
	f := flaw{
		faults: report.Faults(report.Untrusted{
			Certificate: Fingerprint(leaf), Issuer: issuer,
			Trust: trust.Source, Damaged: trust.Damaged, Via: trust.Via,
		}),
		status: report.Failing, reason: report.ReasonUnknownAuthority, needs: renew,
		advice: "If that CA should be trusted, add it to " + editable(trust.Source) + "; " +
			"if it is an intermediate, put it after the certificate. " +
			"Otherwise issue each certificate that it signed again, from a trusted CA.",
	}
	problem := "is signed by no CA in " + trust.Source
	if len(unknown.SameName) > 0 {
		problem += ", where a CA has the same name and another key"
		// Renewing from the local CA would do harm if that CA is the stale one.
		f.needs = adviceOnly
		f.advice = "The CA was recreated, or the CA or the certificate is left over from another cluster. " +
			"Put the current CA in " + editable(trust.Source) + ", " +
			"or issue each certificate named here again from it, whichever is stale."
	} else if isSelfIssued(unverified) {
		problem = "is self-signed, and not in " + trust.Source
	}
	// CAs with the issuer's name go first, since a long list is cut short.
	others := report.Filter(unknown.Found, func(ca *x509.Certificate) bool {
		return !bytes.Equal(ca.RawSubject, unverified.RawIssuer)
	})
	found := cmp.Or(report.List(slices.Concat(unknown.SameName, others), Describe), "the system's roots")
	f.message = fmt.Sprintf("%s %s %s.\nNeeds: %s\nFound: %s", title(unverified), s.place(), problem, issuer, found)
	if trust.Unreadable {
		f.status = report.Unknown
	}
	return f
}

// editable returns where to change the CAs of source. The control plane would undo an edit of its own ConfigMaps.
func editable(source string) string {
	object, key, _ := strings.Cut(source, "#")
	switch {
	case strings.HasPrefix(object, "configmap/") && strings.HasSuffix(object, "/kube-root-ca.crt"):
		return "kube-controller-manager's --root-ca-file (restart it, and it rewrites " + source + ")"
	case object == "configmap/kube-system/extension-apiserver-authentication":
		return "the API server's --" + key + " (it rewrites " + source + ")"
	}
	return source
}
