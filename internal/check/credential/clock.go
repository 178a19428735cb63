package credential

import (
	"fmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// judgeClock compares this host's clock with the dates on the run's answers. Of
// several servers, it takes the one that differs most.
func judgeClock(outcomes []*outcome) report.Findings {
	var worst *outcome
	for _, o := range outcomes {
		// During an outage, what answers may be a proxy.
		if o.skew != nil && !o.outage && (worst == nil || o.skew.Abs() > worst.skew.Abs()) {
			worst = o
		}
	}
	if worst == nil {
		return report.Findings{}
	}
	skew := *worst.skew
	result := report.Result{
		Key:     report.Key{Check: report.CheckCredential, Component: "host", Target: "clock"},
		Status:  report.OK,
		Message: fmt.Sprintf("this host's clock is within %s of that of %s", kube.MaxSkew, worst.server),
	}
	if skew.Abs() > kube.MaxSkew {
		result = kube.SkewWarning(result.Key, report.ClockSkew{Skew: skew}, fmt.Sprintf("this host's clock is %s that of %s", kube.DescribeSkew(skew), worst.server))

	}
	return report.Findings{Results: []report.Result{result}, Clocks: []report.Clock{{Skew: skew}}}
}
