package credential

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Claims are the parts of a JWT that are not secret. A missing claim is zero.
type Claims struct {
	Subject string
	Issuer  string
	// KeyID names the key that signed the token.
	KeyID string
	// WarnAfter is when a service account token would have expired, had the API
	// server not extended it for clients that never refresh theirs.
	WarnAfter time.Time
	// BoundTo joins the UIDs of the service account, pod, Secret and node whose deletion revokes the token.
	BoundTo string
}

// parseClaims returns the claims of a token without verifying it, which only the API server can do.
// For an opaque token, such as a bootstrap token, isJWT is false.
func parseClaims(token string) (claims Claims, life report.Validity, isJWT bool) {
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512,
		jose.ES256, jose.ES384, jose.ES512,
		jose.PS256, jose.PS384, jose.PS512,
		jose.HS256, jose.HS384, jose.HS512,
		jose.EdDSA,
	})
	if err != nil {
		return Claims{}, report.Validity{}, false
	}
	type object struct {
		UID string `json:"uid"`
	}
	var payload struct {
		jwt.Claims
		Kubernetes struct {
			WarnAfter      *jwt.NumericDate `json:"warnafter"`
			ServiceAccount object           `json:"serviceaccount"`
			Pod            object           `json:"pod"`
			Secret         object           `json:"secret"`
			Node           object           `json:"node"`
		} `json:"kubernetes.io"`
	}
	if err := parsed.UnsafeClaimsWithoutVerification(&payload); err != nil {
		return Claims{}, report.Validity{}, false
	}
	life.NotBefore, life.NotAfter = cmp.Or(payload.NotBefore, payload.IssuedAt).Time(), payload.Expiry.Time()
	bound := payload.Kubernetes
	return Claims{
		Subject:   payload.Subject,
		Issuer:    payload.Issuer,
		KeyID:     parsed.Headers[0].KeyID,
		WarnAfter: payload.Kubernetes.WarnAfter.Time(),
		BoundTo:   bound.ServiceAccount.UID + bound.Pod.UID + bound.Secret.UID + bound.Node.UID,
	}, life, true
}

// SigningKey is a public key that verifies service account tokens.
type SigningKey = jose.JSONWebKey

// Signature is the signature of a service account token.
type Signature struct{ signed *jose.JSONWebSignature }

// SignatureOf returns false unless token is signed with an algorithm that the API server signs with.
func SignatureOf(token string) (Signature, bool) {
	algorithms := []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512}
	signed, err := jose.ParseSignedCompact(token, algorithms)
	return Signature{signed}, err == nil
}

// KeyID names the key that made s.
func (s Signature) KeyID() string { return s.signed.Signatures[0].Header.KeyID }

// IsVerifiedBy reports whether any of keys verifies s. It tries them all, since old tokens have no key ID.
func (s Signature) IsVerifiedBy(keys []SigningKey) bool {
	return slices.ContainsFunc(keys, func(key SigningKey) bool {
		_, err := s.signed.Verify(key)
		return err == nil
	})
}

// RenewerOnHost returns what renews a token that a component reads from a file. A service account token
// that is projected, or that lasts only a day, is taken to be refreshed by the pod that writes it.
func (c Credential) RenewerOnHost() report.Renewer {
	isShortLived := !c.Life.NotAfter.IsZero() && c.Life.NotAfter.Sub(c.Life.NotBefore) <= 25*time.Hour
	if c.IsToken() && c.Who.User != "" && (isShortLived || !c.Claims.WarnAfter.IsZero()) {
		return report.Renewer{Name: "the pod that writes it", Automatic: true}
	}
	return report.Renewer{}
}

// Observe returns the report's observation of a token.
func (c Credential) Observe(component string, policy pki.Policy, renewer report.Renewer) report.Token {
	token := report.Token{
		Component: component, Source: c.Source, Expires: c.Life.NotAfter, Renewer: renewer,
		Subject: fmt.Sprintf("%.200s", c.Claims.Subject), Issuer: fmt.Sprintf("%.200s", c.Claims.Issuer),
		Lifetime: c.JudgeDates(policy.ForRenewer(renewer)).Status,
	}
	if c.Claims == (Claims{}) && token.Expires.IsZero() {
		token.Lifetime = report.Skipped // Only its issuer knows when an opaque token expires.
	}
	return token
}
