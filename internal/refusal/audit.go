package refusal

import (
	"cmp"
	"encoding/json"
	"net/url"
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

// FindAudited reads a line that holds an audit event, bare or within a log shipper's own.
func FindAudited(line string) (Audited, bool) {
	if !strings.Contains(line, "auditID") || !strings.Contains(line, "forbid") {
		return Audited{}, false
	}
	for n := 0; n < maxEscapes && strings.Contains(line, `auditID\`); n++ {
		line = unescape(line)
	}
	start := strings.Index(line, `{"kind":"Event"`)
	if start < 0 {
		start = max(0, strings.Index(line, "{"))
	}
	var event auditEvent
	if json.NewDecoder(strings.NewReader(line[start:])).Decode(&event) != nil || event.Annotations.Decision != "forbid" {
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
