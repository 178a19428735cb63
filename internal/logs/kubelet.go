package logs

import (
	"regexp"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// A kubelet words the refusal of its caller one way in its answer, and another
// in its log. Of several subresources, any one will do, and the first is the narrowest.
var (
	kubeletAnswer = regexp.MustCompile(`^ \(user=([^,\\]+), verb=(\w+), resource=nodes, subresource(?:=(\w+)\)|\(s\)=\[(\w+)[ \]])`)
	kubeletLog    = regexp.MustCompile(`^\\*" user=\\*"([^"\\]+)\\*" verb=\\*"(\w+)\\*" resource=\\*"nodes\\*" subresource(?:=\\*"(\w+)\\*"|\(s\)=\[\\*"(\w+)\\*")`)
)

func findKubelets(text string) (Refusal, bool) {
	for _, rest := range strings.Split(text, "Forbidden")[1:] {
		for _, pattern := range []*regexp.Regexp{kubeletAnswer, kubeletLog} {
			if m := pattern.FindStringSubmatch(rest); m != nil {
				return Refusal{User: m[1], Request: report.Request{Verb: m[2], Resource: "nodes/" + m[3] + m[4]}}, true
			}
		}
	}
	return Refusal{}, false
}
