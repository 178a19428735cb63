package kube

import (
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// MaxSkew is how far two clocks may differ. Beyond it, a token that is valid by one clock is not yet valid
// or expired by the other. Certificates tolerate more, since they are backdated by five minutes.
const MaxSkew = pki.Leeway

// DescribeSkew compares a clock with another, such as "2m0s ahead of".
func DescribeSkew(skew time.Duration) string {
	if skew < 0 {
		return skew.Abs().String() + " behind"
	}
	return skew.String() + " ahead of"
}

// SkewWarning is the result about clocks that differ by more than MaxSkew.
func SkewWarning(key report.Key, fault report.ClockSkew, message string) report.Result {
	return report.Result{
		Key: key, Status: report.Warning, Reason: report.ReasonClockSkew, Message: message, Faults: report.Faults(fault),
		Impact: "Fresh certificates and tokens look not yet valid on one side, and are renewed at the wrong time.",
		Fix: report.Advise("Find out which clock is wrong, with timedatectl or chronyc tracking on both hosts, " +
			"and restore its time synchronization."),
	}
}
