package apiserver

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const rollOut = "During a roll-out, this ends when the last server has restarted."

// setting holds one server's values for something that all should share, or why they are not known.
type setting struct {
	values []string
	err    error
}

func newSetting(values []string, err error) setting {
	if err != nil {
		return setting{err: err}
	}
	return setting{values: slices.Compact(slices.Sorted(slices.Values(values)))}
}

func (s setting) lacks(value string) bool { return s.err == nil && !slices.Contains(s.values, value) }

func quote(text string) string { return fmt.Sprintf("%.200q", text) }

func listed(values []string) string { return cmp.Or(report.List(values, quote), "none") }

func addresses(servers []*server) string {
	return report.List(servers, func(s *server) string { return s.address })
}

// compare returns the results about what servers must agree on.
func compare(servers []*server) []report.Result {
	clientCAs := agreement(report.SettingClientCAs, servers, (*server).clientCAs,
		"A client certificate from a CA that only some servers trust gets 401 from the others.",
		"Give every server the same --client-ca-file and --requestheader-client-ca-file.")
	issuer := agreement(report.SettingIssuer, servers, func(s *server) setting { return s.issuer },
		"Unless each server also accepts the others' issuers, service account tokens get 401 from some of them.",
		"Give every server the same --service-account-issuer. "+
			"To change it, repeat the flag with the old issuer second, until the old tokens have expired.")
	keys := agreement(report.SettingKeys, servers, func(s *server) setting { return s.keys },
		"A service account token gets 401 from the servers that lack its key, so pods fail some of their requests.",
		"Give every server all of the public keys in --service-account-key-file, "+
			"then the same --service-account-signing-key-file, and restart them.")
	if a, b := withoutCommonKey(servers); a != nil {
		keys.Status = report.Failing
		keys.Message += fmt.Sprintf("\n%s and %s share no key, so each refuses every token that the other signs.",
			a.address, b.address)
		keys.Fix = report.Advise(keys.Fix.Advice[0])
	}
	return []report.Result{clientCAs, issuer, keys, compareClocks(servers)}
}

func (s *server) clientCAs() setting {
	var names []string
	for _, name := range s.served.ClientCAs {
		names = append(names, name.String())
	}
	return newSetting(names, nil)
}

func sharedClientCAs(servers []*server) []string {
	return slices.DeleteFunc(servers[0].clientCAs().values, func(name string) bool {
		return slices.ContainsFunc(servers, func(s *server) bool { return s.clientCAs().lacks(name) })
	})
}

// agreement is the verdict on one setting. A difference is only a warning,
// since every roll-out goes through one. A refused token makes it failing.
func agreement(which report.Setting, servers []*server, of func(*server) setting, impact, fix string) report.Result {
	target := string(which)
	var known []*server
	var failures string
	for _, s := range servers {
		if err := of(s).err; err != nil {
			failures += fmt.Sprintf("\nNot seen on %s: %.300s.", s.address, err)
		} else {
			known = append(known, s)
		}
	}
	if len(known) == 0 {
		return skipped(keyOf(target), report.ReasonNotVisible, "No server shows its "+target+"."+failures)
	}

	// Only the differences are listed, since a long list is cut short.
	isShared := func(value string) bool {
		return !slices.ContainsFunc(known, func(s *server) bool { return of(s).lacks(value) })
	}
	var lines string
	differ := false
	for _, s := range known {
		own := slices.DeleteFunc(slices.Clone(of(s).values), isShared)
		differ = differ || len(own) > 0
		lines += fmt.Sprintf("\n%s: %s", s.address, listed(own))
	}
	if !differ {
		common := listed(of(known[0]).values)
		return passed(keyOf(target), fmt.Sprintf("The %s of %s: %s.%s", target, addresses(known), common, failures))
	}
	return report.Result{
		Key: keyOf(target), Status: report.Warning, Reason: report.ReasonServersDisagree,
		Message: "The API servers disagree on their " + target + ". Beyond what all of them have:" + lines + failures,
		Impact:  impact, Fix: report.Fix{Advice: []string{fix, rollOut}},
		Faults: report.Faults(report.Disagreement{Setting: which}),
	}
}

// withoutCommonKey finds two servers that have no key in common. A correct rotation
// never causes that, and since a server holds its own signing key, each refuses the other's tokens.
func withoutCommonKey(servers []*server) (a, b *server) {
	known := report.Filter(servers, func(s *server) bool { return s.keys.err == nil })
	for i, a := range known {
		for _, b := range known[i+1:] {
			if !slices.ContainsFunc(a.keys.values, func(id string) bool { return !b.keys.lacks(id) }) {
				return a, b
			}
		}
	}
	return nil, nil
}

func compareClocks(servers []*server) report.Result {
	key := keyOf(string(report.SettingClock))
	known := report.Filter(servers, func(s *server) bool { return s.skew != nil })
	if len(known) == 0 {
		return skipped(key, report.ReasonNotVisible, "No server that the exporter can verify reported its time.")
	}
	slices.SortStableFunc(known, func(a, b *server) int { return cmp.Compare(*a.skew, *b.skew) })
	fastest, slowest := known[0], known[len(known)-1]
	if spread := *slowest.skew - *fastest.skew; spread > kube.MaxSkew {
		message := fmt.Sprintf("The clock of %s is %s that of %s. The exporter's is %s the first.",
			fastest.address, kube.DescribeSkew(spread), slowest.address, kube.DescribeSkew(*fastest.skew))
		return kube.SkewWarning(key, report.ClockSkew{Skew: *fastest.skew, AmongServers: true}, message)
	}
	worst := slices.MaxFunc(known, func(a, b *server) int { return cmp.Compare(a.skew.Abs(), b.skew.Abs()) })
	if worst.isSkewed() {
		message := fmt.Sprintf("The exporter's clock is %s that of %s.", kube.DescribeSkew(*worst.skew), worst.address)
		return kube.SkewWarning(key, report.ClockSkew{Skew: *worst.skew}, message)
	}
	return passed(key, fmt.Sprintf("The clocks of %s and the exporter are within %s of each other.",
		addresses(known), kube.MaxSkew))
}

func (s *server) isSkewed() bool { return s.skew != nil && s.skew.Abs() > kube.MaxSkew }
