package refusal

import (
	"strconv"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	userPrefix = "User "
	// maxEscapes bounds the layers of escaping. Each doubles the backslashes, so more do not fit in a line.
	maxEscapes = 20
)

// Find returns the refusals in text. One that is cut short is left out, since
// it would read as a wider request.
func Find(text string) []Refusal {
	var refusals []Refusal
	parts := strings.Split(text, userPrefix)
	for i := 1; i < len(parts); i++ {
		if !strings.Contains(parts[i], " cannot ") {
			continue
		}
		before, after := parts[i-1], parts[i]
		// Remove layers of escaping until the quote before the user's name is bare.
		for n := 0; n < maxEscapes && strings.HasPrefix(after, `\`); n++ {
			before, after = unescape(before), unescape(after)
		}
		if r, ok := parse(before, cursor(after)); ok && r.isValid() && !restates(r, refusals) {
			refusals = append(refusals, r)
		}
	}
	if r, ok := findKubeletRefusal(text); ok && r.isValid() {
		refusals = append(refusals, r)
	}
	return refusals
}

// restates reports whether r repeats the last refusal without the object's name, as OpenShift 3 does.
func restates(r Refusal, earlier []Refusal) bool {
	if len(earlier) == 0 || r.Request.Name != "" {
		return false
	}
	last := earlier[len(earlier)-1]
	r.Request.Name = last.Request.Name
	return r == last
}

// unescape removes one layer of JSON's or Go's escapes, and keeps a backslash
// that starts no valid escape.
func unescape(text string) string {
	var plain strings.Builder
	plain.Grow(len(text))
	for {
		before, after, found := strings.Cut(text, `\`)
		plain.WriteString(before)
		if !found {
			return plain.String()
		}
		r, _, tail, err := strconv.UnquoteChar(text[len(before):], '"')
		switch {
		case err == nil:
			plain.WriteRune(r)
			text = tail
		case strings.HasPrefix(after, "/"), strings.HasPrefix(after, "'"):
			text = after
		default:
			plain.WriteByte('\\')
			text = after
		}
	}
}

// parse reads a refusal from the text before and after userPrefix.
func parse(before string, c cursor) (r Refusal, ok bool) {
	if r.User, ok = c.quoted(); !ok || !c.skip(" cannot ") {
		return r, false
	}
	r.User = unsanitize(r.User)
	q := &r.Request
	q.Verb = c.word()
	switch {
	case c.skip("path "):
		q.Resource, ok = c.quoted()
		q.Resource = unsanitize(q.Resource)
		return r, ok && q.IsNonResource()
	case c.skip("resource "):
		if q.Resource, ok = c.quoted(); !ok || !c.skip(" in API group ") {
			return r, false
		}
		if q.APIGroup, ok = c.quoted(); !ok || !c.skip(" ") {
			return r, false
		}
	default:
		// Before Kubernetes 1.12: deployments.apps/scale. OpenShift 3 adds "all".
		c.skip("all ")
		resource, subresource, hasSubresource := strings.Cut(c.word(), "/")
		q.Resource, q.APIGroup, _ = strings.Cut(resource, ".")
		if hasSubresource {
			q.Resource += "/" + subresource
		}
	}
	if c.skip("in the namespace ") || c.skip("in project ") {
		q.Namespace, _ = c.quoted()
		ok = q.Namespace != ""
	} else {
		ok = c.skip("at the cluster scope") || c.skip("in the cluster")
	}
	if head, named := strings.CutSuffix(before, `" is forbidden: `); named && ok {
		q.Name, ok = lastQuoted(head)
	}
	return r, ok && !q.IsNonResource()
}

// lastQuoted returns the quoted string at the end of head, whose closing quote has been cut off.
func lastQuoted(head string) (string, bool) {
	// Within the string, a quote follows a backslash and never a space.
	start := strings.LastIndex(head, ` "`)
	if start < 0 {
		return "", false
	}
	name, err := strconv.Unquote(head[start+1:] + `"`)
	return name, err == nil && name != ""
}

var entities = strings.NewReplacer("&amp;", "&", "&lt;", "<", "&gt;", ">")

// unsanitize undoes the HTML escaping that the API server applies to its message.
func unsanitize(text string) string { return entities.Replace(text) }

// cursor is the text that is left to read.
type cursor string

func (c *cursor) skip(prefix string) bool {
	rest, found := strings.CutPrefix(string(*c), prefix)
	*c = cursor(rest)
	return found
}

// word reads up to the next space, and skips that space.
func (c *cursor) word() string {
	word, rest, _ := strings.Cut(string(*c), " ")
	*c = cursor(rest)
	return word
}

func (c *cursor) quoted() (string, bool) {
	literal, err := strconv.QuotedPrefix(string(*c))
	if err != nil || literal[0] != '"' {
		return "", false
	}
	c.skip(literal)
	text, err := strconv.Unquote(literal)
	return text, err == nil
}

// A kubelet's refusal has one format in its response and another in its log.
// If it lists several subresources, any of them is enough, and the first is the narrowest.
var (
	kubeletResponse = lazyRegexp(`^ \(user=([^,\\]+), verb=(\w+), resource=nodes, ` +
		`subresource(?:=(\w+)\)|\(s\)=\[(\w+)[ \]])`)
	kubeletLog = lazyRegexp(`^\\*" user=\\*"([^"\\]+)\\*" verb=\\*"(\w+)\\*" resource=\\*"nodes\\*" ` +
		`subresource(?:=\\*"(\w+)\\*"|\(s\)=\[\\*"(\w+)\\*")`)
)

func findKubeletRefusal(text string) (Refusal, bool) {
	for _, rest := range strings.Split(text, "Forbidden")[1:] {
		m := kubeletResponse().FindStringSubmatch(rest)
		if m == nil {
			m = kubeletLog().FindStringSubmatch(rest)
		}
		if m != nil {
			return Refusal{User: m[1], Request: report.Request{Verb: m[2], Resource: "nodes/" + m[3] + m[4]}}, true
		}
	}
	return Refusal{}, false
}
