package csr

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	kubeletClient  = certificatesv1.KubeAPIServerClientKubeletSignerName
	kubeletServing = certificatesv1.KubeletServingSignerName
	anyClient      = certificatesv1.KubeAPIServerClientSignerName
	// otherSigner stands for the rest, since anyone may invent a signer.
	otherSigner = "other"
)

// state is how far a request has come.
type state string

const (
	pending  state = "pending"
	approved state = "approved" // And not yet issued.
	issued   state = "issued"
	denied   state = "denied"
	failed   state = "failed"
)

// stateOf also returns when a pending or approved request began to wait.
func stateOf(csr *certificatesv1.CertificateSigningRequest) (state, time.Time) {
	holds := func(kind certificatesv1.RequestConditionType) int {
		return slices.IndexFunc(csr.Status.Conditions, func(c certificatesv1.CertificateSigningRequestCondition) bool {
			return c.Type == kind && c.Status == corev1.ConditionTrue
		})
	}
	since, approval := csr.CreationTimestamp.Time, holds(certificatesv1.CertificateApproved)
	if approval >= 0 {
		since = later(since, csr.Status.Conditions[approval].LastUpdateTime.Time)
	}
	switch {
	case holds(certificatesv1.CertificateDenied) >= 0:
		return denied, since
	case len(csr.Status.Certificate) > 0:
		return issued, since
	case holds(certificatesv1.CertificateFailed) >= 0:
		return failed, since
	case approval >= 0:
		return approved, since
	default:
		return pending, since
	}
}

// requester is a subject that asks one signer for certificates.
type requester struct{ signer, subject string }

// history summarizes the requests of one requester.
type history struct {
	unmet                 []request
	lastAsked, lastIssued time.Time
	// untrustedCA names the CA of the last issued certificate, if that is not a client CA.
	untrustedCA string
}

type request struct {
	name           string
	state          state
	created, since time.Time
	// isRenewal is set when the node asked as itself, not with a bootstrap credential.
	isRenewal bool
}

// tally summarizes requests, which may be added in any order.
type tally struct {
	now        time.Time
	clientCAs  func() clientCAs
	counts     []report.RequestCount
	requesters map[requester]*history
}

func newTally(now time.Time, cas func() clientCAs) *tally {
	t := &tally{now: now, clientCAs: cas, requesters: map[requester]*history{}}
	for _, signer := range []string{kubeletClient, kubeletServing, anyClient, otherSigner} {
		for _, s := range []state{pending, approved, issued, denied, failed} {
			t.counts = append(t.counts, report.RequestCount{Signer: signer, State: string(s)})
		}
	}
	return t
}

func (t *tally) add(csr *certificatesv1.CertificateSigningRequest) {
	signer, created := csr.Spec.SignerName, csr.CreationTimestamp.Time
	if signer != kubeletClient && signer != kubeletServing && signer != anyClient {
		signer = otherSigner
	}
	s, since := stateOf(csr)
	count := &t.counts[slices.IndexFunc(t.counts, func(c report.RequestCount) bool {
		return c.Signer == signer && c.State == string(s)
	})]
	count.Count++
	if count.Count == 1 || created.Before(count.Oldest) {
		count.Oldest = created
	}
	if signer == otherSigner || s == denied || signer == anyClient && s != issued {
		return
	}

	who := requester{signer, subjectOf(csr)}
	if signer != anyClient && !strings.HasPrefix(who.subject, rbac.NodeUserPrefix) {
		return // No kubelet made it, and no signer would sign it.
	}
	h := t.requesters[who]
	if h == nil {
		h = &history{}
		t.requesters[who] = h
	}
	h.lastAsked = later(h.lastAsked, created)
	switch {
	case s == issued && created.Before(h.lastIssued):
	case s == issued:
		h.lastIssued = created
		if signer != kubeletServing {
			h.untrustedCA = t.clientCAs().missingCA(csr.Status.Certificate, t.now)
		}
	default:
		if s == failed {
			s = approved // Either way, the kubelet gets no certificate from the signer.
		}
		isRenewal := csr.Spec.Username == who.subject
		h.unmet = append(h.unmet, request{name: csr.Name, state: s, created: created, since: since, isRenewal: isRenewal})
	}
}

// subjectOf returns the requested common name. The name of the requesting user
// is the same for all nodes that share a bootstrap token.
func subjectOf(csr *certificatesv1.CertificateSigningRequest) string {
	block, _ := pem.Decode(csr.Spec.Request)
	if block == nil {
		return ""
	}
	parsed, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return ""
	}
	return parsed.Subject.CommonName
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
