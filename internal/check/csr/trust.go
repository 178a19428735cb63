package csr

import (
	"context"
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

// clientCAs holds all client CAs that the API servers trust, and perhaps some that they no longer
// trust. So a CA that is absent is not trusted, but one that is present may not be trusted either.
type clientCAs struct {
	certsource.Content
	pool *pki.Pool
}

func readClientCAs(ctx context.Context, client *kube.Client) clientCAs {
	source := certsource.SystemConfigMap("extension-apiserver-authentication", "client-ca-file")
	content := certsource.NewReader(nil, client).ReadRemote(ctx, source)
	return clientCAs{Content: content, pool: pki.NewPool(content.Certificates)}
}

// missingCA names the CA that an issued certificate needs, or returns "" unless that is known to be missing.
func (c clientCAs) missingCA(issued []byte, now time.Time) string {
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

// judgeTrust checks the last certificate that signer issued to each subject.
// It returns no result while the API holds no such certificate.
func (t *tally) judgeTrust(signer string) []report.Result {
	total := 0
	var refused, needed []string
	for who, h := range t.requesters {
		if who.signer != signer || h.lastIssued.IsZero() {
			continue
		}
		total++
		if h.untrustedCA != "" {
			refused, needed = append(refused, who.subject), append(needed, h.untrustedCA)
		}
	}
	if total == 0 {
		return nil
	}

	cas := t.clientCAs()
	var result report.Result
	switch {
	case cas.Failure != nil && cas.Failure.IsRequestFailure():
		result = cas.Failure.Result
	case cas.Failure != nil:
		result.Status, result.Reason = report.Skipped, report.ReasonNotVisible
		result.Message = "The client CAs are not published: " + cas.Failure.Message
	case len(refused) > 0:
		slices.Sort(refused)
		result = untrusted(refused, slices.Compact(slices.Sorted(slices.Values(needed))), cas)
	default:
		result.Status = report.OK
		result.Message = fmt.Sprintf("The certificates last issued chain to a client CA. Subjects: %d.", total)
	}
	result.Key = keyOf("kube-controller-manager", "certificates from "+signer)
	return []report.Result{result}
}

// untrusted returns the result for subjects whose certificates are from the CAs in needed, which cas lacks.
func untrusted(subjects, needed []string, cas clientCAs) report.Result {
	result := report.Result{
		Status: report.Failing, Reason: report.ReasonUnknownAuthority,
		Message: fmt.Sprintf("The signer issues from a CA that is not among the API server's client CAs.\n"+
			"Issued to: %s\nNeeds: %s\nFound: %s",
			report.List(subjects, strconv.Quote), report.Join(needed), report.List(cas.Certificates, pki.Describe)),
		Impact: "Whoever uses such a certificate gets 401, so nodes cannot join, and drop out as they renew.",
		Fix: report.Advise("Add that CA to the API server's --client-ca-file, " +
			"or point kube-controller-manager's --cluster-signing-cert-file and --cluster-signing-key-file " +
			"at a client CA and have those certificates issued again."),
	}
	for _, ca := range needed {
		result.Faults = append(result.Faults, report.Untrusted{Issuer: ca, Trust: cas.Label})
	}
	return result
}
