package kube

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
)

const (
	// maxAnswerSize is far above the size of any page of a list. It keeps an endless response from taking all memory.
	maxAnswerSize = 64 << 20
	// maxErrorSize is as much of an error page as is read.
	maxErrorSize = 64 << 10
)

// guard limits the size of responses, and redacts the credential in errors. It goes below the wrappers that
// add the credential, so that it knows what an error page may quote.
func guard(next http.RoundTripper) http.RoundTripper { return guarded{next} }

type guarded struct{ next http.RoundTripper }

// WrappedRoundTripper lets client-go find the connections below.
func (g guarded) WrappedRoundTripper() http.RoundTripper { return g.next }

func (g guarded) RoundTrip(request *http.Request) (*http.Response, error) {
	_, secret, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	response, err := g.next.RoundTrip(request)
	switch {
	case err != nil:
		if text := string(redact([]byte(err.Error()), secret)); text != err.Error() {
			err = errors.New(text)
		}
	case response.StatusCode >= http.StatusMultipleChoices:
		defer response.Body.Close()
		page, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorSize)) // On failure, the status code is enough.
		response.Body = io.NopCloser(bytes.NewReader(redact(page, secret)))
	case !request.URL.Query().Has("watch"):
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswerSize)
	}
	return response, err
}

// redact masks secret in text. It looks for each short substring, and so finds a secret that a page has
// escaped, wrapped or cut. The length stays the same, so that protobuf still decodes.
func redact(text []byte, secret string) []byte {
	if secret == "" {
		return text
	}
	size := min(len(secret), 12)
	substrings := map[string]bool{}
	for i := range len(secret) - size + 1 {
		substrings[secret[i:i+size]] = true
	}
	masked := bytes.Clone(text)
	for i := range max(0, len(text)-size+1) {
		if substrings[string(text[i:i+size])] {
			copy(masked[i:], strings.Repeat("*", size))
		}
	}
	return masked
}
