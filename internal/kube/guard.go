package kube

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
)

const (
	// maxAnswerSize is far above a page of any list, and keeps an answer that never
	// ends from taking all memory.
	maxAnswerSize = 64 << 20
	// maxErrorSize is as much of an error page as is read.
	maxErrorSize = 64 << 10
)

// guard is where every answer is read. It goes below the wrappers that add a
// credential, so that it knows what an error page may quote.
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
		page, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorSize)) // The status says enough.
		response.Body = io.NopCloser(bytes.NewReader(redact(page, secret)))
	case !request.URL.Query().Has("watch"):
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswerSize)
	}
	return response, err
}

// redact masks secret in text, even where a page has escaped, wrapped or cut it:
// it looks for each short stretch. Lengths stay, so that protobuf still decodes.
func redact(text []byte, secret string) []byte {
	if secret == "" {
		return text
	}
	size := min(len(secret), 12)
	stretches := map[string]bool{}
	for i := range len(secret) - size + 1 {
		stretches[secret[i:i+size]] = true
	}
	masked := bytes.Clone(text)
	for i := range max(0, len(text)-size+1) {
		if stretches[string(text[i:i+size])] {
			copy(masked[i:], strings.Repeat("*", size))
		}
	}
	return masked
}
