package credential

import (
	"fmt"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/wire"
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
		Key:     report.ClockKey(),
		Status:  report.OK,
		Message: fmt.Sprintf("this host's clock is within %s of that of %s", wire.MaxSkew, worst.server),
	}
	if skew.Abs() > wire.MaxSkew {
		result = wire.SkewWarning(result.Key, fmt.Sprintf("this host's clock is %s that of %s", wire.DescribeSkew(skew), worst.server))
		for _, o := range outcomes {
			result.Explains = append(result.Explains, o.explainedBy(skew)...)
		}
	}
	return report.Findings{Results: []report.Result{result}, Clocks: []report.Clock{{Skew: skew}}}
}

// explainedBy returns the results about o's credential if it is valid by one of
// the two clocks only.
func (o *outcome) explainedBy(skew time.Duration) []report.Key {
	life := o.credential.life
	validAt := func(t time.Time) bool {
		return !t.Before(life.NotBefore) && (life.NotAfter.IsZero() || t.Before(life.NotAfter))
	}
	here, there := validAt(o.policy.Now), validAt(o.policy.Now.Add(-skew))
	switch {
	case here && !there && o.refused:
		return []report.Key{o.key()}
	case there && !here && (o.accepted || o.result.Reason == report.ReasonExpired):
		return append(o.resultsAbout(o.credential.source), o.key())
	}
	return nil
}
