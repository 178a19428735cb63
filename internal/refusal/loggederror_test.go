package refusal

import "testing"

func TestFindLoggedError(t *testing.T) {
	const expired = "x509: certificate has expired or is not yet valid"
	for line, want := range map[string]string{
		`E1231 reflector.go:1] failed to list *v1.Pod: Unauthorized`:        `"Unauthorized"`,
		`{"level":"error","error":"Unauthorized","token":"secret"}`:         `"Unauthorized"`,
		`err="error retrieving resource lock a/b: Unauthorized" logger="x"`: `"Unauthorized"`,
		`Unauthorized`: `"Unauthorized"`,
		`error: You must be logged in to the server (Unauthorized)`:                                                                       `"Unauthorized"`,
		`couldn't get the list: the server has asked for the client to provide credentials`:                                               `"Unauthorized"`,
		`could not validate CA issuer: ` + expired + `: current time 2026-01-02T00:00:00Z is after 2026-01-01T10:00:00+02:00- password=x`: `"` + expired + `", of a certificate that expired at 2026-01-01 08:00:00 UTC`,
		`Get "https://a.b.svc/x?token=secret": tls: x509: certificate signed by unknown authority (possibly "secret")`:                    `"x509: certificate signed by unknown authority", when it calls a.b.svc:443`,
		`Post \"https://10.0.0.1:8443/\": x509: certificate is valid for a, *.b, not c`:                                                   `"x509: certificate is valid for a, *.b, not c", when it calls 10.0.0.1:8443`,
		`Get "https://user:secret@host/": x509: certificate signed by unknown authority`:                                                  `"x509: certificate signed by unknown authority"`,

		`HEAD https://registry/v2/: 401 Unauthorized`:                        "",
		`UnauthorizedOperation: You are not authorized`:                      "",
		`Unauthorized access is prohibited`:                                  "",
		`"Unable to authenticate the request" err="` + expired + `"`:         "",
		`http: TLS handshake error from 10.0.0.1:1: tls: failed: ` + expired: "",
		`x509: malformed secret`:                                             "",
	} {
		c, found := FindLoggedError(line)
		if got := c.String(); found != (want != "") || (found && got != want) {
			t.Errorf("%s\n got %t, %s\nwant %s", line, found, got, want)
		}
	}
}
