package logs

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Audited is a refusal from an audit log, which does give the user's groups.
type Audited struct {
	Refusal
	Groups []string
	// Repeat is set for the first of the two events that a long request makes.
	Repeat bool
}

type auditEvent struct {
	Stage, RequestURI, Verb string
	User                    authenticationv1.UserInfo
	ImpersonatedUser        *authenticationv1.UserInfo
	ObjectRef               *struct{ APIGroup, Resource, Subresource, Namespace, Name string }
	Annotations             struct {
		Decision string `json:"authorization.k8s.io/decision"`
	}
}

// maxNesting is how deep in shippers' objects and strings an event may lie.
const maxNesting = 12

// eventIn returns the JSON object in text that has an auditID, or nil.
func eventIn(text string, depth int) []byte {
	start := strings.IndexByte(text, '{')
	if depth == 0 || start < 0 || !strings.Contains(text, "auditID") {
		return nil
	}
	if strings.HasPrefix(text[start:], `{\`) {
		return eventIn(unescape(text[start:]), depth-1)
	}
	var fields map[string]json.RawMessage
	decoder := json.NewDecoder(strings.NewReader(text[start:]))
	if decoder.Decode(&fields) != nil {
		return eventIn(text[start+1:], depth-1)
	}
	if fields["auditID"] != nil {
		return []byte(text[start:][:decoder.InputOffset()])
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if event := eventIn(string(fields[key]), depth-1); event != nil {
			return event
		}
	}
	return nil
}

// FindAudited reads a line that holds an audit event, bare or within a log shipper's own.
func FindAudited(line string) (Audited, bool) {
	if !strings.Contains(line, "auditID") || !strings.Contains(line, "forbid") {
		return Audited{}, false
	}
	var event auditEvent
	if json.Unmarshal(eventIn(line, maxNesting), &event) != nil || event.Annotations.Decision != "forbid" {
		return Audited{}, false
	}
	uri, err := url.ParseRequestURI(event.RequestURI)
	if err != nil {
		return Audited{}, false
	}

	request := report.Request{Verb: event.Verb, Resource: uri.Path}
	if ref := event.ObjectRef; ref != nil {
		request = report.Request{Verb: event.Verb, APIGroup: ref.APIGroup, Resource: ref.Resource, Namespace: ref.Namespace, Name: ref.Name}
		if ref.Subresource != "" {
			request.Resource += "/" + ref.Subresource
		}
		// A selector on the name is in Name already.
		if (event.Verb == "list" || event.Verb == "watch") && ref.Name == "" {
			request.FieldSelector = uri.Query().Get("fieldSelector")
		}
	}
	user := cmp.Or(event.ImpersonatedUser, &event.User)
	found := Audited{Refusal: Refusal{User: user.Username, Request: request}, Groups: user.Groups, Repeat: event.Stage == "ResponseStarted"}
	return found, found.isSound() && isPlain(user.Groups...) && request.IsNonResource() == (event.ObjectRef == nil)
}
