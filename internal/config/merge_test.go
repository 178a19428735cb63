package config

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const stock = `components:
  - name: controller
    impact: Stock.
    when: account-exists
    identity: {serviceAccount: a/b}
    rules: [{nonResourceURLs: [/a], verbs: [get], since: "1.25"}]
`

func TestMerge(t *testing.T) {
	for name, test := range map[string]struct{ user, want string }{
		"lists append": {
			`[{name: controller, rules: [{nonResourceURLs: [/b], verbs: [get]}]}, {name: controller, required: [{file: /f}]}]`,
			`[{name: controller, impact: Stock., when: account-exists, identity: {serviceAccount: a/b}, required: [{file: /f}],
			   rules: [{nonResourceURLs: [/a], verbs: [get], since: "1.25"}, {nonResourceURLs: [/b], verbs: [get]}]}]`,
		},
		"an identity drops the condition": {
			`[{name: new, required: [{file: /f}]}, {name: controller, impact: Mine., identity: {user: u}}]`,
			`[{name: controller, impact: Mine., identity: {user: u}, rules: [{nonResourceURLs: [/a], verbs: [get], since: "1.25"}]},
			  {name: new, required: [{file: /f}]}]`,
		},
		"other versions do not conflict": {
			`[{name: controller, rules: [{nonResourceURLs: [/a], verbs: [get], before: "1.25", expect: denied}]}]`,
			`[{name: controller, impact: Stock., when: account-exists, identity: {serviceAccount: a/b},
			   rules: [{nonResourceURLs: [/a], verbs: [get], since: "1.25"}, {nonResourceURLs: [/a], verbs: [get], before: "1.25", expect: denied}]}]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			builtIn := mustParse(t, "stock", stock).Components
			builtIn[0].Rules = slices.Grow(builtIn[0].Rules, 1)
			got, err := Merge(builtIn, mustParse(t, "f", "components: "+test.user).Components)
			if err != nil {
				t.Fatal(err)
			}
			assertSame(t, mustParse(t, "want", "components: "+test.want).Components, got)
			assertSame(t, mustParse(t, "stock", stock).Components, builtIn)
			assertSame(t, Rule{}, builtIn[0].Rules[:2][1])
		})
	}
}

func TestMergeErrors(t *testing.T) {
	for entry, want := range map[string]string{
		"{name: controler, rules: [{nonResourceURLs: [/b], verbs: [get]}]}":                  `f:2: components[0]: rules without an identity; expected an identity, or the name of a built-in component that has one; did you mean "controller"?`,
		"{name: controller, rules: [{nonResourceURLs: [/a], verbs: [get], expect: denied}]}": "f:2: components[0].rules[0]: conflicts with the rule at stock:6",
		"{name: a, when: account-exists, identity: {user: u}}":                               "f:2: components[0]: when: account-exists has no account",
		"{name: a, impact: Bad.}": "f:2: components[0]: nothing to check",
	} {
		_, err := Merge(mustParse(t, "stock", stock).Components, mustParse(t, "f", "components:\n- "+entry).Components)
		if err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s\n got: %v\nwant: %s", entry, err, want)
		}
	}
}

func TestRequests(t *testing.T) {
	for _, test := range []struct {
		rule Rule
		want []string
	}{
		{Rule{NonResourceURLs: []string{"/a", "/b"}, Verbs: []string{"get"}}, []string{"get /a", "get /b"}},
		{
			Rule{APIGroups: []string{"", "g"}, Resources: []string{"r", "r/s"}, Verbs: []string{"get"}},
			[]string{"get r", "get r/s", "get r.g", "get r.g/s"},
		},
		{
			Rule{
				APIGroups: []string{""}, Resources: []string{"r"}, Verbs: []string{"get", "list"},
				ResourceNames: []string{"a", "b"}, Namespace: "n", FieldSelector: "f=v",
			},
			[]string{"get r a in n where f=v", "list r a in n where f=v", "get r b in n where f=v", "list r b in n where f=v"},
		},
	} {
		var got []string
		for _, request := range test.rule.Requests() {
			got = append(got, request.String())
		}
		assertSame(t, test.want, got)
	}
}

func TestAcceptanceMatches(t *testing.T) {
	result := report.Result{Key: report.Key{Check: "permission", Component: "coredns", Target: "get pods/status"}, Reason: report.ReasonDenied}
	// The last second of 30 June in UTC.
	now := time.Date(2027, 7, 1, 1, 59, 59, 0, time.FixedZone("", 2*60*60))
	for fields, want := range map[string]bool{
		"component: coredns": true, "component: core": false, "check: chain": false,
		"target: 'get*'": true, "target: '*pods*'": true, "target: 'g*/*s'": true, "target: 'pods*'": false,
		"target: '*pods'": false, "target: '*status*status'": false, "target: 'get pod?/status'": false,
		"reason: denied": true, "reason: expired": false,
		"reason: denied, until: 2027-06-30": true, "reason: denied, until: 2027-06-29": false,
	} {
		acceptance := mustParse(t, "f", "accept: [{"+fields+"}]").Accept[0]
		if got := acceptance.Matches(result, now); got != want {
			t.Errorf("%s: got %t", fields, got)
		}
		if !acceptance.Until.IsZero() && acceptance.Matches(result, now.Add(time.Second)) {
			t.Errorf("%s: still matches on 1 July", fields)
		}
	}
}
