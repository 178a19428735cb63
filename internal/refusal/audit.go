package refusal

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Outcome says how the API server answered an audited request.
type Outcome string

// The outcomes that indicate a problem.
const (
	// Forbidden is a 403 from the authorizer, and NotAdmitted is a 403 from a later step.
	Forbidden       Outcome = "forbidden"
	NotAdmitted     Outcome = "not_admitted"
	Unauthenticated Outcome = "unauthenticated"
	// StaleToken is a request that was accepted with a token which the kubelet has since replaced.
	StaleToken Outcome = "stale_token"
)

// Outcomes returns all outcomes.
func Outcomes() []Outcome { return []Outcome{Forbidden, NotAdmitted, Unauthenticated, StaleToken} }

// Audited is an event of an audit log. Its text is short and printable.
type Audited struct {
	// Outcome is empty for an event that shows no problem.
	Outcome Outcome
	// Refusal is zero for Unauthenticated, and has only the user for StaleToken.
	Refusal
	Groups []string
	// Repeat is set for the first of the two events that a long-running request produces.
	Repeat       bool
	Impersonated bool
	// Time is zero if the event has no timestamp.
	Time time.Time
	// Program is the user agent's first word. Source is the peer of the connection.
	Program string
	Source  netip.Addr
	// Pod names the pod that the user's token is bound to, if any.
	Pod string
	// RefusedBy is the admission step that refused the request, if the response names one.
	RefusedBy string
}

type auditEvent struct {
	AuditID, Stage, RequestURI, Verb, UserAgent string
	StageTimestamp                              string
	SourceIPs                                   []string
	User                                        userInfo
	ImpersonatedUser                            *userInfo
	ObjectRef                                   *struct{ APIGroup, Resource, Subresource, Namespace, Name string }
	ResponseStatus                              struct {
		Code    int
		Message string
	}
	Annotations struct {
		Decision   string `json:"authorization.k8s.io/decision"`
		StaleToken string `json:"authentication.k8s.io/stale-token"`
	}
}

// maxNesting limits how deeply log shippers may have wrapped an event in their own objects and strings.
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

// ReadAudited parses a line that holds an audit event, bare or wrapped by a log shipper.
// To save time, it decodes only the few events that may show a problem.
func ReadAudited(line []byte) (found Audited, isEvent bool) {
	if !bytes.Contains(line, []byte("auditID")) {
		return found, false
	}
	if !mayShowProblem(line) {
		return found, true
	}
	var event auditEvent
	if json.Unmarshal(line, &event) != nil || event.AuditID == "" {
		event = auditEvent{}
		if json.Unmarshal(eventIn(string(line), maxNesting), &event) != nil {
			return found, false
		}
	}
	return event.read()
}

// mayShowProblem is a cheap filter. Its searches start with characters that are rare
// in events, because bytes.Contains stops at every occurrence of the first character.
func mayShowProblem(line []byte) bool {
	hasStaleToken := bytes.Contains(line, []byte("ken")) && bytes.Contains(line, []byte("stale-token"))
	return hasStaleToken || bytes.Contains(line, []byte("forbid")) || hasRefusalCode(line)
}

// hasRefusalCode looks for a status code of 401 or 403, however deeply it is escaped.
func hasRefusalCode(line []byte) bool {
	for {
		before, after, found := bytes.Cut(line, []byte("40"))
		if !found || len(after) == 0 {
			return false
		}
		if (after[0] == '1' || after[0] == '3') && bytes.HasSuffix(bytes.TrimRight(before, `\": `), []byte("code")) {
			return true
		}
		line = after
	}
}

var (
	programPattern = lazyRegexp(`^[\w.-]{1,63}`)
	// The rest of a response is ignored, since a policy may quote the object in it.
	admissionPattern = lazyRegexp(`admission webhook "[\w.-]{1,253}"|ValidatingAdmissionPolicy '[\w.-]{1,253}'|` +
		`PodSecurity|exceeded quota|attempting to grant RBAC|being terminated`)
)

// IsTerminating reports whether the request was refused because its namespace is being deleted.
func (a Audited) IsTerminating() bool { return a.RefusedBy == "being terminated" }

func (e *auditEvent) read() (found Audited, isValid bool) {
	user := cmp.Or(e.ImpersonatedUser, &e.User)
	found = Audited{
		Refusal:      Refusal{User: user.Username},
		Groups:       user.Groups,
		Repeat:       e.Stage == "ResponseStarted",
		Impersonated: e.ImpersonatedUser != nil,
		Program:      strings.Clone(programPattern().FindString(e.UserAgent)),
		Pod:          strings.Join(user.Extra["authentication.kubernetes.io/pod-name"], ""),
	}
	found.Time, _ = time.Parse(time.RFC3339Nano, e.StageTimestamp)
	// Only the last address is reliable. The others come from headers, which the client controls.
	if n := len(e.SourceIPs); n > 0 {
		found.Source, _ = netip.ParseAddr(e.SourceIPs[n-1])
		found.Source = found.Source.WithZone("").Unmap()
	}
	switch {
	case e.Annotations.Decision == "forbid":
		found.Outcome = Forbidden
	case e.ResponseStatus.Code == http.StatusForbidden && e.Annotations.Decision == "allow":
		found.Outcome = NotAdmitted
		found.RefusedBy = strings.Clone(admissionPattern().FindString(e.ResponseStatus.Message))
	case e.ResponseStatus.Code == http.StatusUnauthorized && e.User.Username == "":
		found.Outcome, found.Repeat = Unauthenticated, false // A 401 produces no second event.
		found.User, found.Groups, found.Pod = "", nil, ""    // Nobody logged in, whoever the event names.
		return found, true
	case e.Annotations.StaleToken != "":
		found.Outcome = StaleToken
		return found, isPlain(found.User, found.Pod) && isPlain(found.Groups...)
	default:
		return Audited{}, true
	}
	uri, err := url.ParseRequestURI(e.RequestURI)
	if err != nil {
		return found, false
	}
	request := report.Request{Verb: e.Verb, Resource: strings.Clone(uri.Path)}
	if ref := e.ObjectRef; ref != nil {
		request.APIGroup, request.Resource = ref.APIGroup, ref.Resource
		request.Namespace, request.Name = ref.Namespace, ref.Name
		if ref.Subresource != "" {
			request.Resource += "/" + ref.Subresource
		}
		// A selector on the name is in Name already.
		if (e.Verb == "list" || e.Verb == "watch") && ref.Name == "" {
			request.FieldSelector = strings.Clone(uri.Query().Get("fieldSelector"))
		}
	}
	found.Request = request
	isConsistent := request.IsNonResource() == (e.ObjectRef == nil)
	return found, isConsistent && found.isValid() && isPlain(user.Groups...) && isPlain(found.Pod)
}

// userInfo is declared here to keep the authentication API's package out of the binary.
type userInfo struct {
	Username string
	Groups   []string
	Extra    map[string][]string
}
