//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// As scripts/tools.sh pins them.
const (
	coreDNSVersion       = "1.8.4"
	metricsServerVersion = "0.8.1"
)

// needNotKnow are the requests that no profile has to list.
var needNotKnow = []report.Request{
	// Anyone who is logged in may read the version and discover the APIs.
	{Verb: "get", Resource: "/version"},
	{Verb: "get", Resource: "/apis/*"},
}

// auditEntry is what is read of an audit event.
type auditEntry struct {
	Verb, RequestURI string
	User             struct{ Username string }
	ObjectRef        *struct{ APIGroup, Resource, Subresource, Namespace, Name string }
	ResponseStatus   struct{ Code int }
	Annotations      map[string]string
	StageTimestamp   time.Time
}

func (e auditEntry) isRefused() bool { return e.ResponseStatus.Code == http.StatusForbidden }

func (e auditEntry) request() report.Request {
	o := e.ObjectRef
	if o == nil {
		url, _, _ := strings.Cut(e.RequestURI, "?")
		return report.Request{Verb: e.Verb, Resource: url}
	}
	return report.Request{Verb: e.Verb, APIGroup: o.APIGroup, Resource: path.Join(o.Resource, o.Subresource), Namespace: o.Namespace, Name: o.Name}
}

// audited returns the whole log, and decodes only what is new.
func (s *stage) audited(t *testing.T) []auditEntry {
	t.Helper()
	log, err := os.Open(s.auditLog)
	must(t, err)
	defer log.Close()
	added, err := io.ReadAll(io.NewSectionReader(log, s.decoded, math.MaxInt64-s.decoded))
	must(t, err)
	for line := range bytes.Lines(added[:bytes.LastIndexByte(added, '\n')+1]) { // The last may be half written.
		var entry auditEntry
		must(t, json.Unmarshal(line, &entry))
		s.entries, s.decoded = append(s.entries, entry), s.decoded+int64(len(line))
	}
	return s.entries
}

func (s *stage) profilesKnowTheRequests(t *testing.T) {
	made := map[string][]report.Request{}
	for _, e := range s.audited(t) {
		if user := e.User.Username; e.Annotations["authorization.k8s.io/decision"] == "allow" && !slices.Contains(made[user], e.request()) {
			made[user] = append(made[user], e.request())
		}
	}
	components := map[string]string{"system:kube-scheduler": "kube-scheduler", "system:kube-controller-manager": "kube-controller-manager"}
	for user := range made {
		if account, ok := strings.CutPrefix(user, systemAccount("")); ok {
			components[user] = account
		}
	}
	for _, user := range []string{
		"system:kube-scheduler", "system:kube-controller-manager",
		systemAccount("replicaset-controller"), systemAccount("coredns"), systemAccount("metrics-server"),
	} {
		if len(made[user]) == 0 {
			t.Errorf("the audit log has nothing of %s", user)
		}
	}

	for user, name := range components {
		listed, isStock := s.profileOf(t, name)
		known := slices.Concat(listed, needNotKnow)
		if isStock {
			known = append(known, s.shippedFor(t, principalOf(user))...)
		}
		for _, request := range made[user] {
			covers := func(wide report.Request) bool { return rbac.Covers(wide, request) }
			if !slices.ContainsFunc(known, covers) {
				t.Errorf("%s makes a request that is not known: %s", name, request)
			}
			// The stock policy alone would call it a warning, and the scheduler waits for every one.
			if name == "kube-scheduler" && request.Verb == "list" && request.Namespace == "" && !slices.ContainsFunc(listed, covers) {
				t.Errorf("the scheduler cannot start without a request that its profile lacks: %s", request)
			}
		}
	}
	t.Logf("held %d identities to their profiles", len(components))
}

// profileOf returns the requests that a component's profile lists for the versions that run here.
func (s *stage) profileOf(t *testing.T, name string) (listed []report.Request, isStock bool) {
	t.Helper()
	components, err := profile.Components()
	must(t, err)
	i := slices.IndexFunc(components, func(c config.Component) bool { return c.Name == name })
	if i < 0 {
		return nil, true // A controller that only the stock policy knows.
	}
	image := map[string]string{"coredns": coreDNSVersion, "metrics-server": metricsServerVersion}[name]
	reached := func(bound string) bool {
		return version.MustParseGeneric(image).AtLeast(version.MustParseGeneric(bound))
	}
	minor := config.Minor(s.Minor())
	for _, rule := range components[i].Rules {
		if minor >= rule.Since && (rule.Before == 0 || minor < rule.Before) &&
			(rule.SinceImage == "" || reached(rule.SinceImage)) && (rule.BeforeImage == "" || !reached(rule.BeforeImage)) {
			listed = append(listed, rule.Requests()...)
		}
	}
	return listed, components[i].Stock
}

// shippedFor returns what the embedded stock policy grants.
func (s *stage) shippedFor(t *testing.T, who principal) []report.Request {
	t.Helper()
	stock, err := profile.StockOf(s.Minor())
	must(t, err)
	var requests []report.Request
	for _, binding := range stock.Bindings {
		for _, role := range stock.Roles {
			isBound := role.Name == binding.RoleRef.Name && role.Kind == binding.RoleRef.Kind && (role.Namespace == "" || role.Namespace == binding.Namespace)
			if isBound && who.isAmong(binding.Subjects) {
				for _, rule := range role.Rules {
					requests = slices.AppendSeq(requests, rbac.Requests(rule, binding.Namespace))
				}
			}
		}
	}
	return requests
}
