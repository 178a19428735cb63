package credential

import (
	"encoding/base64"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func unsigned(payload string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"RS256","kid":"key-1"}`)) + "." + encode([]byte(payload)) + ".c2lnbmF0dXJl"
}

func TestParseClaims(t *testing.T) {
	for name, test := range map[string]struct {
		token string
		want  Claims
		life  report.Validity
	}{
		"extended": {
			unsigned(`{"sub":"system:serviceaccount:a:b","iss":"https://issuer","aud":["api"],"iat":100,"nbf":101,"exp":31536100,"kubernetes.io":{"namespace":"a","warnafter":3707}}`),
			Claims{
				Subject: "system:serviceaccount:a:b", Issuer: "https://issuer", KeyID: "key-1",
				WarnAfter: time.Unix(3707, 0),
			},
			report.Validity{NotBefore: time.Unix(101, 0), NotAfter: time.Unix(31536100, 0)},
		},
		"legacy, without dates": {
			unsigned(`{"sub":"system:serviceaccount:a:b","iss":"kubernetes/serviceaccount","kubernetes.io/serviceaccount/namespace":"a"}`),
			Claims{Subject: "system:serviceaccount:a:b", Issuer: "kubernetes/serviceaccount", KeyID: "key-1"},
			report.Validity{},
		},
		"bootstrap":        {token: "abcdef.0123456789abcdef"},
		"three odd parts":  {token: "a.b.c"},
		"claims not a map": {token: unsigned(`[1]`)},
		"empty":            {},
	} {
		t.Run(name, func(t *testing.T) {
			got, life, isJWT := parseClaims(test.token)
			if !cmp.Equal(life, test.life) {
				t.Errorf("life = %v, want %v", life, test.life)
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Errorf("claims (-want +got):\n%s", diff)
			}
			if want := test.want.Subject != ""; isJWT != want {
				t.Errorf("isJWT = %v, want %v", isJWT, want)
			}
		})
	}
}

func FuzzParseToken(f *testing.F) {
	f.Add(`{"sub":"a","exp":1e18,"nbf":-1,"aud":["x"],"kubernetes.io":{"warnafter":1,"pod":{"uid":"u"}}}`)
	f.Fuzz(func(t *testing.T, payload string) {
		for _, token := range []string{payload, unsigned(payload)} {
			if claims, _, isJWT := parseClaims(token); !isJWT && !cmp.Equal(claims, Claims{}) {
				t.Errorf("claims from what is no JWT: %+v", claims)
			}
		}
	})
}
