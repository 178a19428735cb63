package secret

import (
	"bytes"
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// client is a kubeconfig in a Secret, with its certificates parsed.
type client struct {
	entry
	source     string
	chain, cas []*x509.Certificate
	route      route
}

func certificatesIn(data []byte) []*x509.Certificate {
	bundle, _ := pki.Parse(data) // What does not parse has a result of its own.
	return bundle.Certificates
}

func (c client) result(status report.Status, reason report.Reason, message string) report.Result {
	target := c.source + "/trust"
	return report.Result{Key: keyOf(target), Status: status, Reason: reason, Source: c.source, Message: message}
}

func (c client) undecided(why string) report.Result {
	return c.result(report.Skipped, report.ReasonNotVisible, "It is not known whether this cluster accepts it: "+why+".")
}

// classify counts e among the dependents of this cluster's CAs. It returns false
// unless e is a kubeconfig for this cluster.
func (r *run) classify(s stored, e entry) (client, bool) {
	c := client{entry: e, source: s.source(e.key), chain: certificatesIn(e.Certificate), cas: certificatesIn(e.CA.Data)}
	if len(c.chain)+len(c.cas) == 0 {
		return c, false
	}
	own := r.own()
	if own.failure != nil {
		r.uncounted = append(r.uncounted, c.source)
	}
	if e.Server == "" {
		if len(c.chain) > 0 && !pki.IsCA(c.chain[0]) {
			r.overlap.AddDependent(c.source, c.chain, r.now())
		}
		return c, false
	}
	c.route = own.routeOf(e.Endpoint)
	switch isRelated := own.sharesCA(c, r.now()); {
	case own.failure != nil:
		failure := *own.failure
		failure.Key = keyOf(c.source + "/trust")
		r.add(failure)
	case isRelated && c.route == elsewhere:
		r.uncounted = append(r.uncounted, c.source)
		r.add(c.undecided("it shares a CA with this cluster, but names a server that may be another cluster's"))
	case isRelated:
		r.overlap.AddDependent(c.source, c.chain, r.now())
		r.overlap.AddDependent(c.source, c.cas, r.now())
		return c, true
	case c.route == direct:
		r.add(c.undecided("it has the API server's address, but none of this cluster's CAs"))
	}
	return c, false
}

// judgeTrust says whether c and this cluster's API server still trust each other.
func (r *run) judgeTrust(ctx context.Context, s stored, c client) report.Result {
	own := r.own()
	if len(c.cas) > 0 && len(own.service) > 0 && !own.isVerifiedBy(c.cas, r.now()) {
		result := c.result(report.Failing, report.ReasonUnknownAuthority, "No CA in "+c.source+
			" signed the API server's certificate, which is from "+pki.DescribeIssuer(own.service[0])+".")
		result.Fix = report.Advise("Put the cluster's current CA in the kubeconfig, renew its client certificate " +
			"if that is from the former CA, and restart what has read it.")
		return result
	}
	if len(c.chain) == 0 {
		return c.undecided("it embeds no client certificate")
	}
	leaf := c.chain[0]
	chain, err := pki.NewPool(own.clientCAs).Verify(leaf, pki.NewPool(c.chain), config.UsageClient, r.now())
	_, isUnknown := errors.AsType[*pki.UnknownAuthorityError](err)
	if (err != nil && !isUnknown) || (err == nil && !chain.Life().Covers(r.now())) || leaf.Subject.CommonName == "" {
		return c.undecided("its certificate cannot serve a client, whichever CAs are trusted")
	}
	// A proxy that ends TLS has CAs of its own, so the lists count only if the API server itself answered.
	isListed, isLikelyDropped := len(own.service) > 0 && len(own.clientCAs) > 0, false
	if isListed && isUnknown {
		return c.distrusted("it is not among the client CAs that the API server publishes")
	}
	if isListed && len(own.advertised) > 0 {
		ca := chain[len(chain)-1]
		advertised := len(slices.DeleteFunc(slices.Clone(own.advertised), func(name pkix.Name) bool {
			return name.String() != ca.Subject.String()
		}))
		published := keysNamedLike(ca, own.clientCAs)
		switch {
		case advertised == 0:
			return c.distrusted("the API server's handshake does not name it")
		case len(published) == 1:
			// Every trusted CA is published, so the advertised name must be this CA's.
			return c.result(report.OK, "", "The API server trusts its CA, "+pki.Describe(ca)+".")
		}
		forPods := keysNamedLike(ca, own.podCAs)
		isLikelyDropped = advertised < len(published) && len(forPods) > 0 && !slices.Contains(forPods, pki.Authority(ca))
	}
	result := r.present(ctx, s, c)
	if result.Status == report.Skipped && isLikelyDropped {
		result = c.distrusted("the API server has dropped a CA of that name, and pods are no longer given this one")
		result.Status, result.Faults = report.Warning, nil
		result.Message += " That is likely and not proven, since the certificate was not presented."
	}
	return result
}

// keysNamedLike identifies each CA among cas that has the name of ca.
func keysNamedLike(ca *x509.Certificate, cas []*x509.Certificate) []string {
	var keys []string
	for _, other := range cas {
		if id := pki.Authority(other); bytes.Equal(other.RawSubject, ca.RawSubject) && !slices.Contains(keys, id) {
			keys = append(keys, id)
		}
	}
	return keys
}

// present logs in with the certificate. Only the API server can distinguish
// a dropped CA from a trusted CA of the same name.
func (r *run) present(ctx context.Context, s stored, c client) report.Result {
	own, server := r.own(), c.Endpoint
	switch {
	case c.route == direct, c.route == service && len(own.service) > 0:
		server = server.Via(own.endpoint)
	case c.route != endpoint && !s.login:
		return c.undecided("only the server can say, and without login: true a certificate is not sent to " + c.Server)
	}
	credentials := c.Credentials(c.source)
	if len(credentials) == 0 || !credentials[0].IsCertificate() || len(c.cas) == 0 {
		return c.undecided("it does not embed both its key and its CA")
	}
	switch login := server.LogIn(ctx, credentials[0], r.now); login.Outcome {
	case credential.Accepted:
		return c.result(report.OK, "", "The API server accepts its client certificate.")
	case credential.Refused:
		return c.distrusted("the API server refuses the certificate, which is in date")
	case credential.NotSent, credential.BadCA, credential.Distrusted, credential.TreatedAsAnonymous:
		return c.undecided("its certificate cannot be presented to the API server over verified TLS")
	default:
		if c.route == endpoint && !s.login {
			return c.undecided(c.Server + " gave no verdict, and may be out of the exporter's reach")
		}
		result := c.result(report.Unknown, kube.ReasonFor(login.Err), c.Server+" gave no verdict on "+c.source+".")
		result.Fix = report.Advise("Check that it is up, and reachable from the exporter.")
		return result
	}
}

func (c client) distrusted(evidence string) report.Result {
	issuer := pki.DescribeIssuer(c.chain[0])
	result := c.result(report.Failing, report.ReasonUnknownAuthority,
		"The client certificate in "+c.source+" is from "+issuer+", which is not trusted: "+evidence+".")
	result.Fix = report.Advise("Issue the certificate again from the cluster's current CA, " +
		"write it to the Secret, and restart what has read it.")
	result.Faults = report.Faults(report.Untrusted{
		Certificate: pki.Fingerprint(c.chain[0]), Issuer: issuer, Trust: "the API server's client CAs",
	})
	if c.Token != "" {
		result.Status = report.Warning
		result.Message += " The token beside it may still log in."
	}
	return result
}

// judgeOnline returns the results that may need a connection: on the trust of a
// kubeconfig for this cluster, and on the login that a selector asks for.
func (r *run) judgeOnline(ctx context.Context, s stored, c client, isOwn bool) []report.Result {
	var results []report.Result
	var cause *report.Key
	if isOwn {
		trust := r.judgeTrust(ctx, s, c)
		if trust.Status.IsFault() {
			trust.Impact, cause = s.impact(), &trust.Key
		}
		results = append(results, trust)
	}
	if s.login {
		login := r.logIn(ctx, s, c.entry)
		if login.Status.IsFault() {
			login.CausedBy = cause
		}
		results = append(results, login)
	}
	return results
}
