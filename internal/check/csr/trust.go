package csr

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// clientCAs are all that the API servers trust, and perhaps some that they once
// did. So absence proves distrust, and presence proves nothing.
type clientCAs struct {
	certsource.Content
	pool *pki.Pool
}

func readClientCAs(ctx context.Context, client *kube.Client) clientCAs {
	source := certsource.SystemConfigMap("extension-apiserver-authentication", "client-ca-file")
	content := certsource.NewReader(nil, client).ReadRemote(ctx, source)
	return clientCAs{Content: content, pool: pki.NewPool(content.Certificates)}
}

// distrust names the CA that an issued certificate needs, if that is no client CA.
func (c clientCAs) distrust(issued []byte, now time.Time) string {
	bundle, err := pki.Parse(issued)
	if c.Failure != nil || err != nil || len(bundle.Certificates) == 0 {
		return ""
	}
	_, err = c.pool.Verify(bundle.Certificates[0], pki.NewPool(bundle.Certificates[1:]), config.UsageClient, now)
	if unknown, ok := errors.AsType[*pki.UnknownAuthorityError](err); ok {
		return pki.DescribeIssuer(unknown.Unverified)
	}
	return ""
}

// trust is the verdict on the last certificate that signer issued to each
// subject. There is none while the API holds no such certificate.
func (t *tally) trust(signer string) []report.Result {
	total := 0
	var refused, needed []string
	for who, h := range t.applicants {
		if who.signer != signer || h.lastIssued.IsZero() {
			continue
		}
		total++
		if h.distrust != "" {
			refused, needed = append(refused, who.subject), append(needed, h.distrust)
		}
	}
	if total == 0 {
		return nil
	}

	cas := t.clientCAs()
	result := report.Result{Status: report.OK, Message: fmt.Sprintf("The certificates last issued chain to a client CA. Subjects: %d.", total)}
	switch {
	case cas.Failure != nil && cas.Failure.IsRequestFailure():
		result = cas.Failure.Result
	case cas.Failure != nil:
		result = report.Result{Status: report.Skipped, Reason: report.ReasonNotVisible, Message: "The client CAs are not published: " + cas.Failure.Message}
	case len(refused) > 0:
		slices.Sort(refused)
		needed = slices.Compact(slices.Sorted(slices.Values(needed)))
		result = untrusted(refused, needed, cas.Certificates)
		for _, ca := range needed {
			result.Faults = append(result.Faults, report.Untrusted{Issuer: ca, Trust: cas.Label})
		}
	}
	result.Key = report.Key{Check: report.CheckCSR, Component: "kube-controller-manager", Target: "certificates from " + signer}
	return []report.Result{result}
}

// untrusted is the result when subjects have certificates from needed, which are no client CAs.
func untrusted(subjects, needed []string, found []*x509.Certificate) report.Result {
	return report.Result{
		Status: report.Failing, Reason: report.ReasonUnknownAuthority,
		Message: fmt.Sprintf("The signer issues from a CA that is not among the API server's client CAs.\nIssued to: %s\nNeeds: %s\nFound: %s",
			report.List(subjects, strconv.Quote), report.Join(needed), report.List(found, pki.Describe)),
		Impact: "Whoever uses such a certificate gets 401, so nodes cannot join, and drop out as they renew.",
		Fix:    report.Advise("Add that CA to the API server's --client-ca-file, or point kube-controller-manager's --cluster-signing-cert-file and --cluster-signing-key-file at a client CA and have those certificates issued again."),
	}
}
